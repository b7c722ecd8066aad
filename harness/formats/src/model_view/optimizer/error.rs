//! Why an optimizer's state cannot be given under its parameters' names.

use reshardcheck_support::text::quoted;

use crate::error::{OpenError, some_of};
use crate::model_view::findings::ViewError;

#[derive(Debug, thiserror::Error)]
pub enum OptimizerError {
    /// The optimizer's own part is damaged or unreadable.
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    View(#[from] ViewError),
    #[error("--optimizer finds no moments of Adam beside the model; give the whole step's folder")]
    NoMoments,
    #[error(
        "the state of Adam in {} is empty, so there are no moments to read",
        quoted(part)
    )]
    Empty {
        part: String,
        /// The number of the step that was saved, if the folder shows it.
        step: Option<u64>,
    },
    #[error("there are several optimizers ({}), and nothing says which is the model's", some_of(.0))]
    SeveralOptimizers(Vec<String>),
    #[error("the optimizer only numbers its parameters, and their order cannot be known: {0}")]
    UnknownOrder(String),
    #[error(
        "the optimizer's moments are in flat buffers, and the order of the parameters in them cannot \
         be known: {0}"
    )]
    FlatBuffers(String),
    #[error(
        "Megatron keeps the moments of the experts' gate and up rows interleaved \
         (moe_mlp_glu_interleave_size), which is not supported"
    )]
    InterleavedRows,
}
