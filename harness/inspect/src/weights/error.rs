//! Why the weights at a path cannot be used.

use std::path::{Path, PathBuf};

use reshardcheck_core::{Error, GgmlType, Refusal};
use reshardcheck_formats::OpenError;
use reshardcheck_formats::model_view::ViewError;
use reshardcheck_formats::model_view::optimizer::OptimizerError;
use reshardcheck_models::ModelError;
use reshardcheck_models::settings::{Contradiction, GgufError, Inexpressible};
use reshardcheck_support::SystemError;
use reshardcheck_support::text::{counted, quoted};

use crate::describing::DescribeError;

#[derive(Debug, thiserror::Error)]
pub enum WeightsError {
    /// The checkpoint has these faults, or is of a variant that is not read. The list is not empty.
    #[error("{}", .0[0])]
    Refused(Vec<Refusal>),
    #[error(transparent)]
    System(#[from] SystemError),
    #[error(transparent)]
    Undescribed(#[from] DescribeError),
    #[error(transparent)]
    NoPart(OpenError),
    #[error("{} is neither a checkpoint in a known format nor what `digest --json` prints: {reason}", path.display())]
    NotSaved {
        path: PathBuf,
        reason: serde_json::Error,
    },
    #[error("in {}, renaming gives {} and {} the same name", path.display(), quoted(first), quoted(second))]
    SameName {
        path: PathBuf,
        first: String,
        second: String,
    },
    #[error("--allow-cast needs the values of both sides, and a saved digest has none")]
    CastOfDigest,
    #[error("no tensor is selected")]
    NothingSelected,
    #[error("--model needs a config.json, and {} has none; give one with --config FILE", .0.display())]
    NoConfig(PathBuf),
    #[error(
        "{} has {}, which Hugging Face's {model_type} cannot express{}",
        path.display(),
        listed(settings, ", "),
        if *has_config { "" } else { "; if it is another architecture, give its config with --config FILE" }
    )]
    Inexpressible {
        path: PathBuf,
        model_type: String,
        settings: Vec<Inexpressible>,
        has_config: bool,
    },
    #[error(
        "{} contradicts {settings}: {}. Correct the config, or do without it",
        file.display(),
        listed(contradictions, "; ")
    )]
    Contradicted {
        file: PathBuf,
        settings: &'static str,
        contradictions: Vec<Contradiction>,
    },
    #[error("the settings in {} do not give {}; give a config with --config FILE", path.display(), fields.join(", "))]
    Unstated { path: PathBuf, fields: Vec<String> },
    #[error("{} holds another model, in {}; empty the folder or choose another", output.display(), quoted(file))]
    OtherModelInOutput { output: PathBuf, file: String },
    #[error("--optimizer finds no moments that it can read in {} ({format}); with --model it also reads the optimizer beside a model", path.display())]
    NoMoments { path: PathBuf, format: &'static str },
    #[error("{}: {reason}", path.display())]
    Optimizer {
        path: PathBuf,
        reason: Box<OptimizerError>,
    },
    #[error("the optimizer in {} does not record each parameter's step; --exclude '*.step' leaves the steps out", .0.display())]
    NoSteps(PathBuf),
    #[error("{}: {reason}", path.display())]
    GgufMetadata { path: PathBuf, reason: GgufError },
    #[error(
        "{} has {} quantised as {kinds}, such as {}. No bound holds for the error of such a value, so they \
         cannot be compared with their originals; --exclude leaves them out",
        path.display(),
        counted(*weights, "weight"),
        quoted(example)
    )]
    UnboundedQuantisation {
        path: PathBuf,
        kinds: String,
        weights: usize,
        example: String,
    },
    #[error(
        "the two sides quantise {} in different ways; compare each with the model that it was made from",
        quoted(name)
    )]
    QuantisedInTwoWays { name: String },
    #[error("{} has weights in ggml's type {stored_type}, which transformers does not load from safetensors", path.display())]
    GgmlExport {
        path: PathBuf,
        stored_type: GgmlType,
    },
    #[error(transparent)]
    Config(#[from] ModelError),
    #[error("{}: {reason}", path.display())]
    View { path: PathBuf, reason: ViewError },
}

fn listed(items: &[impl ToString], separator: &str) -> String {
    items
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(separator)
}

impl WeightsError {
    /// Whether the checkpoint alone does not say which model it holds.
    pub(super) fn is_want_of_config(&self) -> bool {
        matches!(
            self,
            Self::NoConfig(_) | Self::Unstated { .. } | Self::Inexpressible { .. }
        )
    }

    /// Returns a function for `map_err` that makes a refusal name the checkpoint at `path`.
    pub(super) fn at<E: Into<Self>>(path: &Path) -> impl Fn(E) -> Self {
        move |error| match error.into() {
            // A file's own faults name it already.
            Self::Refused(refusals) if !path.is_file() => {
                let placed = refusals
                    .into_iter()
                    .map(|refusal| refusal.within(path.display()));
                Self::Refused(placed.collect())
            }
            other => other,
        }
    }
}

impl From<Error> for WeightsError {
    fn from(error: Error) -> Self {
        OpenError::from(error).into()
    }
}

impl From<OpenError> for WeightsError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Damaged(refusals) => Self::Refused(refusals),
            OpenError::Unsupported(refusal) => Self::Refused(vec![refusal]),
            OpenError::System(error) => Self::System(error),
            other => Self::NoPart(other),
        }
    }
}
