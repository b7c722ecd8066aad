//! Lists all the faulty backends.

use crate::fault::Fault;
use crate::resharder::Resharder;
use crate::{own, reported};

pub(crate) fn all_faults() -> impl Iterator<Item = &'static Fault> {
    reported::FAULTS
        .iter()
        .chain(own::FAULTS)
        .copied()
        .flatten()
}

pub(crate) fn fault(name: &str) -> Resharder {
    let found = all_faults().find(|fault| fault.name == name);
    found
        .unwrap_or_else(|| panic!("no fault is called {name}"))
        .resharder
}
