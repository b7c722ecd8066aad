//! An optimizer's state under the names of its parameters, whichever format holds it.
//!
//! `state` finds the moments and steps. It asks `numbering` where parameters have only numbers, and
//! `fsdp1`, `megatron_buffers` or `megatron_grid` where the moments are flat. `follow` then places each
//! moment as the model's view places its weight, and `fit` compares the moments with the weights.

mod entry_names;
mod error;
mod fit;
mod flat_vector;
mod follow;
mod fsdp1;
mod megatron_buffers;
mod megatron_grid;
mod megatron_order;
mod numbering;
mod state;
mod weight_samples;

pub use error::OptimizerError;
pub use fit::Misfit;
pub use state::{OptimizerState, StateRequest};
