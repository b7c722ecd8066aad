//! Makes the next heavy case while pytest runs the tests before it.

use std::path::Path;
use std::thread::{self, JoinHandle};

use reshardcheck_case::Suite;
use reshardcheck_runner::RunError;

use crate::selection::{PreparedCase, SelectedCase};

/// Makes at most one case ahead of time, and only while the cases are asked for in order.
pub(super) struct CasePrefetcher<'a> {
    cases: &'a [SelectedCase],
    last_position: Option<usize>,
    ahead: Option<PrefetchedCase>,
}

struct PrefetchedCase {
    position: usize,
    maker: JoinHandle<Result<PreparedCase, RunError>>,
}

impl<'a> CasePrefetcher<'a> {
    pub(super) fn new(cases: &'a [SelectedCase]) -> Self {
        Self {
            cases,
            last_position: None,
            ahead: None,
        }
    }

    /// Returns the case at this position in the list, ready to run.
    pub(super) fn prepare(
        &mut self,
        position: usize,
        scratch: &Path,
    ) -> Result<PreparedCase, RunError> {
        let prepared = match self.ahead.take_if(|ahead| ahead.position == position) {
            Some(ahead) => ahead.maker.join().expect("making a case does not panic"),
            None => self.cases[position].prepare(scratch),
        };
        let is_in_order = self.last_position.is_some_and(|last| last + 1 == position);
        self.last_position = Some(position);
        if is_in_order {
            self.look_past(position, scratch);
        }
        prepared
    }

    fn look_past(&mut self, position: usize, scratch: &Path) {
        // The `large` suite is made on disk, where only one case has room.
        let is_worth_it = |case: &SelectedCase| case.is_heavy() && case.suite != Suite::Large;
        let Some(next) = (position + 1..self.cases.len()).find(|&at| is_worth_it(&self.cases[at]))
        else {
            return;
        };
        let is_busy = |ahead: &PrefetchedCase| ahead.position == next || !ahead.maker.is_finished();
        if self.ahead.as_ref().is_some_and(is_busy) {
            return;
        }
        let case = self.cases[next].clone();
        let scratch = scratch.to_owned();
        self.ahead = Some(PrefetchedCase {
            position: next,
            maker: thread::spawn(move || case.prepare(&scratch)),
        });
    }
}

#[cfg(test)]
mod tests {
    use globset::Glob;

    use super::*;
    use crate::selection::Criteria;

    /// Selects two light cases, followed by two heavy ones.
    fn cases() -> Vec<SelectedCase> {
        let ids = Glob::new("{chunk-even,ranks-1030}-*").unwrap();
        let criteria = Criteria {
            filters: vec![ids.compile_matcher()],
            ..Criteria::default()
        };
        let (mut light, mut heavy): (Vec<_>, Vec<_>) = criteria
            .select()
            .unwrap()
            .cases
            .into_iter()
            .partition(|case| !case.is_heavy());
        light.truncate(2);
        light.extend(heavy.drain(..2));
        light
    }

    /// Returns the position of the case that is being made ahead, after each request.
    fn guesses(cases: &[SelectedCase], order: &[usize]) -> Vec<Option<usize>> {
        let mut prefetcher = CasePrefetcher::new(cases);
        let ask = |&position: &usize| {
            let prepared = prefetcher.prepare(position, Path::new("unused")).unwrap();
            assert_eq!(prepared.case.id(), cases[position].id);
            prefetcher.ahead.as_ref().map(|ahead| ahead.position)
        };
        order.iter().map(ask).collect()
    }

    #[test]
    fn each_request_gets_its_own_case_whatever_was_guessed() {
        let cases = cases();
        let in_order = guesses(&cases, &[0, 1, 2, 3]);
        assert_eq!(in_order, [None, Some(2), Some(3), None]);
        let skipping = guesses(&cases, &[0, 1, 3, 2]);
        assert_eq!(skipping, [None, Some(2), Some(2), None]);
        assert_eq!(guesses(&cases, &[3, 1, 0, 2]), [None; 4]);
    }
}
