//! Defines the reasons why a case is not staged.

use reshardcheck_core::{Detail, Dtype, Refusal};
use reshardcheck_models::{Convention, ModelError};
use reshardcheck_support::SystemError;
use reshardcheck_support::text::quoted;

use super::format::SourceFormat;

/// Why a format cannot hold a case.
#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("its damage ({0}) is in a manifest that this format does not have")]
    ManifestDamage(Detail),
    #[error("its damage ({0}) leaves no trace in this format")]
    NoTrace(Detail),
    #[error("no real format can hold this fault: {0}")]
    ShardFault(Refusal),
    #[error("this format holds only cases that have a model")]
    NoModel,
    #[error("this format does not hold a source in the {0} convention")]
    OtherConvention(Convention),
    #[error("the fragments are not stored as the case's model says")]
    NotAsArranged,
    #[error("its model cannot be laid out: {0}")]
    Model(#[from] ModelError),
    #[error("with etp above tp, two ranks would have the same folder")]
    RankNamesCollide,
    #[error("the payload of the wrong shape has padding or a view, which this format cannot store")]
    RegionLost,
    #[error("safetensors cannot hold the tensor {}", quoted(.0))]
    NotForSafetensors(String),
    #[error(
        "the format stores no whole shapes, and the regions of {} would pass for a smaller tensor",
        quoted(.0)
    )]
    ShapeHidden(String),
    #[error("this format holds whole tensors, and {} is cut", quoted(.0))]
    Cut(String),
    #[error("the tensors are not cut as FSDP cuts them")]
    NotFsdp,
    #[error("the source is not a ZeRO layout")]
    NotZero,
    #[error("the fragments are not where the flat layout hint puts them")]
    HintMisfit,
    #[error("ZeRO converters give float32, and {} is {dtype}", quoted(tensor))]
    NotFloat32 { tensor: String, dtype: Dtype },
    #[error("{} is in no group, and no rank holds it whole", quoted(.0))]
    Ungrouped(String),
}

#[derive(Debug, thiserror::Error)]
pub enum StagingError {
    /// The format cannot hold the case, and nothing was written.
    #[error(transparent)]
    Unfit(#[from] Unfit),
    #[error(transparent)]
    System(#[from] SystemError),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NestError {
    #[error("--nest needs --source-format dcp, not {0}")]
    NotDcp(SourceFormat),
    #[error("--nest needs a key, such as model")]
    EmptyKey,
}
