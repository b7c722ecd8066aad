//! Ways to damage a valid case so that it must be refused.

mod bits;
pub(crate) mod data;
mod edit;
mod kind;
pub(crate) mod manifest;

#[allow(unused_imports)]
pub(crate) use kind::{Damage, damage};
