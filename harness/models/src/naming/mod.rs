//! The rules by which a convention names a model's tensors.

pub(crate) mod key_pattern;
pub(crate) mod key_rules;
pub(crate) mod rule;
pub(crate) mod spelling;
