//! The files of a ZeRO step folder, and the variants that their names give away.

use std::collections::BTreeMap;

use reshardcheck_core::{Detail, Refusal};
use reshardcheck_support::text::quoted;

use crate::folder::{Folder, NamedFile, number};

pub(crate) const LATEST_FILE: &str = "latest";
const MODEL_SUFFIX: &str = "_model_states.pt";
const OPTIMIZER_SUFFIX: &str = "_optim_states.pt";

/// The state files that are present, by rank.
#[derive(Default)]
pub(super) struct StateFiles {
    /// The model states: the one file of ZeRO-1 and 2 under `None`, or each rank's file of ZeRO-3.
    pub(super) models: BTreeMap<Option<u64>, NamedFile>,
    pub(super) optimizers: BTreeMap<Option<u64>, NamedFile>,
    /// What bf16 training puts before the names of optimizer files.
    pub(super) optimizer_prefix: &'static str,
}

pub(crate) fn is_state_file(name: &str) -> bool {
    name.contains("_rank_") && (name.ends_with(MODEL_SUFFIX) || name.ends_with(OPTIMIZER_SUFFIX))
}

/// Whether a converter would take this for a state file, since converters go by the ending alone.
pub(crate) fn is_named_like_states(name: &str) -> bool {
    name.ends_with("model_states.pt") || name.ends_with(OPTIMIZER_SUFFIX)
}

pub(crate) fn model_file(rank: Option<u64>) -> String {
    let prefix = rank
        .map(|rank| format!("zero_pp_rank_{rank}_"))
        .unwrap_or_default();
    format!("{prefix}mp_rank_00{MODEL_SUFFIX}")
}

pub(crate) fn optimizer_file(rank: u64) -> String {
    format!("zero_pp_rank_{rank}_mp_rank_00{OPTIMIZER_SUFFIX}")
}

pub(super) fn unsupported(variant: &str) -> Refusal {
    Detail::FormatUnsupported.because(format!(
        "DeepSpeed checkpoints with {variant} are not supported"
    ))
}

impl StateFiles {
    pub(super) fn list(step: &Folder) -> Result<Self, Refusal> {
        if step.folders.contains("offloaded_tensors") {
            return Err(unsupported("NVMe offload").within(quoted("offloaded_tensors")));
        }
        let mut files = Self::default();
        for name in step.names() {
            if is_named_like_states(name) {
                let file = step.file(name);
                files.add(file.clone()).map_err(|fault| file.blame(fault))?;
            }
        }
        Ok(files)
    }

    fn add(&mut self, file: NamedFile) -> Result<(), Refusal> {
        let name = file.name.as_str();
        if name.contains("expert_") || name.starts_with("expp_rank_") {
            return Err(unsupported("mixture-of-experts layers"));
        }
        if name.starts_with("layer_") {
            return Err(unsupported("pipeline parallelism"));
        }
        let is_optimizer = name.ends_with(OPTIMIZER_SUFFIX);
        let Some(NamedRanks {
            data: rank,
            model: model_rank,
        }) = ranks_in(name).filter(|ranks| ranks.data.is_some() || !is_optimizer)
        else {
            return Err(
                Detail::ExtraShard.because("it is named like a state file, but is no rank's")
            );
        };
        if model_rank > 0 {
            return Err(unsupported("tensor or pipeline parallelism"));
        }
        if name.starts_with("bf16_") {
            self.optimizer_prefix = "bf16_";
        }
        let files = if is_optimizer {
            &mut self.optimizers
        } else {
            &mut self.models
        };
        match files.insert(rank, file) {
            Some(twin) => Err(Detail::ExtraShard.because(format!(
                "{twin} is of the same rank; left by an earlier save?"
            ))),
            None => Ok(()),
        }
    }
}

/// The data-parallel rank, if the name has one, and the model-parallel rank.
pub(super) struct NamedRanks {
    pub(super) data: Option<u64>,
    pub(super) model: u64,
}

pub(super) fn ranks_in(name: &str) -> Option<NamedRanks> {
    let stem = name
        .strip_suffix(MODEL_SUFFIX)
        .or_else(|| name.strip_suffix(OPTIMIZER_SUFFIX))?;
    let (prefix, model_rank) = stem
        .strip_prefix("bf16_")
        .unwrap_or(stem)
        .split_once("mp_rank_")?;
    let rank = match prefix {
        "" => None,
        // Early releases wrote no underscore after the rank.
        _ => Some(number(
            prefix.strip_prefix("zero_pp_rank_")?.trim_end_matches('_'),
        )?),
    };
    Some(NamedRanks {
        data: rank,
        model: number(model_rank)?,
    })
}
