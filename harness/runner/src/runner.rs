//! Runs a case against a backend, with its control if it is damaged, and gives the verdict.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread;

use reshardcheck_core::Digest;
use reshardcheck_report::{Identity, Verdict};
use reshardcheck_support::Scratch;

use crate::case::TestCase;
use crate::driver::Driver;
use crate::error::RunError;
use crate::job_runner::{JobRunner, KeepFolder, Options};
use crate::outcome::Outcome;
use crate::running_backend::RunningBackend;

/// Runs cases against one backend. Several threads may use it, and each then gets an instance of the backend.
pub struct Runner {
    idle: Mutex<Vec<RunningBackend>>,
    // Declared before `job_runner`, so that processes end before their files go.
    driver: Box<dyn Driver>,
    job_runner: JobRunner,
    /// Caches the outcome of each sound case, so that it runs once however many damaged cases it is the control of.
    sound: Mutex<HashMap<Digest, Arc<Mutex<Option<Outcome>>>>>,
}

impl Runner {
    pub fn new(driver: Box<dyn Driver>, scratch: Scratch, options: Options) -> Self {
        Self {
            idle: Mutex::default(),
            driver,
            job_runner: JobRunner::new(scratch, options),
            sound: Mutex::default(),
        }
    }

    pub fn identity(&self) -> Identity {
        self.driver.identity()
    }

    pub fn description(&self) -> Option<String> {
        self.driver.description()
    }

    /// Returns a folder that is removed when the runner is dropped.
    pub fn scratch(&self) -> &Path {
        self.job_runner.scratch()
    }

    pub fn run(&self, case: &TestCase) -> Result<Outcome, RunError> {
        let Some(control) = control_of(case)? else {
            return self.run_sound(case);
        };
        let control_before = self.run_sound(control)?;
        self.on_idle_backend(|backend| {
            self.run_damaged(backend, case, control, control_before, KeepFolder::AsAsked)
        })
    }

    /// Runs the case on a new instance of the backend, which is given the `earlier` jobs first.
    pub fn run_after(
        &self,
        earlier: &[Arc<TestCase>],
        case: &TestCase,
    ) -> Result<Outcome, RunError> {
        self.run_afresh(earlier, case, KeepFolder::AsAsked)
    }

    /// Tells whether [`Self::run_after`] would give a failure. It keeps no folder.
    pub(crate) fn fails_after(
        &self,
        earlier: &[Arc<TestCase>],
        case: &TestCase,
    ) -> Result<bool, RunError> {
        let outcome = self.run_afresh(earlier, case, KeepFolder::Never)?;
        Ok(outcome.verdict().fails())
    }

    /// Ends the instances that have no job. Each may take seconds to exit, so they all do at once.
    pub fn stop_idle_backends(&self) {
        let backends = std::mem::take(&mut *self.idle.lock().unwrap());
        thread::scope(|scope| {
            for backend in backends {
                scope.spawn(|| drop(backend));
            }
        });
    }

    fn run_sound(&self, case: &TestCase) -> Result<Outcome, RunError> {
        let slot = Arc::clone(self.sound.lock().unwrap().entry(case.digest()).or_default());
        let mut known = slot.lock().unwrap();
        if let Some(outcome) = &*known {
            return Ok(outcome.clone());
        }
        let outcome = self.on_idle_backend(|backend| {
            self.job_runner.attempt(backend, case, KeepFolder::AsAsked)
        })?;
        Ok(known.insert(outcome).clone())
    }

    fn run_damaged(
        &self,
        backend: &mut RunningBackend,
        case: &TestCase,
        control: &TestCase,
        control_before: Outcome,
        keep_folder: KeepFolder,
    ) -> Result<Outcome, RunError> {
        let mut outcome = self.job_runner.attempt(backend, case, keep_folder)?;
        if outcome.depends_on_control() && control_before.verdict() != Verdict::Pass {
            outcome.record_failed_control(control_before);
        } else if outcome.verdict() == Verdict::Pass {
            // A process that has broken down rejects everything, so this one must show that it has not.
            let earlier_jobs = backend.earlier_jobs().to_vec();
            let control_after = self
                .job_runner
                .attempt(backend, control, KeepFolder::Never)?;
            if control_after.verdict() != Verdict::Pass {
                outcome.record_control_failing_afterwards(control_after);
                outcome.earlier_jobs = earlier_jobs;
            }
        }
        Ok(outcome)
    }

    fn run_afresh(
        &self,
        earlier: &[Arc<TestCase>],
        case: &TestCase,
        keep_folder: KeepFolder,
    ) -> Result<Outcome, RunError> {
        let mut backend = RunningBackend::new(&*self.driver)?;
        let Some(control) = control_of(case)? else {
            self.run_earlier_jobs(&mut backend, earlier)?;
            return self.job_runner.attempt(&mut backend, case, keep_folder);
        };
        let control_before = self
            .job_runner
            .attempt(&mut backend, control, keep_folder)?;
        self.run_earlier_jobs(&mut backend, earlier)?;
        self.run_damaged(&mut backend, case, control, control_before, keep_folder)
    }

    fn run_earlier_jobs(
        &self,
        backend: &mut RunningBackend,
        jobs: &[Arc<TestCase>],
    ) -> Result<(), RunError> {
        for job in jobs {
            self.job_runner.attempt(backend, job, KeepFolder::Never)?;
        }
        Ok(())
    }

    fn on_idle_backend(
        &self,
        work: impl FnOnce(&mut RunningBackend) -> Result<Outcome, RunError>,
    ) -> Result<Outcome, RunError> {
        let idle = self.idle.lock().unwrap().pop();
        let mut backend = match idle {
            Some(backend) => backend,
            None => RunningBackend::new(&*self.driver)?,
        };
        let outcome = work(&mut backend)?;
        self.idle.lock().unwrap().push(backend);
        Ok(outcome)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        self.stop_idle_backends();
    }
}

/// Returns a damaged case's control, and `None` for a sound case.
fn control_of(case: &TestCase) -> Result<Option<&TestCase>, RunError> {
    match &case.control {
        _ if !case.is_damaged() => Ok(None),
        Some(control) => Ok(Some(control)),
        None => Err(RunError::NoControl(case.id().to_owned())),
    }
}
