//! Runs a converter in this process on cases of the catalog, which may be staged in a real format.

use std::path::Path;

use reshardcheck_conformance::run::ConverterOptions;
use reshardcheck_formats::stage::{SourceFormat, Staging};
use reshardcheck_generators::{Recipe, catalog};
use reshardcheck_report::{CaseReport, Identity};
use reshardcheck_runner::driver::{Answer, InProcess};
use reshardcheck_runner::{Options, Runner, TestCase};
use reshardcheck_support::Scratch;

static CATALOG: std::sync::LazyLock<Vec<Recipe>> = std::sync::LazyLock::new(catalog);

pub(crate) fn recipe(id: &str) -> &'static Recipe {
    let found = CATALOG.iter().find(|recipe| recipe.id == id);
    found.unwrap_or_else(|| panic!("there is no case {id}"))
}

pub(crate) fn test_case(recipe: &Recipe) -> TestCase {
    TestCase::in_memory(recipe.build().unwrap()).unwrap()
}

pub(crate) fn runner_of(
    options: Options,
    convert: impl Fn(&Path, &Path) -> Answer + Send + Sync + 'static,
) -> Runner {
    let identity = Identity {
        name: "converter".into(),
        version: "1".into(),
    };
    let driver = Box::new(InProcess::new(identity, convert));
    Runner::new(driver, Scratch::private(None).unwrap(), options)
}

/// Runs the cases in turn on one instance of the converter, and returns the last one's result.
pub(crate) fn run_staged(
    format: SourceFormat,
    ids: &[&str],
    convert: impl Fn(&Path, &Path) -> Answer + Send + Sync + 'static,
) -> CaseReport {
    let options = ConverterOptions {
        staging: Some(Staging::new(format, None).unwrap()),
        ..ConverterOptions::default()
    };
    let runner = runner_of(options.options(), convert);
    let mut reports: Vec<CaseReport> = Vec::new();
    for id in ids {
        reports.push(runner.run(&test_case(recipe(id))).unwrap().report);
    }
    reports.pop().unwrap()
}
