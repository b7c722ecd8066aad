//! Proves the corpus against faulty backends: plausible resharders with one real flaw each.

// The stages of a `Model` are function pointers, so a step must take a `Vec` even where a slice would do.
#![allow(clippy::ptr_arg)]

mod corpus;
mod diagnoses;
mod fuzzing;
mod misreadings;
mod model;
mod reported;
mod steps;
mod weak_checks;

use std::sync::Arc;

use model::Model;
use reshardcheck_generators::Recipe;
use reshardcheck_runner::driver::InProcess;
use reshardcheck_runner::report::Identity;
use reshardcheck_runner::{Options, Runner, TestCase};
use reshardcheck_support::Scratch;

fn all_faults() -> impl Iterator<Item = &'static (&'static str, Model)> {
    [reported::FAULTS, misreadings::FAULTS, weak_checks::FAULTS]
        .into_iter()
        .flatten()
}

fn fault(name: &str) -> Model {
    all_faults()
        .find(|fault| fault.0 == name)
        .unwrap_or_else(|| panic!("no fault is called {name}"))
        .1
}

fn runner(model: Model) -> Runner {
    let identity = Identity {
        name: "model".into(),
        version: "1".into(),
    };
    let driver = InProcess::new(identity, move |source, output| model.answer(source, output));
    Runner::new(
        Box::new(driver),
        Scratch::private(None).unwrap(),
        Options::default(),
    )
}

/// The first recipe's case, with its control from among the others.
fn build<'a>(recipe: &Recipe, others: impl IntoIterator<Item = &'a Recipe>) -> Option<TestCase> {
    let mut case = TestCase::in_memory(recipe.build()?).unwrap();
    let control = others
        .into_iter()
        .find(|other| Some(&*other.id) == recipe.control());
    case.control = control.map(|control| Arc::new(build(control, []).unwrap()));
    Some(case)
}
