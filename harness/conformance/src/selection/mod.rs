//! Chooses the cases of a run.

#[cfg(feature = "cli")]
mod criteria;
#[cfg(feature = "cli")]
mod features;
#[cfg(feature = "cli")]
mod quick;
#[cfg(feature = "cli")]
mod select;
mod selected_case;

#[cfg(feature = "cli")]
pub use criteria::{Criteria, RunPart};
#[cfg(feature = "cli")]
pub use features::{FeatureFilter, UnknownFeature};
#[cfg(feature = "cli")]
pub use select::Selection;
pub use selected_case::{PreparedCase, SelectedCase};
