//! Compares B with what A becomes when an adapter is merged into it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use reshardcheck_compare::{Cast, CheckpointReader, TensorPair, TensorValues};
use reshardcheck_core::Detail;
use reshardcheck_models::configs::ConfigComparison;
use reshardcheck_models::name_guesses::{is_embedding, is_head};
use reshardcheck_support::SystemError;
use reshardcheck_support::files::folder_of;

use super::report::{DiffReport, Difference, DifferenceKind, TensorFinding};
use super::unjudged::Unjudged;
use crate::lora::{
    ADAPTER_CONFIG_FILE, Adapter, AdapterConfig, AdapterConfigError, AdapterProblem,
    AdapterTensors, BaseModel, MergeFault, ProblemKind, Update,
};
use crate::weights::choice::{NameChoice, Reading};
use crate::weights::error::WeightsError;
use crate::weights::meter::Meter;
use crate::weights::open::Weights;

/// An adapter's folder, whose metadata has been read.
pub(super) struct OpenAdapter {
    config: AdapterConfig,
    weights: Weights,
    /// The tensors of the model that the user selected.
    names: NameChoice,
}

/// What the adapter does to one tensor of the base.
#[derive(Clone, Copy, Default)]
struct Change<'a> {
    replacement: Option<&'a TensorValues<'a>>,
    addition: Option<Addition<'a>>,
}

#[derive(Clone, Copy)]
enum Addition<'a> {
    Product {
        module: &'a str,
        tensors: AdapterTensors<'a>,
        is_transposed: bool,
    },
    Bias {
        module: &'a str,
        bias: &'a TensorValues<'a>,
    },
}

/// A tensor that the adapter holds whole, and that B has other values for.
struct NotReplaced {
    holds_base: bool,
}

impl OpenAdapter {
    /// `path` is the adapter's folder or its file of tensors.
    pub(super) fn open(path: &Path, reading: &Reading) -> Result<Self, WeightsError> {
        let folder = if path.is_file() {
            folder_of(path)
        } else {
            path
        };
        let config = AdapterConfig::read(&folder.join(ADAPTER_CONFIG_FILE))?;
        config.require_plain_merge()?;
        // The folder may hold a whole model too.
        let files = ["adapter_model.safetensors", "adapter_model.bin"].map(|name| path.join(name));
        let file = files
            .into_iter()
            .find(|file| file.is_file())
            .unwrap_or_else(|| PathBuf::from(path));
        let weights = Weights::open(
            &file,
            &Reading {
                limits: reading.limits,
                ..Reading::default()
            },
        )?;
        Ok(Self {
            config,
            weights,
            names: reading.names.clone(),
        })
    }

    /// Whether the adapter treats the embedding or the head, so that a tie between them need not hold.
    pub(super) fn touches_vocabulary(&self) -> bool {
        let is_vocabulary = |module: &str| {
            is_embedding(&format!("{module}.weight")) || is_head(&format!("{module}.weight"))
        };
        let mut names = self
            .weights
            .source
            .checkpoint()
            .tensors
            .iter()
            .map(|tensor| &tensor.name);
        names.any(|name| name.split('.').any(is_vocabulary))
    }

    /// Removes the differences that merging makes: it unties the head, and takes over a resized vocabulary. The
    /// tensors show whether either was right.
    pub(super) fn excuse_config(&self, comparison: &mut ConfigComparison) {
        let tensors = &self.weights.source.checkpoint().tensors;
        let embeddings = tensors
            .iter()
            .filter(|tensor| is_embedding(&tensor.name.replace(".base_layer.", ".")));
        let sizes: Vec<u64> = embeddings
            .filter_map(|tensor| tensor.shape.first().copied())
            .collect();
        comparison.different.retain(|difference| {
            let is_untied =
                difference.field.ends_with("tie_word_embeddings") && difference.b.value == false;
            let is_resized = difference.field.ends_with("vocab_size")
                && sizes.iter().any(|size| difference.b.value == *size);
            !(is_untied && self.touches_vocabulary() || is_resized)
        });
    }

