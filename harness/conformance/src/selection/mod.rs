//! Which cases a run gets.

mod chosen;
mod criteria;
mod features;
mod quick;
mod select;

pub use chosen::{Chosen, Prepared};
pub use criteria::{Criteria, RunShare};
pub use features::{FeatureFilter, UnknownFeature};
pub use select::Selection;
