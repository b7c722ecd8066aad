//! Orbax checkpoints, which are recognised only to be declined by name.

use reshardcheck_core::Detail;

use super::weights::FileEncoding;
use crate::error::OpenError;
use crate::format::{Detected, Format, PartInput, Unclaimed};
use crate::opened::{Opened, ReadOptions};

const MARKER_FILES: [&str; 3] = ["_METADATA", "_CHECKPOINT_METADATA", "manifest.ocdbt"];

#[derive(Debug)]
pub(super) struct Orbax {
    /// The file that showed the format.
    marker: &'static str,
}

impl Format for Orbax {
    fn name(&self) -> &'static str {
        "Orbax"
    }

    fn detect(unclaimed: &mut Unclaimed) -> Vec<Detected> {
        let Some(marker) = MARKER_FILES
            .into_iter()
            .find(|name| unclaimed.folder.has(name))
        else {
            return Vec::new();
        };
        let files = unclaimed.take_files(|name| {
            FileEncoding::by_extension(name).is_none() && !name.ends_with(".gguf")
        });
        unclaimed.folders.clear();
        vec![Detected::model("", files, Self { marker })]
    }

    fn open(&self, part: &PartInput, _: &ReadOptions) -> Result<Opened, OpenError> {
        let why = Detail::FormatUnsupported.because("Orbax checkpoints are not supported");
        Err(part.folder.file(self.marker).blame(why).into())
    }
}
