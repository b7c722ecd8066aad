//! Tells a full disk from a backend that fails.

use std::fs;
use std::path::Path;

use reshardcheck_support::SystemError;
use reshardcheck_support::files::require_space;
use walkdir::WalkDir;

/// These are the words for ENOSPC and EDQUOT in every C library, and so in every language.
const OUT_OF_SPACE: [&str; 2] = ["No space left on device", "Disk quota exceeded"];
/// A backend may need room for this many copies of its output, and for at least `WORKING_BYTES`.
const WORKING_COPIES: u64 = 8;
const WORKING_BYTES: u64 = 256 << 20;

/// The facts about a failed job that tell whether the disk was the cause.
pub(crate) struct FailedJob<'a> {
    pub(crate) folder: &'a Path,
    pub(crate) output: &'a Path,
    /// The approximate size of a right output, in bytes.
    pub(crate) output_bytes: u64,
    /// The backend's message and what it printed on each stream.
    pub(crate) said: [&'a str; 3],
}

impl FailedJob<'_> {
    pub(crate) fn is_due_to_full_disk(&self) -> bool {
        let lacks = |bytes| require_space(self.folder, bytes).is_err();
        let unwritten = self.output_bytes.saturating_sub(bytes_in(self.output));
        // A backend that cleans up after itself leaves the disk with room again, so its word counts too.
        let working_room = self.output_bytes.saturating_mul(WORKING_COPIES);
        lacks(unwritten)
            || self.refuses_a_small_file()
            || self.blames_the_disk() && lacks(working_room.max(WORKING_BYTES))
    }

    /// Tries to write a small file, because the count of free bytes shows neither a quota nor a lack of inodes.
    fn refuses_a_small_file(&self) -> bool {
        let probe = self.folder.join("probe");
        let written = fs::write(&probe, [1; 4096]).map_err(SystemError::io("write", &probe));
        fs::remove_file(&probe).ok();
        written.is_err_and(|error| error.is_disk_full())
    }

    fn blames_the_disk(&self) -> bool {
        let has = |words: &&str| self.said.iter().any(|text| text.contains(words));
        OUT_OF_SPACE.iter().any(has)
    }
}

fn bytes_in(folder: &Path) -> u64 {
    let entries = WalkDir::new(folder).into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file());
    files
        .filter_map(|file| Some(file.metadata().ok()?.len()))
        .fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use reshardcheck_support::Scratch;

    use super::*;

    #[test]
    fn the_disk_is_to_blame_only_if_the_output_would_not_fit() {
        let scratch = Scratch::private(None).unwrap();
        let failed_job = |output_bytes| FailedJob {
            folder: scratch.path(),
            output: scratch.path(),
            output_bytes,
            said: ["it exited with status 1", "", ""],
        };
        assert!(!failed_job(100).is_due_to_full_disk());
        assert!(failed_job(u64::MAX).is_due_to_full_disk());
    }
}
