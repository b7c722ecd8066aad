//! Runs faulty backends and recipes through the real runner and judge.

use std::path::Path;
use std::sync::Arc;

use reshardcheck_generators::Recipe;
use reshardcheck_report::Identity;
use reshardcheck_runner::driver::{Answer, InProcess};
use reshardcheck_runner::{Options, Runner, TestCase};
use reshardcheck_support::Scratch;

use crate::resharder::Resharder;

pub(crate) fn runner(resharder: Resharder) -> Runner {
    runner_of(move |source, output| resharder.answer(source, output))
}

pub(crate) fn runner_of(
    backend: impl Fn(&Path, &Path) -> Answer + Send + Sync + 'static,
) -> Runner {
    let identity = Identity {
        name: "model".to_owned(),
        version: "1".to_owned(),
    };
    let driver = InProcess::new(identity, backend);
    Runner::new(
        Box::new(driver),
        Scratch::private(None).unwrap(),
        Options::default(),
    )
}

/// Makes a recipe's case, with its control from `others`. Returns `None` if its damage has nothing
/// to act on.
pub(crate) fn make_case(recipe: &Recipe, others: &[Recipe]) -> Option<TestCase> {
    let parts = recipe.make()?;
    let mut case = TestCase::of_parts(parts.file, parts.shards).unwrap();
    if let Some(control) = others
        .iter()
        .find(|other| Some(&*other.id) == recipe.control())
    {
        case.control = make_case(control, &[]).map(Arc::new);
    }
    Some(case)
}

pub(crate) fn case_named(id: &str, catalog: &[Recipe]) -> TestCase {
    let recipe = catalog.iter().find(|recipe| recipe.id == id);
    make_case(
        recipe.unwrap_or_else(|| panic!("no case is called {id}")),
        catalog,
    )
    .unwrap()
}
