//! Holds a LoRA adapter to its `adapter_config.json`, and under `--like` to its base.

use std::path::PathBuf;

use reshardcheck_compare::CheckpointReader;
use reshardcheck_core::Checkpoint;
use reshardcheck_formats::{Part, PartKind};
use reshardcheck_models::configs::read_config;
use reshardcheck_models::name_guesses::is_adapter;
use reshardcheck_support::SystemError;
use reshardcheck_support::files::folder_of;

use super::finding::{CheckCause, CheckFinding};
use super::like::Reference;
use super::report::NotHeldReason;
use crate::lora::{
    ADAPTER_CONFIG_FILE, Adapter, AdapterConfig, AdapterConfigError, AdapterProblem, BaseModel,
};

/// What holding an adapter to its config showed.
pub(super) struct AdapterOutcome {
    pub(super) findings: Vec<CheckFinding>,
    /// Why the adapter could not be held to its config.
    pub(super) not_held: Option<NotHeldReason>,
}

/// `None` unless the part is a file that PEFT loads as an adapter.
pub(super) fn check_adapter(
    part: &Part,
    checkpoint: &Checkpoint,
    reference: Option<&Reference>,
) -> Result<Option<AdapterOutcome>, SystemError> {
    let Some(config_file) = config_of(part, checkpoint) else {
        return Ok(None);
    };
    let only = |finding: Option<CheckFinding>, not_held| {
        Ok(Some(AdapterOutcome {
            findings: Vec::from_iter(finding),
            not_held,
        }))
    };
    let unusable = |message: String| {
        Some(
            CheckCause::AdapterUnusable
                .because(message)
                .in_file(&config_file),
        )
    };
    if !config_file.exists() {
        return only(
            unusable(format!(
                "{ADAPTER_CONFIG_FILE} is missing, and PEFT cannot load an adapter without it"
            )),
            None,
        );
    }
    let config = match AdapterConfig::read(&config_file) {
        Ok(config) => config,
        Err(
            error @ (AdapterConfigError::Unsupported(_) | AdapterConfigError::BadPattern { .. }),
        ) => {
            return only(None, Some(NotHeldReason::OtherAdapter(error.to_string())));
        }
        Err(error) => return only(unusable(error.to_string()), None),
    };
    let reader = CheckpointReader::new(checkpoint);
    let tensors = reader.all_values();
    let adapter = Adapter::new(&config, &tensors);
    let base = reference.map(|reference| {
        let base_config = reference
            .part
            .config
            .as_deref()
            .and_then(|file| read_config(file).ok());
        let weights = reference.opened.checkpoint.tensors.iter();
        BaseModel::new(
            weights.map(|tensor| (&*tensor.name, &*tensor.shape)),
            base_config.as_ref(),
        )
    });
    let mut problems = adapter.problems(base.as_ref());
    problems.extend(adapter.zero_update()?);
    let finding = |problem: AdapterProblem| {
        let cause = if problem.kind.is_doubtful() {
            CheckCause::AdapterDoubtful
        } else {
            CheckCause::AdapterUnusable
        };
        cause
            .because(problem.to_string())
            .of_tensors(&problem.names)
            .in_file(&part.path)
    };
    Ok(Some(AdapterOutcome {
        findings: problems.into_iter().map(finding).collect(),
        not_held: None,
    }))
}

/// The config that PEFT would read with this part, which need not exist.
fn config_of(part: &Part, checkpoint: &Checkpoint) -> Option<PathBuf> {
    let [file] = &*part.files else {
        return None;
    };
    let is_loaded = file.file_stem().is_some_and(|stem| stem == "adapter_model")
        && part.kind == PartKind::Model;
    let config = folder_of(file).join(ADAPTER_CONFIG_FILE);
    let has_lora = || {
        checkpoint
            .tensors
            .iter()
            .any(|tensor| is_adapter(&tensor.name))
    };
    (is_loaded && (config.exists() || has_lora())).then_some(config)
}
