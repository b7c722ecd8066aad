//! Runs one case against a backend and gives the verdict.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use reshardcheck_format::{Checkpoint, Digest, Error, Suite};
use reshardcheck_support::text::shortened;
use reshardcheck_support::{Scratch, remove_tree};

use crate::TestCase;
use crate::driver::{Answer, Call, Driver};
use crate::janitor::Janitor;
use crate::judge::{self, Finding};
use crate::report::{CaseReport, Identity, Verdict};
use crate::snapshot::Snapshot;
use crate::stage::{can_act, stage_job};

/// Writes a staged job again in another format, or says why that format cannot hold it.
pub type Restage =
    dyn Fn(&TestCase, &Path, &Path) -> Result<Result<(), String>, Error> + Send + Sync;
/// Finds a complete checkpoint of any format in an output folder, or says why there is none.
/// It is given the size that the tensors should have.
pub type ReadOutput = dyn Fn(&Path, u64) -> Result<Checkpoint, String> + Send + Sync;

#[derive(Default)]
pub struct Options {
    /// For one job. By default a minute, and a second more for every 8 MiB of tensors.
    pub timeout: Option<Duration>,
    /// Where jobs' folders are moved to afterwards. It must be on the scratch folder's file system.
    pub keep: Option<PathBuf>,
    pub restage: Option<Box<Restage>>,
    /// With this, whole tensors are judged and the target is not.
    pub read_output: Option<Box<ReadOutput>>,
}

/// A case's entry in the report, and what is too changeable to go there.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub report: CaseReport,
    pub stderr: String,
    pub kept: Option<PathBuf>,
}

type Shared = Arc<OnceLock<Result<Outcome, String>>>;

pub struct Runner {
    // Declared before `scratch`, so that workers and the janitor end before their files go.
    driver: Box<dyn Driver>,
    janitor: Janitor,
    options: Options,
    scratch: Scratch,
    jobs_made: AtomicU64,
    /// A valid case is run once, however many damaged cases it is the control of.
    valid: Mutex<HashMap<Digest, Shared>>,
}

impl Runner {
    pub fn new(driver: Box<dyn Driver>, scratch: Scratch, options: Options) -> Self {
        Self {
            driver,
            janitor: Janitor::start(),
            options,
            scratch,
            jobs_made: AtomicU64::new(0),
            valid: Mutex::default(),
        }
    }

    pub fn identity(&self) -> Identity {
        self.driver.identity()
    }

    /// An error is never the backend's answer to this case: it could not be run, or the case is broken.
    pub fn run(&self, case: &TestCase) -> Result<Outcome, Error> {
        let Some(expect) = &case.case.expect else {
            let shared = Arc::clone(
                self.valid
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .entry(case.digest())
                    .or_default(),
            );
            return shared
                .get_or_init(|| self.attempt(case).map_err(|error| error.to_string()))
                .clone()
                .map_err(Error::Failed);
        };
        let control = case
            .control
            .as_ref()
            .ok_or_else(|| Error::Failed(format!("case {} has no control", case.id())))?;
        let (control, mut outcome) = (self.run(control)?.report, self.attempt(case)?);
        let report = &mut outcome.report;
        match control.verdict {
            // Only a rejection needs the control to mean something.
            _ if !matches!(report.verdict, Verdict::Pass | Verdict::Refused) => {}
            Verdict::Pass => {}
            Verdict::Unsupported => {
                (report.verdict, report.message) = (
                    Verdict::Unsupported,
                    format!("its control is unsupported: {}", control.message),
                );
            }
            failed => {
                let message = format!(
                    "it rejected this case, but its verdict on the valid control, {}, is {failed}",
                    expect.control
                );
                (report.verdict, report.message) = (Verdict::Inconclusive, message);
            }
        }
        Ok(outcome)
    }

    fn attempt(&self, case: &TestCase) -> Result<Outcome, Error> {
        let folder = self
            .scratch
            .path()
            .join(self.jobs_made.fetch_add(1, Ordering::Relaxed).to_string());
        fs::create_dir_all(folder.join("output")).map_err(Error::io("make the folder", &folder))?;
        let outcome = self.attempt_in(case, &folder).and_then(|mut outcome| {
            outcome.kept = self
                .options
                .keep
                .as_ref()
                .map(|keep| keep_folder(&folder, keep, case.id()))
                .transpose()?;
            Ok(outcome)
        });
        // The next case may need the disk space that a large one holds.
        if case.tensor_bytes() > 1 << 24 {
            remove_tree(&folder);
        } else {
            self.janitor.remove(folder);
        }
        outcome
    }

