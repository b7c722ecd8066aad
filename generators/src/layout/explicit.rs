//! Builds a layout from pieces that other code computes, such as a framework's convention. Such a
//! layout has no hint.

use std::fmt;
use std::sync::Arc;

use reshardcheck_core::Piece;
use serde_json::{Map, Value};

#[derive(Clone)]
pub(crate) struct ExplicitPieces {
    pub(super) world_size: u64,
    pub(super) topology: Map<String, Value>,
    pub(super) pieces: Arc<dyn Fn() -> Vec<Piece> + Send + Sync>,
}

/// Makes a layout from `pieces`, which is called only when the case is made. Each piece needs a
/// `rank` coordinate.
pub(crate) fn explicit(
    world_size: u64,
    topology: &[(&str, u64)],
    pieces: impl Fn() -> Vec<Piece> + Send + Sync + 'static,
) -> ExplicitPieces {
    ExplicitPieces {
        world_size,
        topology: topology
            .iter()
            .map(|&(axis, size)| (axis.to_owned(), size.into()))
            .collect(),
        pieces: Arc::new(pieces),
    }
}

impl fmt::Debug for ExplicitPieces {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "pieces on {} ranks", self.world_size)
    }
}
