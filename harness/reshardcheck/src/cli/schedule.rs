//! Runs the chosen cases, several at a time.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use indicatif::ProgressBar;
use reshardcheck_format::{Error, Limits, Suite};
use reshardcheck_generators::Recipe;
use reshardcheck_runner::{Outcome, Runner, TestCase};
use reshardcheck_support::Scratch;
use reshardcheck_support::files::require_space;

use super::selection::Chosen;
use crate::validation::read_case;

/// Fails before anything is written if the largest case would not fit.
pub(super) fn require_space_for(cases: &[Chosen], scratch: &Path) -> Result<(), Error> {
    // Its shards and oracles, and as much again for the staged job and the output.
    let needs = cases.iter().map(|case| {
        if let Chosen::Large(recipe) = case {
            2 * recipe.disk_bytes()
        } else {
            0
        }
    });
    require_space(scratch, needs.max().unwrap_or(0))
        .map_err(|error| Error::Failed(format!("{error}; --scratch DIR picks another disk")))
}

/// The outcomes, sorted by id. The first error stops the run.
pub(super) fn run_all(
    runner: &Runner,
    cases: &[Chosen],
    jobs: usize,
    scratch: &Path,
    bar: &ProgressBar,
) -> Result<Vec<Outcome>, Error> {
    let failures = AtomicUsize::new(0);
    let counted = |outcome: &Outcome| {
        if outcome.report.verdict.fails() {
            bar.set_message(format!(
                "{} failed",
                failures.fetch_add(1, Ordering::Relaxed) + 1
            ));
        }
        bar.inc(1);
    };
    let mut ready: Vec<&TestCase> = cases
        .iter()
        .filter_map(|case| {
            if let Chosen::Ready(case) = case {
                Some(&**case)
            } else {
                None
            }
        })
        .collect();
    // Valid cases go first, so that no thread waits for a control that another is running.
    ready.sort_by_key(|case| case.suite);
    let next = AtomicUsize::new(0);
    let work = || {
        let queue = std::iter::from_fn(|| ready.get(next.fetch_add(1, Ordering::Relaxed)));
        let outcomes: Result<Vec<_>, _> = queue
            .map(|case| runner.run(case).inspect(counted))
            .collect();
        outcomes.inspect_err(|_| next.store(ready.len(), Ordering::Relaxed))
    };
    let finished: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..jobs.min(ready.len()))
            .map(|_| scope.spawn(work))
            .collect();
        threads
            .into_iter()
            .map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    });
    let mut outcomes = finished
        .into_iter()
        .collect::<Result<Vec<_>, _>>()?
        .concat();
    for case in cases {
        if let Chosen::Large(recipe) = case {
            outcomes.push(run_large(runner, recipe, scratch).inspect(counted)?);
        }
    }
    outcomes.sort_by(|a, b| a.report.id.cmp(&b.report.id));
    Ok(outcomes)
}

fn run_large(runner: &Runner, recipe: &Recipe, scratch: &Path) -> Result<Outcome, Error> {
    let folder = Scratch::private(Some(scratch))?;
    recipe.write_streamed(folder.path())?;
    let mut case =
        TestCase::in_folder(folder.path(), read_case(folder.path(), Limits::default())?)?;
    case.suite = Suite::Large;
    runner.run(&case)
}