    /// Judges the tensors that the adapter changes, and takes them out of `unjudged`.
    pub(super) fn compare(
        &self,
        base_side: &Weights,
        unjudged: &mut Unjudged,
        allows_cast: bool,
        report: &mut DiffReport,
        meter: &dyn Meter,
    ) -> Result<(), WeightsError> {
        self.weights.check(meter)?;
        let reader = CheckpointReader::new(self.weights.source.checkpoint());
        let tensors = reader.all_values();
        let adapter = Adapter::new(&self.config, &tensors);
        let shapes = unjudged
            .a
            .iter()
            .map(|(name, values)| (*name, values.shape()));
        let base = BaseModel::new(
            shapes,
            base_side.config.as_ref().map(|found| found.config.json()),
        );
        let mut problems = adapter.problems(Some(&base));
        problems.extend(adapter.zero_update()?);
        self.refuse_problems(problems)?;

        let mut work = Vec::new();
        for (name, change) in changes(&adapter, &base) {
            let Some(merged) = unjudged.b.remove(&*name) else {
                report.only_in_a.extend(
                    (!unjudged.a.contains_key(&*name) && self.names.selects(&name)).then_some(name),
                );
                continue;
            };
            let base = unjudged.a.remove(&*name);
            let mut dtypes = [base, change.replacement, Some(merged)]
                .into_iter()
                .flatten()
                .map(TensorValues::dtype);
            if let Some(dtype) =
                dtypes.find(|dtype| change.addition.is_some() && !Update::supports(*dtype))
            {
                return Err(AdapterConfigError::Unsupported(format!(
                    "a base or a merged model in {dtype}"
                ))
                .into());
            }
            work.push((base, merged, change));
        }
        meter.begin(
            "checking the merge",
            work.iter().map(|(_, merged, _)| merged.bytes()).sum(),
        );
        let judged = work.par_iter().map(|&(base, merged, change)| {
            let kind = judge(&adapter, base, merged, change, allows_cast)?;
            meter.advance(merged.bytes());
            let expected = change
                .replacement
                .or(base)
                .unwrap_or(merged)
                .clone()
                .named(merged.name());
            Ok(kind.map(|kind| Difference::new(&expected, merged, kind)))
        });
        let different: Vec<Difference> = judged
            .filter_map(Result::transpose)
            .collect::<Result<_, SystemError>>()?;
        report.equal_tensors += work.len() - different.len();
        report.different.extend(different);
        Ok(())
    }

    /// An adapter that would not load as it was trained is damaged, and no merge of it is right.
    fn refuse_problems(&self, mut problems: Vec<AdapterProblem>) -> Result<(), WeightsError> {
        for problem in problems
            .iter_mut()
            .filter(|problem| problem.kind == ProblemKind::NotInBase)
        {
            let is_selected = |name: &String| {
                self.names.selects(&format!(
                    "{}.weight",
                    name.trim_start_matches("base_model.model.")
                        .trim_end_matches(".weight")
                ))
            };
            problem.names.retain(is_selected);
        }
        problems.retain(|problem| !problem.kind.is_doubtful() && !problem.names.is_empty());
        if problems.is_empty() {
            return Ok(());
        }
        let refusal = |problem: &AdapterProblem| {
            Detail::ShardMalformed
                .because(problem.to_string())
                .within(self.weights.path.display())
        };
        Err(WeightsError::Refused(
            problems.iter().map(refusal).collect(),
        ))
    }
}

