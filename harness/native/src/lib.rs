//! Real checkpoint formats, read as fragments and written from them.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

mod builder;
mod dcp;
mod detect;
mod excess;
mod folder;
#[doc(hidden)]
pub mod fuzzing;
pub mod model_view;
mod pickle;
pub mod stage;
mod stored;
mod torch;
mod weights;
mod window;
mod zero;

use std::path::Path;

use reshardcheck_format::{Checkpoint, Error, Limits};

use crate::detect::Located;
pub use crate::stage::{SourceFormat, Staged, stage};

/// A real checkpoint whose metadata has been read. Its tensor bytes have not.
#[derive(Clone, Debug)]
pub struct Opened {
    /// Such as "PyTorch DCP".
    pub format: &'static str,
    pub checkpoint: Checkpoint,
    /// The entries that are not tensors, by name.
    pub skipped: Vec<String>,
    /// Sentences: where the format cannot show that it is complete, and what was left out.
    pub caveats: Vec<String>,
}

/// Finds the checkpoint at `path` and reads its metadata.
///
/// Damage and unsupported variants are [`Error::Refused`]; a path that is no checkpoint is [`Error::Failed`].
/// Coverage, replicas, ties and the listed checksums are left to the validator.
pub fn open(path: &Path, limits: Limits) -> Result<Opened, Error> {
    let mut caveats = Vec::new();
    let mut opened = match detect::locate(path, &mut caveats)? {
        Located::Dcp(folder) => dcp::read(&folder, limits),
        Located::Zero(step) => zero::read(&step, limits),
        Located::Weights(selection) => weights::read(selection, limits),
    }?;
    opened.caveats.append(&mut caveats);
    Ok(opened)
}
