//! Opens the two sides of a `diff`, and chooses how to compare them.

use std::path::Path;

use reshardcheck_core::Detail;
use reshardcheck_formats::OpenError;

use super::merged::OpenAdapter;
use super::options::DiffOptions;
use super::report::DiffReport;
use super::{by_digest, by_values, configs, hints};
use crate::weights::choice::Reading;
use crate::weights::digests::CheckpointDigests;
use crate::weights::error::WeightsError;
use crate::weights::locate::Location;
use crate::weights::meter::Meter;
use crate::weights::model_config::FoundConfig;
use crate::weights::open::{Opener, Weights};

pub struct DiffRequest<'a> {
    /// The side that is taken as right.
    pub a: &'a Path,
    pub b: &'a Path,
    /// How to read both sides. The renames and the convention are for A alone. So is the config, unless only B
    /// lacks one.
    pub reading: Reading,
    pub options: DiffOptions,
}

/// One side of the comparison, which has been located.
struct UnopenedSide<'a> {
    path: &'a Path,
    reading: Reading,
    /// `None` for a file that is no checkpoint, and so should be a saved digest.
    location: Option<Location>,
}

enum OpenSide {
    Live(Box<Weights>),
    Saved(Box<CheckpointDigests>),
}

impl DiffRequest<'_> {
    pub fn run(&self, meter: &dyn Meter) -> Result<DiffReport, WeightsError> {
        let adapter = self
            .options
            .adapter
            .as_deref()
            .map(|path| OpenAdapter::open(path, &self.reading))
            .transpose()?;
        let mut report = match open_both(self, &self.reading)? {
            [OpenSide::Live(a), OpenSide::Live(b)] => {
                self.compare_live(*a, *b, adapter.as_ref(), meter)?
            }
            _ if adapter.is_some() => {
                let why = "--adapter needs the values of both sides, and a saved digest has none";
                return Err(WeightsError::Refused(vec![
                    Detail::FormatUnsupported.because(why),
                ]));
            }

            [a, b] => {
                let report = by_digest::compare(a.digests(meter)?, b.digests(meter)?);
                let mut different = report.different.iter();
                if self.options.allows_cast
                    && different.any(|tensor| tensor.a.dtype != tensor.b.dtype)
                {
                    return Err(WeightsError::CastOfDigest);
                }
                report
            }
        };
        if report.equal && report.equal_tensors == 0 {
            return Err(WeightsError::NothingSelected);
        }
        let mut config = configs::compare([&report.a, &report.b], self.options.allows_cast)?;
        if let (Some(adapter), Some(config)) = (&adapter, &mut config) {
            adapter.excuse_config(config);
        }
        report.add_config(config);
        Ok(report)
    }

    fn compare_live(
        &self,
        a: Weights,
        b: Weights,
        adapter: Option<&OpenAdapter>,
        meter: &dyn Meter,
    ) -> Result<DiffReport, WeightsError> {
        a.check(meter)?;
        b.check(meter)?;

        let mut report = by_values::compare([&a, &b], &self.options, adapter, meter)?;
        if self.reading.model.is_none() && hints::may_be_one_model(&report) {
            let as_models = Reading {
                model: Some(Default::default()),
                // A hint is not worth the seconds that Python takes to start.
                describer: self.reading.describer.without_python(),
                ..self.reading.clone()
            };
            if let Ok([OpenSide::Live(a), OpenSide::Live(b)]) = open_both(self, &as_models) {
                report.hints.extend(hints::of_models(&a, &b));
            }
        }
        Ok(report.conclude(a.contents, b.contents))
    }
}

/// Opens both sides before reading either, so that a mistyped path costs no time.
fn open_both(request: &DiffRequest, reading: &Reading) -> Result<[OpenSide; 2], WeightsError> {
    let mut of_b = reading.clone();
    of_b.names.renames.clear();
    if let Some(model) = &mut of_b.model {
        model.convention = None;
    }
    let mut a = UnopenedSide::locate(request.a, reading.clone())?;
    let mut b = UnopenedSide::locate(request.b, of_b)?;
    // One config for both sides would hide that their own differ.
    if reading.model.is_some() {
        let is_for_b = a.location.is_none()
            || a.has_own_config() && !b.has_own_config() && b.location.is_some();
        if is_for_b { &mut a } else { &mut b }.reading.config = None;
    }
    // The side with a config goes first, and lends it to the other.
    if a.has_config() || !b.has_config() {
        match a.open(None) {
            Err(error) if error.is_want_of_config() => {}
            opened => {
                let a = opened?;
                let b = b.open(a.config())?;
                return Ok([a, b]);
            }
        }
    }
    let b = b.open(None)?;
    Ok([a.open(b.config())?, b])
}

impl<'a> UnopenedSide<'a> {
    fn locate(path: &'a Path, reading: Reading) -> Result<Self, WeightsError> {
        let location = match Location::of(path, reading.limits) {
            Err(WeightsError::NoPart(OpenError::NotACheckpoint { .. })) if path.is_file() => None,
            found => Some(found?),
        };
        Ok(Self {
            path,
            reading,
            location,
        })
    }

    fn has_config(&self) -> bool {
        self.reading.config.is_some() || self.has_own_config()
    }

    fn has_own_config(&self) -> bool {
        self.location
            .as_ref()
            .is_some_and(|location| location.config_file().is_some())
    }

    fn open(&self, lent: Option<&FoundConfig>) -> Result<OpenSide, WeightsError> {
        Ok(match &self.location {
            Some(location) => OpenSide::Live(Box::new(
                Opener {
                    path: self.path,
                    location,
                    reading: &self.reading,
                    lent,
                }
                .open()?,
            )),
            None => OpenSide::Saved(Box::new(CheckpointDigests::read(
                self.path,
                &self.reading.names,
            )?)),
        })
    }
}

impl OpenSide {
    fn config(&self) -> Option<&FoundConfig> {
        match self {
            Self::Live(weights) => weights.config.as_ref(),
            Self::Saved(_) => None,
        }
    }

    fn digests(self, meter: &dyn Meter) -> Result<CheckpointDigests, WeightsError> {
        match self {
            Self::Live(weights) => CheckpointDigests::of(&weights, meter),
            Self::Saved(digests) => Ok(*digests),
        }
    }
}
