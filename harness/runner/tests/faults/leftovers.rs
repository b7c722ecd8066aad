//! Backends that clean up after a job only when it succeeds.

use std::collections::BTreeMap;
use std::sync::Mutex;

use reshardcheck_generators::catalog;
use reshardcheck_report::Verdict;

use crate::model::{SOUND, answer_with};
use crate::running::{case_named, runner_of};
use crate::steps::fill_padding;
use crate::work::{Output, Work};

/// The verdict on a damaged case, for a backend whose jobs get the files that the last rejected job had loaded.
fn verdict(id: &str, reshard: fn(Work, Output) -> Option<Output>) -> Verdict {
    let left = Mutex::new(BTreeMap::new());
    let runner = runner_of(move |source, folder| {
        let work = Work::load(source);
        let mut left = left.lock().unwrap();
        let output = reshard(work.clone(), std::mem::take(&mut left));
        if output.is_none() {
            *left = work.files;
        }
        answer_with(output, folder)
    });
    runner.run(&case_named(id, &catalog())).unwrap().verdict()
}

#[test]
fn a_backend_that_keeps_nothing_passes() {
    let verdict = verdict("bad-missing-last-late-failure", |work, _| {
        SOUND.reshard(work)
    });
    assert_eq!(verdict, Verdict::Pass);
}

#[test]
fn a_cache_of_files_that_outlives_a_rejection_is_caught() {
    // The files that are there are sound, so only their being another case's shows.
    let verdict = verdict("bad-missing-last-late-failure", |mut work, cached| {
        work.files.extend(cached);
        SOUND.reshard(work)
    });
    assert!(verdict.fails(), "{verdict}");
}

#[test]
fn a_buffer_that_is_not_zeroed_after_a_rejection_is_caught() {
    let verdict = verdict("bad-replica-last-bit-late-failure", |work, pooled| {
        let mut output = SOUND.reshard(work.clone())?;
        if let Some(dirty) = pooled.values().flat_map(BTreeMap::values).next() {
            fill_padding(&work, &mut output, |_, at| {
                dirty.values[at % dirty.values.len()]
            });
        }
        Some(output)
    });
    assert!(verdict.fails(), "{verdict}");
}
