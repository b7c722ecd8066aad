//! Damages valid cases so that they must be refused.

mod bits;
mod copies;
mod coverage;
pub(crate) mod data;
mod edit;
mod kind;
pub(crate) mod manifest;
mod payloads;

pub(crate) use kind::{Damage, damage};
