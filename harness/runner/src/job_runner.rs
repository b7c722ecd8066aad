//! Runs one job from start to end: stages it, calls the backend, judges the output and removes the folder.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use reshardcheck_case::{Case, to_canonical_json};
use reshardcheck_report::{SkippedBy, Verdict};
use reshardcheck_support::text::shortened;
use reshardcheck_support::{Scratch, SystemError, remove_tree};

use crate::case::TestCase;
use crate::disk::FailedJob;
use crate::driver::{Answer, JobCall};
use crate::error::RunError;
use crate::folder_remover::FolderRemover;
use crate::job_layout::JobLayout;
use crate::judge::Judge;
use crate::outcome::Outcome;
use crate::running_backend::RunningBackend;
use crate::snapshot::Snapshot;
use crate::stage::{can_act, stage_job};

/// A job with more bytes of tensors than this is removed at once, since the next job may need its room.
const REMOVE_AT_ONCE_BYTES: u64 = 1 << 20;
/// Staged damage can make a file of terabytes that is all a hole, so only this much of each file is watched.
const WATCHED_BYTES: u64 = 1 << 20;
const MESSAGE_CHARACTERS: usize = 2000;

/// Says whether a case can be given to a backend.
pub enum Readiness {
    Staged,
    /// The source format or another option rules the case out, for this reason.
    Unfit(String),
}

/// Makes a case's source folder, which does not exist yet, in a folder that is the job's alone.
pub type StageSource = dyn Fn(&TestCase, &Path) -> Result<Readiness, SystemError> + Send + Sync;

/// Puts into a case's empty output folder whatever the backend is to find there.
type FillOutput = fn(&Case, &Path) -> Result<(), SystemError>;

#[derive(Default)]
pub struct Options {
    /// The time limit for one job. The default is a minute, and a second more for every 8 MiB of tensors.
    pub timeout: Option<Duration>,
    /// The folder that jobs' folders are moved to afterwards. It must be on the scratch folder's file system.
    pub keep: Option<PathBuf>,
    /// A function that stages each case in place of [`stage_job`].
    pub stage: Option<Box<StageSource>>,
    pub fill_output: Option<FillOutput>,
    pub layout: JobLayout,
    pub judge: Judge,
}

/// Says whether `--keep` applies to a job's folder.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KeepFolder {
    AsAsked,
    Never,
}

pub(crate) struct JobRunner {
    // Declared before `scratch`, so that it ends before its folders go.
    folder_remover: FolderRemover,
    options: Options,
    scratch: Scratch,
    jobs_made: AtomicU64,
}

impl JobRunner {
    pub(crate) fn new(scratch: Scratch, options: Options) -> Self {
        Self {
            folder_remover: FolderRemover::start(),
            options,
            scratch,
            jobs_made: AtomicU64::new(0),
        }
    }

    pub(crate) fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// Runs this one job and returns its outcome, without regard to any control.
    pub(crate) fn attempt(
        &self,
        backend: &mut RunningBackend,
        case: &TestCase,
        keep_folder: KeepFolder,
    ) -> Result<Outcome, RunError> {
        let number = self.jobs_made.fetch_add(1, Ordering::Relaxed);
        let folder = self.scratch().join(number.to_string());
        let mut outcome = match self.attempt_in(backend, case, &folder) {
            Err(RunError::System(error)) if error.is_disk_full() => Err(self.disk_full(case)),
            other => other,
        };
        if let (Ok(outcome), Some(keep)) = (&mut outcome, &self.options.keep)
            && keep_folder == KeepFolder::AsAsked
        {
            outcome.kept = Some(move_to_kept_jobs(&folder, keep, case)?);
        } else if outcome.is_err() || case.tensor_bytes() > REMOVE_AT_ONCE_BYTES {
            // Freeing the pages of a large source takes as long as freeing those of its output.
            rayon::join(
                || remove_tree(&folder.join("source")),
                || remove_tree(&folder.join("output")),
            );
            remove_tree(&folder);
        } else {
            self.folder_remover.remove(folder);
        }
        outcome
    }

    fn attempt_in(
        &self,
        backend: &mut RunningBackend,
        case: &TestCase,
        folder: &Path,
    ) -> Result<Outcome, RunError> {
        let job = self.job_call(case, folder);
        // Their parents are not made, because after an interrupt the scratch folder must stay gone.
        for path in [folder, &job.output] {
            fs::create_dir(path).map_err(SystemError::io("make the folder", path))?;
        }
        let mut outcome = Outcome::new(case);
        if case.stage_action().is_some_and(|action| !can_act(action)) {
            let reason = "this system cannot stage its damage";
            outcome.skip(SkippedBy::System, reason.to_owned());
        } else if let Readiness::Unfit(reason) = self.stage(case, &job.source)? {
            outcome.skip(SkippedBy::Format, reason);
        } else {
            self.put_to_backend(backend, case, &job, &mut outcome)?;
        }
        let failed_job = FailedJob {
            folder,
            output: &job.output,
            output_bytes: case.tensor_bytes(),
            said: [
                &outcome.report.message,
                &outcome.printed.stdout,
                &outcome.printed.stderr,
            ],
        };
        // No lack of space makes a backend accept damage.
        let may_be_the_disk = outcome.verdict().fails() && outcome.verdict() != Verdict::Accepted;
        if may_be_the_disk && failed_job.is_due_to_full_disk() {
            return Err(self.disk_full(case));
        }
        self.replace_scratch_paths(&mut outcome, &job);
        Ok(outcome)
    }

