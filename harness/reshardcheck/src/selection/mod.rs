//! Which cases a run gets.

mod chosen;
mod criteria;
mod features;
mod quick;
mod select;

pub(crate) use chosen::{Chosen, Prepared};
pub(crate) use criteria::{Criteria, RunShare};
pub(crate) use features::{FeatureFilter, UnknownFeature};
pub(crate) use select::Selection;
