//! Finds the earlier jobs that a failure needs, where a backend keeps state from job to job.

use std::sync::Arc;
use std::time::Instant;

use crate::case::TestCase;
use crate::error::RunError;
use crate::runner::Runner;

/// The list of earlier jobs is shortened by at most this many attempts, since each starts the backend anew.
const ATTEMPTS: usize = 60;

/// What it takes to see a failure again, in a new process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reproduction {
    Alone,
    /// The ids of the jobs that must come first, in order.
    After(Vec<String>),
    /// The case passes alone, and also after the same jobs that came before it.
    NotReproduced,
}

/// Finds what it takes to see a failure again. `history` gives the jobs that came before it, and is called only if they
/// matter. After the deadline, the list of jobs is made no shorter.
pub fn reproduce(
    runner: &Runner,
    case: &TestCase,
    history: impl FnOnce() -> Vec<Arc<TestCase>>,
    deadline: Instant,
) -> Result<Reproduction, RunError> {
    if runner.fails_after(&[], case)? {
        return Ok(Reproduction::Alone);
    }
    let fails = |jobs: &[Arc<TestCase>]| runner.fails_after(jobs, case);
    Ok(match needed(history(), fails, deadline)? {
        Some(jobs) => Reproduction::After(jobs.iter().map(|job| job.id().to_owned()).collect()),
        None => Reproduction::NotReproduced,
    })
}

/// Returns a short part of `history`, in order, after which the failure has been seen.
fn needed<T: Clone, E>(
    history: Vec<T>,
    fails: impl Fn(&[T]) -> Result<bool, E>,
    deadline: Instant,
) -> Result<Option<Vec<T>>, E> {
    // Most state is left by one of the last few jobs.
    let mut recent = 1;
    let mut jobs = loop {
        let tail = &history[history.len().saturating_sub(recent)..];
        if fails(tail)? {
            break tail.to_vec();
        }
        if recent >= history.len() {
            return Ok(None);
        }
        recent *= 8;
    };

    // Drops ever shorter runs of jobs, as long as the failure stays.
    let mut run = jobs.len() / 2;
    let mut start = 0;
    for _ in 0..ATTEMPTS {
        if start >= jobs.len() {
            run = if run > 1 { run.div_ceil(2) } else { 0 };
            start = 0;
        }
        if run == 0 || jobs.len() == 1 || Instant::now() > deadline {
            break;
        }
        let mut fewer = jobs.clone();
        fewer.drain(start..jobs.len().min(start + run));
        if !fewer.is_empty() && fails(&fewer)? {
            jobs = fewer;
        } else {
            start += run;
        }
    }
    Ok(Some(jobs))
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::time::Duration;

    use super::*;

    fn needed_of_900(fails: impl Fn(&[u32]) -> bool) -> Option<Vec<u32>> {
        let far_off = Instant::now() + Duration::from_secs(3600);
        let Ok(jobs) = needed(
            (0..900).collect(),
            |jobs| Ok::<_, Infallible>(fails(jobs)),
            far_off,
        );
        jobs
    }

    #[test]
    fn the_job_just_before_and_one_long_ago_are_found() {
        assert_eq!(
            needed_of_900(|jobs| jobs.last() == Some(&899)),
            Some(vec![899])
        );
        assert_eq!(needed_of_900(|jobs| jobs.contains(&17)), Some(vec![17]));
    }

    #[test]
    fn two_jobs_keep_their_order() {
        let both = |jobs: &[u32]| jobs.contains(&700) && jobs.contains(&123);
        assert_eq!(needed_of_900(both), Some(vec![123, 700]));
    }

    #[test]
    fn a_list_that_cannot_be_short_still_fails() {
        assert!(needed_of_900(|jobs| jobs.len() >= 300).unwrap().len() >= 300);
        assert_eq!(needed_of_900(|_| false), None);
    }
}
