//! Finds the steps that the `Trainer` of transformers began to save and did not finish.

use std::path::Path;

use reshardcheck_core::{Detail, Refusal};

use super::steps::StepName;
use crate::folder::{Folder, NamedFile};

/// The file that `Trainer` writes last, and needs to resume.
const STATE_FILE: &str = "trainer_state.json";
/// The file that marks a save on preemption until it is complete.
const INCOMPLETE_FILE: &str = "checkpoint-is-incomplete.txt";
/// The file that `Trainer` writes right after the weights, in a step and in a final export alike.
const ARGUMENTS_FILE: &str = "training_args.bin";

/// Returns the fault of a folder that holds an unfinished save. `real_path` has its links resolved.
pub(super) fn unfinished_save(folder: &Folder, real_path: &Path) -> Option<Refusal> {
    let step = NamedFile::at(real_path);
    if folder.has(INCOMPLETE_FILE) {
        let marker = folder.file(INCOMPLETE_FILE);
        let why = format!("the save of {step} did not finish: it still has the marker {marker}");
        return Some(Detail::MissingShard.because(why).in_file(marker.path));
    }
    let is_step = StepName::parse(&step.name).is_some_and(|name| name.word == "checkpoint");
    let is_saved_to_resume = is_step || folder.has("optimizer.pt");
    if folder.has(ARGUMENTS_FILE) && is_saved_to_resume && !folder.has(STATE_FILE) {
        return Some(lacks_state(real_path, &folder.path));
    }
    None
}

/// Returns the fault of a last step that ended before [`ARGUMENTS_FILE`], when only the step before it
/// shows that `Trainer` wrote the run.
pub(super) fn unfinished_last_step(previous: &Path, last: &Path) -> Option<Refusal> {
    let has_any = |names: &[&str]| names.iter().any(|name| last.join(name).exists());
    if previous.join(STATE_FILE).exists()
        && !has_any(&[STATE_FILE, ARGUMENTS_FILE, INCOMPLETE_FILE])
    {
        return Some(lacks_state(last, last));
    }
    None
}

fn lacks_state(named: &Path, folder: &Path) -> Refusal {
    let why = format!(
        "the save of {} did not finish: it lacks \"{STATE_FILE}\", which Trainer writes last and needs \
         to resume",
        NamedFile::at(named)
    );
    Detail::MissingShard
        .because(why)
        .in_file(folder.join(STATE_FILE))
}