/// The change to each tensor, by its name in the base.
fn changes<'a>(adapter: &Adapter<'a>, base: &BaseModel) -> BTreeMap<String, Change<'a>> {
    let saved_name = |name: &str| base.saved_name(name, adapter).unwrap_or(name).to_owned();
    let mut changes: BTreeMap<String, Change> = BTreeMap::new();
    for (name, &tensor) in &adapter.replacements {
        changes.entry(saved_name(name)).or_default().replacement = Some(tensor);
    }
    for (&module, &tensors) in &adapter.modules {
        let weight = format!("{module}.weight");
        let is_transposed = base.is_transposed(&weight, &tensors, adapter);
        changes.entry(saved_name(&weight)).or_default().addition = Some(Addition::Product {
            module,
            tensors,
            is_transposed,
        });
        if let Some(bias) = tensors.bias {
            changes
                .entry(saved_name(&format!("{module}.bias")))
                .or_default()
                .addition = Some(Addition::Bias { module, bias });
        }
    }
    let embedding = changes
        .iter()
        .find(|(name, _)| is_embedding(name))
        .map(|(_, change)| *change);
    if let Some(change) = embedding.filter(|_| adapter.config.ties_head && base.is_tied) {
        changes
            .entry(saved_name("lm_head.weight"))
            .or_insert(change);
    }
    changes
}

/// `None` if `merged` is right.
fn judge(
    adapter: &Adapter,
    base: Option<&TensorValues>,
    merged: &TensorValues,
    change: Change,
    allows_cast: bool,
) -> Result<Option<DifferenceKind>, SystemError> {
    let Some(start) = change.replacement.or(base) else {
        return Ok(Some(DifferenceKind::DtypeOrShape));
    };
    // PEFT loads a replacement into the base's dtype, and a merge by hand may keep the adapter's.
    let keeps_dtype = [base, change.replacement]
        .iter()
        .flatten()
        .any(|it| it.dtype() == merged.dtype());
    if start.shape() != merged.shape() || !keeps_dtype && !allows_cast {
        return Ok(Some(DifferenceKind::DtypeOrShape));
    }
    let update = match change.addition {
        Some(Addition::Product {
            module,
            tensors,
            is_transposed,
        }) => Update::of_weight(adapter, module, &tensors, is_transposed)?,
        Some(Addition::Bias { module, bias })
            if bias.shape() == merged.shape() && bias.elements() > 0 =>
        {
            Update::of_bias(adapter, module, bias)?
        }
        Some(Addition::Bias { .. }) => return Ok(Some(DifferenceKind::DtypeOrShape)),
        None => return judge_replacement(start, base, merged),
    };
    let fault = update.fault_in([start, merged])?;
    Ok(fault.map(|fault| DifferenceKind::Found(Box::new(fault))))
}

fn judge_replacement(
    replacement: &TensorValues,
    base: Option<&TensorValues>,
    merged: &TensorValues,
) -> Result<Option<DifferenceKind>, SystemError> {
    let holds = |values: &TensorValues| match TensorPair::in_one_dtype(values, merged) {
        Some(pair) => pair.is_equal(&|_| ()),
        None => Ok(false),
    };
    let as_loaded = base
        .and_then(|base| Cast::to(base.dtype()))
        .map(|cast| replacement.rounded(cast));
    if holds(replacement)? || as_loaded.as_ref().map_or(Ok(false), holds)? {
        return Ok(None);
    }
    let holds_base = base.map_or(Ok(false), holds)?;
    Ok(Some(DifferenceKind::Found(Box::new(NotReplaced {
        holds_base,
    }))))
}

impl From<AdapterConfigError> for WeightsError {
    fn from(error: AdapterConfigError) -> Self {
        let detail = match error {
            AdapterConfigError::Unreadable(error) => return error.into(),
            AdapterConfigError::Malformed(_) => Detail::ManifestMalformed,
            AdapterConfigError::BadPattern { .. } | AdapterConfigError::Unsupported(_) => {
                Detail::FormatUnsupported
            }
        };
        Self::Refused(vec![detail.because(error.to_string())])
    }
}

impl TensorFinding for MergeFault {
    fn diagnosis(&self) -> Vec<String> {
        self.cause.iter().map(ToString::to_string).collect()
    }
}

impl TensorFinding for NotReplaced {
    fn diagnosis(&self) -> Vec<String> {
        Vec::from_iter(
            self.holds_base
                .then(|| "not merged: it holds the base's values".to_owned()),
        )
    }
}

impl fmt::Display for NotReplaced {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the adapter holds this tensor whole, and B has other values")
    }
}
