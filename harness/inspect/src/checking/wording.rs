//! The shortening of names, which `diff` uses too.

pub(super) use crate::wording::{name_patterns, number_ranges};
