//! The steps of a run folder, and the files that point to the one to resume from.

use reshardcheck_core::{Detail, Error};
use reshardcheck_support::files::is_plain_name;
use reshardcheck_support::text::quoted;

use crate::folder::{Folder, NamedFile, number};
use crate::zero::LATEST_FILE;

/// The pointer file of Megatron and verl, which holds a number and not a name.
const TRACKER_FILE: &str = "latest_checkpointed_iteration.txt";
/// The files that point to a step, in the order in which they count.
pub(super) const POINTER_FILES: [&str; 3] = [LATEST_FILE, "latest_universal", TRACKER_FILE];
const POINTER_BYTES: u64 = 4096;
const STEP_WORDS: [&str; 7] = [
    "checkpoint",
    "ckpt",
    "epoch",
    "global_step",
    "iter",
    "iteration",
    "step",
];

/// The name of a step's folder, such as `checkpoint-500` or `iter_0000500`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StepName<'a> {
    pub(super) word: &'a str,
    pub(super) number: u64,
}

impl<'a> StepName<'a> {
    pub(super) fn parse(name: &'a str) -> Option<Self> {
        let before = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let word = before.trim_end_matches(['-', '_', '=']);
        let number = number(&name[before.len()..])?;
        STEP_WORDS.contains(&word).then_some(Self { word, number })
    }
}

/// Returns the name of the folder in `within` that a file such as `latest` points to.
pub(super) fn pointed_to(pointer: &NamedFile, within: &Folder) -> Result<String, Error> {
    let text = pointer.text(POINTER_BYTES)?;
    let mut name = text.trim().to_owned();
    if let Some(step) = number(&name).filter(|_| pointer.name == TRACKER_FILE) {
        let has_number = |name: &&String| StepName::parse(name).is_some_and(|it| it.number == step);
        let found = within.folders.iter().find(has_number).cloned();
        name = found.unwrap_or_else(|| format!("iter_{step:07}"));
    }
    let (detail, fault) = if name.is_empty() {
        (Detail::ManifestMalformed, "which is no name")
    } else if !name.split('/').all(is_plain_name) {
        (
            Detail::PathTraversal,
            "which is not a folder inside the checkpoint",
        )
    } else if !within.path.join(&name).is_dir() {
        (Detail::MissingShard, "which is missing")
    } else {
        return Ok(name);
    };
    Err(pointer
        .fault(detail, format!("names {}, {fault}", quoted(&name)))
        .into())
}

/// Returns the file that names the current snapshot, if this is a model's folder in the hub cache.
pub(super) fn hub_revision(folder: &Folder) -> Option<NamedFile> {
    let revision = folder.file("refs/main");
    (folder.folders.contains("snapshots") && revision.path.is_file()).then_some(revision)
}
