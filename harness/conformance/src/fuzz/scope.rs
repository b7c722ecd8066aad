//! Draws the random cases that the user's options allow.

use std::sync::Arc;

use reshardcheck_case::Suite;
use reshardcheck_core::Dtype;
use reshardcheck_generators::SketchStream;
use reshardcheck_generators::models::ModelDraws;
use reshardcheck_runner::TestCase;

use super::sketch::{AnyDraw, AnySketch};
use crate::corpus::make;
use crate::selection::Criteria;

/// This share of the cases is damaged, when both sound and damaged cases are wanted.
const DAMAGED: f64 = 0.4;
const DAMAGED_MODELS: f64 = 0.15;
/// When other suites are wanted too, one case in this many is a model, because a model takes far longer.
const MODEL_PERIOD: usize = 8;

#[derive(Clone)]
pub struct FuzzScope {
    pub criteria: Criteria,
    /// The dtypes that a case may have. An empty list allows all.
    pub dtypes: Vec<Dtype>,
}

/// A random case, ready to run.
#[derive(Clone)]
pub(super) struct RandomCase {
    pub(super) case: Arc<TestCase>,
    pub(super) sketch: AnySketch,
}

impl FuzzScope {
    /// Returns an endless stream of sketches, or `None` if none of the chosen suites has random cases.
    pub(super) fn draws(&self, seed: u64) -> Option<impl Iterator<Item = AnyDraw> + use<>> {
        let mut plain = self.plain_draws(seed);
        let mut models = self.model_draws(seed);
        if plain.is_none() && models.is_none() {
            return None;
        }
        Some((1..).map_while(move |number: usize| match &mut models {
            Some(models) if plain.is_none() || number.is_multiple_of(MODEL_PERIOD) => {
                models.next().map(Box::new).map(AnyDraw::Model)
            }
            _ => plain.as_mut()?.next().map(AnyDraw::Plain),
        }))
    }

    fn wants(&self, suite: Suite) -> bool {
        self.criteria.effective_suites().contains(&suite)
    }

    fn plain_draws(&self, seed: u64) -> Option<SketchStream> {
        let damaged = match (self.wants(Suite::Exact), self.wants(Suite::Refuse)) {
            (false, false) => return None,
            (true, false) => 0.0,
            (true, true) => DAMAGED,
            (false, true) => 1.0,
        };
        Some(SketchStream::new(seed, damaged))
    }

    fn model_draws(&self, seed: u64) -> Option<ModelDraws> {
        let staging = self.criteria.staging.as_ref();
        let source = match staging.map(|staging| staging.format().conventions()) {
            Some(&[only]) => Some(only),
            _ => None,
        };
        let draws = || ModelDraws::new(seed, DAMAGED_MODELS, source, self.criteria.convention());
        self.wants(Suite::Models).then(draws)
    }

    /// Makes the sketch's case, and returns it if the options allow it.
    pub(super) fn candidate(&self, sketch: AnySketch) -> Option<RandomCase> {
        let recipes = sketch.recipes();
        let mut case = make(recipes.first()?).ok()?;
        let control = recipes.get(1).map(make).transpose().ok()?;
        let of_control = control.as_ref().map(TestCase::features).unwrap_or_default();
        let record = case.record();
        let has_dtypes = record
            .oracles
            .iter()
            .all(|oracle| self.dtypes.contains(&oracle.dtype));
        let is_in_scope = (has_dtypes || self.dtypes.is_empty())
            && self.criteria.features.admits(&case.features(), &of_control)
            && self.criteria.admits_target(record)
            && self.criteria.can_stage(record);
        case.control = control.map(Arc::new);
        is_in_scope.then(|| RandomCase {
            case: Arc::new(case),
            sketch,
        })
    }
}
