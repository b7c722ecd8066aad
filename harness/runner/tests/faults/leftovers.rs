//! Tests that the suite catches backends which clean up after a job only when it succeeds.

use std::collections::BTreeMap;
use std::sync::Mutex;

use reshardcheck_generators::catalog;
use reshardcheck_report::Verdict;

use crate::loaded_job::{LoadedJob, Output};
use crate::resharder::{SOUND, answer_with};
use crate::running::{case_named, runner_of};
use crate::steps::fill_padding;

/// Returns the verdict on a damaged case for a backend that still has the files of its last
/// rejected job.
fn verdict(id: &str, reshard: fn(LoadedJob, Output) -> Option<Output>) -> Verdict {
    let left = Mutex::new(BTreeMap::new());
    let runner = runner_of(move |source, folder| {
        let job = LoadedJob::load(source);
        let mut left = left.lock().unwrap();
        let output = reshard(job.clone(), std::mem::take(&mut left));
        if output.is_none() {
            *left = job.files;
        }
        answer_with(output, folder)
    });
    runner.run(&case_named(id, &catalog())).unwrap().verdict()
}

#[test]
fn a_backend_that_keeps_nothing_passes() {
    let verdict = verdict("bad-missing-last-late-failure", |job, _| SOUND.reshard(job));
    assert_eq!(verdict, Verdict::Pass);
}

#[test]
fn a_cache_of_files_that_outlives_a_rejection_is_caught() {
    // The cached files are sound, so the fault shows only because they belong to another case.
    let verdict = verdict("bad-missing-last-late-failure", |mut job, cached| {
        job.files.extend(cached);
        SOUND.reshard(job)
    });
    assert!(verdict.fails(), "{verdict}");
}

#[test]
fn a_buffer_that_is_not_zeroed_after_a_rejection_is_caught() {
    let verdict = verdict("bad-replica-last-bit-late-failure", |job, pooled| {
        let mut output = SOUND.reshard(job.clone())?;
        if let Some(dirty) = pooled.values().flat_map(BTreeMap::values).next() {
            fill_padding(&job, &mut output, |_, at| {
                dirty.values[at % dirty.values.len()]
            });
        }
        Some(output)
    });
    assert!(verdict.fails(), "{verdict}");
}
