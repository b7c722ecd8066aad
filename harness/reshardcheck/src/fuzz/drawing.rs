//! The random cases that the options allow, of any suite.

use std::fmt::Debug;
use std::sync::Arc;

use reshardcheck_format::{Digest, Dtype, Suite};
use reshardcheck_generators::{Draw, Draws, Recipe, Sketch};
use reshardcheck_runner::TestCase;

use crate::corpus::make;
use crate::selection::Criteria;

const DESCRIPTION: &str = "A case that fuzzing made, and shrank if a backend failed it.";
/// The share of cases that are damaged, where both kinds are wanted.
const DAMAGED: f64 = 0.4;

#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) criteria: Criteria,
    /// With none, any.
    pub(crate) dtypes: Vec<Dtype>,
}

/// A random case, ready to run.
#[derive(Clone)]
pub(super) struct Candidate {
    pub(super) case: Arc<TestCase>,
    /// Its own, and then its control's if it is damaged.
    pub(super) recipes: Vec<Recipe>,
}

/// Whether a sketch stands for its own case or for that case's control.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aim {
    AsDrawn,
    Undamaged,
}

pub(super) struct AnyDraw(Draw);

impl Scope {
    /// `None` if no suite that is asked for has random cases.
    pub(super) fn draws(&self, seed: u64) -> Option<impl Iterator<Item = AnyDraw> + use<>> {
        let wants = |suite| self.criteria.effective_suites().contains(&suite);
        let damaged = match (wants(Suite::Exact), wants(Suite::Refuse)) {
            (false, false) => return None,
            (true, false) => 0.0,
            (true, true) => DAMAGED,
            (false, true) => 1.0,
        };
        Some(Draws::new(seed, damaged).map(AnyDraw))
    }

    /// The recipes' case, if they make one that is in scope.
    pub(super) fn candidate(&self, recipes: Vec<Recipe>) -> Option<Candidate> {
        let mut case = make(&recipes[0]).ok()?;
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
        is_in_scope.then(|| Candidate {
            case: Arc::new(case),
            recipes,
        })
    }
}

impl AnyDraw {
    pub(super) fn recipes(&self, aim: Aim) -> Vec<Recipe> {
        recipes_of(&self.0.sketch(), aim)
    }

    /// Offers ever simpler cases. The last that `fails` is the simplest.
    pub(super) fn shrink(self, attempts: usize, aim: Aim, fails: impl Fn(Vec<Recipe>) -> bool) {
        self.0
            .shrink(attempts, |sketch| fails(recipes_of(sketch, aim)));
    }
}

fn recipes_of(sketch: &Sketch, aim: Aim) -> Vec<Recipe> {
    let sketch = match aim {
        Aim::AsDrawn => sketch.clone(),
        Aim::Undamaged => sketch.undamaged(),
    };
    sketch.recipes(&id_of(&sketch), DESCRIPTION)
}

/// It follows from the content, so a folder of this name that is already there holds this very case.
fn id_of(sketch: &impl Debug) -> String {
    let content = format!("{} {sketch:?}", env!("CARGO_PKG_VERSION"));
    format!(
        "fuzz-{}",
        hex::encode(&Digest::of(content.as_bytes()).bytes()[..6])
    )
}