    fn attempt_in(&self, case: &TestCase, folder: &Path) -> Result<Outcome, Error> {
        let (source, output) = (folder.join("source"), folder.join("output"));
        let mut report = CaseReport::of(case);
        if let Err(reason) = self.stage(case, &source)? {
            (report.verdict, report.message) = (Verdict::Unsupported, self.scrub(&reason, folder));
            return Ok(Outcome {
                report,
                stderr: String::new(),
                kept: None,
            });
        }
        let expect = case.case.expect.as_ref();
        let before = expect
            .is_none()
            .then(|| Snapshot::take(&source))
            .transpose()?;
        let timeout = self
            .options
            .timeout
            .unwrap_or(Duration::from_secs(60 + (case.tensor_bytes() >> 23)));
        let Call { answer, stderr } = self.driver.call(&source, &output, timeout)?;
        let (verdict, message) = match (answer, expect) {
            (Answer::Unsupported(reason), _) => (Verdict::Unsupported, reason),
            (Answer::Crashed(how), _) => (Verdict::Crashed, how),
            (Answer::TimedOut, _) => (
                Verdict::Timeout,
                "it gave no answer within the time limit".to_owned(),
            ),
            (Answer::Rejected { message, .. }, None) => (
                Verdict::Refused,
                format!("it rejected a valid case: {message}"),
            ),
            (
                Answer::Rejected {
                    code: Some(code),
                    message,
                },
                Some(expect),
            ) if case.suite == Suite::Manifest && code != expect.code => (
                Verdict::Refused,
                format!(
                    "it gave the code {code}, not {} ({}): {message}",
                    expect.code, expect.detail
                ),
            ),
            (Answer::Rejected { .. }, Some(_)) => (Verdict::Pass, String::new()),
            (Answer::Done, Some(expect)) => (
                Verdict::Accepted,
                format!("it said done to a case that is damaged ({})", expect.detail),
            ),
            (Answer::Done, None) => {
                let judgement = match &self.options.read_output {
                    Some(read) => judge::judge_tensors(case, read(&output, case.tensor_bytes()))?,
                    None => judge::judge_target(case, &output)?,
                };
                report.outputs = judgement.outputs;
                let changed = || {
                    before?
                        .change(&source)
                        .map(|what| Finding::plain(format!("it changed its source folder: {what}")))
                };
                judgement.finding.or_else(changed).map_or(
                    (Verdict::Pass, String::new()),
                    |finding| {
                        (report.diagnosis, report.picture) = (finding.causes, finding.picture);
                        (Verdict::Wrong, finding.message)
                    },
                )
            }
        };
        (report.verdict, report.message) = (verdict, self.scrub(&message, folder));
        Ok(Outcome {
            stderr: if verdict.fails() {
                stderr()
            } else {
                String::new()
            },
            report,
            kept: None,
        })
    }

    /// The inner error is the reason why the case cannot be put to this backend.
    fn stage(&self, case: &TestCase, source: &Path) -> Result<Result<(), String>, Error> {
        if case
            .case
            .expect
            .as_ref()
            .and_then(|expect| expect.stage.as_ref())
            .is_some_and(|action| !can_act(action))
        {
            return Ok(Err("this system cannot stage its damage".to_owned()));
        }
        let Some(restage) = &self.options.restage else {
            return stage_job(case, source).map(Ok);
        };
        let job = source.with_file_name("job");
        stage_job(case, &job)?;
        fs::create_dir(source).map_err(Error::io("make the folder", source))?;
        let restaged = restage(case, &job, source);
        remove_tree(&job);
        restaged
    }

    /// Equal runs must give equal reports, so scratch paths are replaced by what they stand for.
    fn scrub(&self, message: &str, folder: &Path) -> String {
        let places = [
            (folder.join("source"), "{source}"),
            (folder.join("output"), "{output}"),
            (folder.to_owned(), "{job}"),
            (self.scratch.path().join("kit"), "{kit}"),
            (self.scratch.path().to_owned(), "{scratch}"),
        ];
        let scrubbed = places
            .iter()
            .fold(message.to_owned(), |text, (path, name)| {
                text.replace(&*path.to_string_lossy(), name)
            });
        shortened(&scrubbed, 2000)
    }
}

/// Moves a job's folder under a name made from the case's id that is not taken.
fn keep_folder(folder: &Path, keep: &Path, id: &str) -> Result<PathBuf, Error> {
    let safe = |character: char| {
        if character.is_ascii_alphanumeric() || "-_".contains(character) {
            character
        } else {
            '_'
        }
    };
    let stem: String = id.chars().take(120).map(safe).collect();
    let mut number = 1;
    loop {
        let path = keep.join(if number == 1 {
            stem.clone()
        } else {
            format!("{stem}.{number}")
        });
        if fs::symlink_metadata(&path).is_err() {
            return fs::rename(folder, &path)
                .map_err(Error::io("keep a job as", &path))
                .map(|()| path.clone());
        }
        number += 1;
    }
}
