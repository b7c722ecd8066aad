//! Opens a user's checkpoint, digest file or job as tensors to compare, digest or reshard.

use std::path::Path;

use reshardcheck_engine::Source;
use reshardcheck_format::{Checkpoint, Limits};
use walkdir::WalkDir;

pub(crate) fn read_output(output: &Path, expected_bytes: u64) -> Result<Checkpoint, String> {
    // Readers follow links, as the hub cache needs, but a link to the source is no output.
    let entries = WalkDir::new(output)
        .follow_root_links(false)
        .into_iter()
        .flatten();
    let leaves = |link: &Path| {
        link.canonicalize()
            .is_ok_and(|real| !real.starts_with(output))
    };
    if let Some(link) = entries
        .filter(|entry| entry.path_is_symlink())
        .find(|entry| leaves(entry.path()))
    {
        return Err(format!(
            "{} is a link to somewhere else",
            link.path().display()
        ));
    }
    let source = reshardcheck_native::open(output, Limits::default())
        .and_then(|opened| Source::of_checkpoint(output, opened.checkpoint, Limits::default()))
        .map_err(|error| error.to_string())?;
    // A sparse file can declare more than could be read in any useful time.
    if source.bytes() > expected_bytes.saturating_mul(8).max(64 << 20) {
        return Err(format!(
            "its tensors have {} bytes, and those of the case {expected_bytes}",
            source.bytes()
        ));
    }
    source
        .validate(&|_| ())
        .map(|_| source.checkpoint().clone())
        .map_err(|error| error.to_string())
}
