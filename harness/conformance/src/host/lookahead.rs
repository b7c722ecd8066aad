//! Makes the next heavy case while pytest runs the tests before it.

use std::path::Path;
use std::thread::{self, JoinHandle};

use reshardcheck_case::Suite;
use reshardcheck_runner::RunError;

use crate::selection::{Chosen, Prepared};

/// It holds at most one case, and guesses only while the cases are asked for in order.
pub(super) struct Lookahead<'a> {
    cases: &'a [Chosen],
    last_place: Option<usize>,
    ahead: Option<CaseAhead>,
}

struct CaseAhead {
    place: usize,
    maker: JoinHandle<Result<Prepared, RunError>>,
}

impl<'a> Lookahead<'a> {
    pub(super) fn new(cases: &'a [Chosen]) -> Self {
        Self {
            cases,
            last_place: None,
            ahead: None,
        }
    }

    /// The case at this place in the list, ready to run.
    pub(super) fn prepare(&mut self, place: usize, scratch: &Path) -> Result<Prepared, RunError> {
        let prepared = match self.ahead.take_if(|ahead| ahead.place == place) {
            Some(ahead) => ahead.maker.join().expect("making a case does not panic"),
            None => self.cases[place].prepare(scratch),
        };
        let is_in_order = self.last_place.is_some_and(|last| last + 1 == place);
        self.last_place = Some(place);
        if is_in_order {
            self.look_past(place, scratch);
        }
        prepared
    }

    fn look_past(&mut self, place: usize, scratch: &Path) {
        // The `large` suite is made on disk, where only one case has room.
        let is_worth_it = |case: &Chosen| case.is_heavy() && case.suite != Suite::Large;
        let Some(next) = (place + 1..self.cases.len()).find(|&at| is_worth_it(&self.cases[at]))
        else {
            return;
        };
        let is_busy = |ahead: &CaseAhead| ahead.place == next || !ahead.maker.is_finished();
        if self.ahead.as_ref().is_some_and(is_busy) {
            return;
        }
        let case = self.cases[next].clone();
        let scratch = scratch.to_owned();
        self.ahead = Some(CaseAhead {
            place: next,
            maker: thread::spawn(move || case.prepare(&scratch)),
        });
    }
}

#[cfg(test)]
mod tests {
    use globset::Glob;

    use super::*;
    use crate::selection::Criteria;

    /// Two light cases, and then two heavy ones.
    fn cases() -> Vec<Chosen> {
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

    /// The place of the case that is being made ahead, after each request.
    fn guesses(cases: &[Chosen], order: &[usize]) -> Vec<Option<usize>> {
        let mut lookahead = Lookahead::new(cases);
        let ask = |&place: &usize| {
            let prepared = lookahead.prepare(place, Path::new("unused")).unwrap();
            assert_eq!(prepared.case.id(), cases[place].id);
            lookahead.ahead.as_ref().map(|ahead| ahead.place)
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
