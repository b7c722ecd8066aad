//! Tracks one running instance of a backend, and the jobs that it has had.

use crate::driver::{Answer, Driver, Instance, JobCall, Printed};
use crate::error::RunError;

pub(crate) struct RunningBackend {
    instance: Box<dyn Instance>,
    /// The ids of the cases that the instance's current process has had, in order.
    history: Vec<String>,
}

impl RunningBackend {
    pub(crate) fn new(driver: &dyn Driver) -> Result<Self, RunError> {
        Ok(Self {
            instance: driver.start()?,
            history: Vec::new(),
        })
    }

    pub(crate) fn call(&mut self, job: &JobCall) -> Result<Answer, RunError> {
        let answer = self.instance.call(job)?;
        if !self.instance.remembers_jobs() {
            self.history.clear();
        }
        self.history.push(job.case.to_owned());
        Ok(answer)
    }

    /// Returns the jobs that the process had before its last one, whose state the last one may have met.
    pub(crate) fn earlier_jobs(&self) -> &[String] {
        self.history
            .split_last()
            .map_or(&[], |(_, earlier)| earlier)
    }

    pub(crate) fn printed(&mut self) -> Printed {
        self.instance.printed()
    }
}
