//! A real checkpoint seen as the model that it holds, in Hugging Face's names. No byte is copied.
//!
//! It takes two steps. `join` puts the files of ranks together into whole tensors under the convention's
//! own names, which is what a plain read gives. `view` turns those into the tensors that transformers saves.

mod findings;
mod followers;
mod implied;
mod join;
mod listed;
mod megatron_ranks;
mod names;
pub mod optimizer;
mod quantised;
mod rank_tensor;
#[cfg(test)]
mod tests;
mod tied_head;
mod unused_bias;
mod view;
mod viewed;

pub use findings::{Misshapen, Unaccounted, UnaccountedReason, ViewError};
pub use implied::implied_config;
pub(crate) use join::join_ranks;
pub use quantised::{Quantisation, QuantisedWeight, is_activation_scale, quantisation_config};
pub use viewed::ModelView;
