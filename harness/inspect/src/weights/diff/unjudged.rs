//! The tensors that a `diff` has still to compare.

use std::collections::BTreeMap;

use reshardcheck_compare::TensorValues;

/// The tensors of one side, by name.
pub(super) type ByName<'a> = BTreeMap<&'a str, &'a TensorValues<'a>>;

/// The tensors that have not been judged yet.
pub(super) struct Unjudged<'a> {
    pub(super) a: ByName<'a>,
    pub(super) b: ByName<'a>,
}