    fn job_call<'a>(&self, case: &'a TestCase, folder: &Path) -> JobCall<'a> {
        let by_size = Duration::from_secs(60 + (case.tensor_bytes() >> 23));
        JobCall {
            case: case.id(),
            folder: folder.to_owned(),
            source: folder.join("source"),
            output: folder.join("output"),
            model: case.record().model.as_ref(),
            timeout: self.options.timeout.unwrap_or(by_size),
        }
    }

    fn stage(&self, case: &TestCase, source: &Path) -> Result<Readiness, SystemError> {
        match &self.options.stage {
            Some(stage) => {
                if let unfit @ Readiness::Unfit(_) = stage(case, source)? {
                    return Ok(unfit);
                }
            }
            None => stage_job(case, source)?,
        }
        if let Some(name) = self.options.layout.clash_in(source) {
            return Ok(Readiness::Unfit(format!(
                "--add-file would replace the case's own {name}"
            )));
        }
        self.options.layout.add_files(source)?;
        Ok(Readiness::Staged)
    }

    fn call(&self, backend: &mut RunningBackend, job: &JobCall) -> Result<Answer, RunError> {
        self.options
            .layout
            .while_placed(job, |placed| backend.call(placed))?
    }

    fn put_to_backend(
        &self,
        backend: &mut RunningBackend,
        case: &TestCase,
        job: &JobCall,
        outcome: &mut Outcome,
    ) -> Result<(), RunError> {
        let watched_bytes = case.stage_action().map_or(u64::MAX, |_| WATCHED_BYTES);
        let snapshot = Snapshot::take(&job.source, watched_bytes)?;
        if let Some(fill_output) = self.options.fill_output {
            fill_output(case.record(), &job.output)?;
        }
        let is_output_occupied = job.has_output();
        let mut answer = self.call(backend, job)?;
        if is_output_occupied && matches!(answer, Answer::Rejected { .. }) {
            // Declining to write over other files is right. A user would empty the folder and try again.
            remove_tree(&job.output);
            fs::create_dir(&job.output).map_err(SystemError::io("make the folder", &job.output))?;
            answer = self.call(backend, job)?;
        }
        if answer == Answer::Done && !case.is_damaged() {
            let judgement = self.options.judge.judge(case, &job.source, &job.output);
            outcome.record_judgement(judgement.map_err(RunError::unusable(case.id()))?);
        }
        outcome.record_answer(case, answer);
        if let Some(change) = snapshot.change() {
            outcome.record_source_change(&change);
        }
        if outcome.verdict().fails() {
            outcome.printed = backend.printed();
            outcome.earlier_jobs = backend.earlier_jobs().to_vec();
            outcome.wrote_output = outcome.verdict() == Verdict::Wrong && job.has_output();
        }
        Ok(())
    }

    fn disk_full(&self, case: &TestCase) -> RunError {
        RunError::DiskFull {
            folder: self.scratch().parent().unwrap_or(self.scratch()).to_owned(),
            case: case.id().to_owned(),
        }
    }

    /// Replaces scratch paths by their placeholders, so that equal runs give equal reports.
    fn replace_scratch_paths(&self, outcome: &mut Outcome, job: &JobCall) {
        if outcome.verdict() == Verdict::Pass && outcome.report.rejection.is_none() {
            return;
        }
        let placed = self.options.layout.as_placed(job);
        let mut places = [
            (placed.source, "{source}"),
            (placed.output, "{output}"),
            (placed.folder, "{job}"),
            (job.source.clone(), "{source}"),
            (job.output.clone(), "{output}"),
            (job.folder.clone(), "{job}"),
            (self.scratch().join("kit"), "{kit}"),
            (self.scratch().to_owned(), "{scratch}"),
        ];
        // One path may start with another, so the longest is replaced first.
        places.sort_by_key(|(path, _)| Reverse(path.as_os_str().len()));
        let report = &mut outcome.report;
        let rejection = report.rejection.iter_mut().map(|said| &mut said.message);
        for text in rejection
            .chain([&mut report.message])
            .chain(&mut outcome.lines)
        {
            for (path, name) in &places {
                *text = text.replace(&*path.to_string_lossy(), name);
            }
            *text = shortened(text, MESSAGE_CHARACTERS);
        }
    }
}

/// Moves a job's folder into `keep`, under a free name that is made from the case's id.
fn move_to_kept_jobs(folder: &Path, keep: &Path, case: &TestCase) -> Result<PathBuf, SystemError> {
    if let Some(model) = &case.record().model {
        // A real format has no job.json to hold it.
        let path = folder.join("model.json");
        fs::write(&path, to_canonical_json(model)).map_err(SystemError::io("write", &path))?;
    }
    let is_unsafe = |character: char| !character.is_ascii_alphanumeric() && character != '-';
    let mut stem = case.id().replace(is_unsafe, "_");
    stem.truncate(120);
    let mut path = keep.join(&stem);
    let mut number = 1;
    while path.symlink_metadata().is_ok() {
        number += 1;
        path = keep.join(format!("{stem}.{number}"));
    }
    fs::rename(folder, &path).map_err(SystemError::io("keep a job as", &path))?;
    Ok(path)
}
