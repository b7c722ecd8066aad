//! Lists the faults that we devised ourselves: fields of the format that are misread or trusted too
//! far, checks that only look sufficient, and the shortcuts of fast code.

mod copies;
mod coverage;
mod geometry;
mod payloads;
mod records;
mod sizes;
mod targets;
mod values;

use crate::fault::Fault;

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
