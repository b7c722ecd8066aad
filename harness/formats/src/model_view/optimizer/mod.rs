//! An optimizer's state under the names of its parameters, whichever format holds it.
//!
//! `state` finds the moments and steps, and asks `numbering` where parameters have only numbers.
//! `follow` then places each moment as the model's view places its weight, and `fit` compares the
//! moments with the weights.

mod entry_names;
mod error;
mod fit;
mod follow;
mod module_order;
mod numbering;
mod state;

pub use error::OptimizerError;
pub use fit::Misfit;
pub use state::{OptimizerState, StateRequest};
