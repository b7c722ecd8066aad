//! Our own kinds: each field of the format misread or trusted too far, checks that only look sufficient, and
//! the shortcuts of fast code.

mod copies;
mod coverage;
mod geometry;
mod payloads;
mod records;
mod sizes;
mod targets;
mod values;

use crate::flaw::Fault;

pub(crate) const FAULTS: &[&[Fault]] = &[
    values::FAULTS,
    geometry::FAULTS,
    records::FAULTS,
    targets::FAULTS,
    coverage::FAULTS,
    payloads::FAULTS,
    copies::FAULTS,
    sizes::FAULTS,
];
