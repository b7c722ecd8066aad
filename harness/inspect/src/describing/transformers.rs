//! Asks the user's transformers about a config, through the cache.

use std::io::ErrorKind;
use std::path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use reshardcheck_support::files::folder_of;
use reshardcheck_support::text::{one_line, shortened};

use super::cache::CacheSlot;
use super::error::{DescribeError, PythonFault, Unavailable};
use super::interpreter::Interpreter;
use super::process::DescriberProcess;
use super::request::{ConfigToDescribe, Outcome, Reply, Request, Task};

const LONGEST_REASON: usize = 400;

/// The transformers of the chosen interpreter.
pub(super) struct Transformers {
    interpreter: Interpreter,
    trusts_remote_code: bool,
    time_limit: Duration,
    process: Mutex<Option<DescriberProcess>>,
    /// Whether a request has run out of time. A folder of many steps must not wait once for each.
    has_timed_out: AtomicBool,
}

impl Transformers {
    pub(super) fn new(trusts_remote_code: bool, time_limit: Duration) -> Self {
        Self {
            interpreter: Interpreter::choose(),
            trusts_remote_code,
            time_limit,
            process: Mutex::new(None),
            has_timed_out: AtomicBool::new(false),
        }
    }

    /// Returns whether a config names code of its own that the user allows to run.
    pub(super) fn runs_code_of(&self, config: ConfigToDescribe) -> bool {
        self.trusts_remote_code && config.file.is_some() && config.json.contains_key("auto_map")
    }

    /// Returns the reply to a task that was done.
    pub(super) fn ask(
        &self,
        task: Task,
        config: ConfigToDescribe,
        names: &[String],
    ) -> Result<Reply, DescribeError> {
        let mut request = Request {
            task,
            config: config.json,
            names,
            code_folder: None,
        };
        if self.runs_code_of(config) {
            let folder = config
                .file
                .and_then(|it| path::absolute(folder_of(it)).ok());
            request.code_folder = folder.map(|it| it.to_string_lossy().into_owned());
        }
        let line = serde_json::to_string(&request).expect("a request has only text keys");
        // The model's own code can change at any time, so what it says is not kept.
        let slot = CacheSlot::of(&self.interpreter, &line).filter(|_| !self.runs_code_of(config));
        if let Some(reply) = slot.as_ref().and_then(CacheSlot::read) {
            return self.done(reply, config);
        }
        let reply = self.run(line).map_err(|it| self.error_of(it, config))?;
        if let Some(slot) = slot {
            slot.write(&reply);
        }
        self.done(reply, config)
    }

    /// A process that has failed is not asked again.
    fn run(&self, request: String) -> Result<Reply, PythonFault> {
        let mut kept = self.process.lock().unwrap();
        if self.has_timed_out.load(Relaxed) {
            return Err(PythonFault::TimedOut(self.time_limit.as_secs()));
        }
        let mut process = match kept.take() {
            Some(process) => process,
            None => DescriberProcess::start(&self.interpreter.program, self.time_limit)?,
        };
        let reply = process.ask(request);
        self.has_timed_out
            .store(matches!(reply, Err(PythonFault::TimedOut(_))), Relaxed);
        let reply = reply?;
        *kept = Some(process);
        Ok(reply)
    }

    fn done(&self, reply: Reply, config: ConfigToDescribe) -> Result<Reply, DescribeError> {
        let reason = || one_line(&shortened(reply.text.trim(), LONGEST_REASON));
        Err(match reply.outcome {
            Outcome::Done => return Ok(reply),
            Outcome::NoPackage => self.error_of(PythonFault::NoPackage(reason()), config),
            Outcome::Failed => self.error_of(PythonFault::Raised(reason()), config),
            Outcome::Unknown | Outcome::Unavailable => {
                Unavailable::NotInTransformers(reason()).into()
            }
            Outcome::NeedsOwnCode => Unavailable::NeedsOwnCode(reason()).into(),
            Outcome::Rejected => DescribeError::Rejected(reason()),
            Outcome::TooLarge => DescribeError::TooLarge(reason()),
            Outcome::NotShrunk => DescribeError::NotShrunk(reason()),
        })
    }

    /// It is no failure that a machine has no Python with transformers, unless the user said that it has.
    fn error_of(&self, fault: PythonFault, config: ConfigToDescribe) -> DescribeError {
        let is_absent = match &fault {
            PythonFault::NotStarted(cause) => cause.kind() == ErrorKind::NotFound,
            PythonFault::NoPackage(_) => true,
            _ => false,
        };
        if is_absent && !self.interpreter.is_named {
            return Unavailable::NoPython(config.model_type().to_owned()).into();
        }
        DescribeError::Python {
            interpreter: self.interpreter.program.display().to_string(),
            fault,
        }
    }
}
