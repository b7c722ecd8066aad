//! The judge's entry point.

use std::path::Path;

use reshardcheck_case::Case;
use reshardcheck_compare::Conversion;
use reshardcheck_core::Error;

use super::finding::{Finding, OutputFault};
use super::findings::{Judgement, Observations};
use super::hint;
use super::oracles::Oracles;
use super::real_format::{self, OutputWeights};
use super::target_files;
use crate::TestCase;

/// Finds every set of weights, of any real format, that a backend wrote for a case. It is given the
/// source folder and then the output folder.
pub type ReadOutput =
    dyn Fn(&Case, &Path, &Path) -> Result<Vec<OutputWeights>, OutputFault> + Send + Sync;

/// The options that say how outputs are judged.
#[derive(Default)]
pub struct Judge {
    pub conversion: Conversion,
    /// The reader of real formats. If there is one, the output may be in any real format.
    pub read_output: Option<Box<ReadOutput>>,
    /// Whether the backend is given a `job.json`, and so the target.
    pub is_target_known: bool,
}

impl Judge {
    /// Judges one output. An error is a fault of the case or the machine, never of the output.
    pub fn judge(&self, case: &TestCase, source: &Path, output: &Path) -> Result<Judgement, Error> {
        let reader = self.read_output.as_ref();
        let reader = reader.filter(|_| !self.wrote_target_files(case.record(), output));
        let weights = match reader
            .map(|read| read(case.record(), source, output))
            .transpose()
        {
            Ok(weights) => weights,
            Err(fault) => return Ok(Observations::of(Finding::Output(fault)).conclude(None)),
        };
        let observe = |conversion: &Conversion| {
            let oracles = Oracles::open(case, conversion)?;
            match &weights {
                Some(weights) => real_format::observe(&oracles, weights, self.is_target_known),
                None => target_files::observe(&oracles, output),
            }
        };
        let observations = observe(&self.conversion)?;
        let hint = hint::explaining(&self.conversion, &observations, observe);
        Ok(observations.conclude(hint))
    }

    /// Whether the output has the target's own files. Those are no real format, and are right wherever they
    /// were asked for.
    fn wrote_target_files(&self, case: &Case, output: &Path) -> bool {
        let target = case
            .target
            .as_ref()
            .filter(|target| self.is_target_known && !target.is_plain_merge());
        target.is_some_and(|target| {
            target
                .by_payload()
                .keys()
                .all(|file| output.join(file).exists())
        })
    }
}
