//! Guesses what a tensor is from its name alone.
//!
//! This is the fallback for models and tensors that no description covers. Code that has a description asks
//! that first. Each list of words comes from the names that real frameworks and public models use.

mod modules;
mod numbers;
mod quantisation;
mod state;

pub use modules::{
    GuessedModule, guess_module, is_adapter, is_attention, is_embedding, is_head,
    is_occasional_module, is_side_tower, is_task_head, module_of_word, unwrapped,
};
pub use numbers::{expert_number, is_expert_list, is_layer_list, layer_number, number_in};
pub use quantisation::{
    is_packed_weight, is_quantisation_data, is_weight_scale, scale_stem, unpacked_name,
};
pub use state::{
    is_buffer, is_ignored_buffer, is_optimizer_state, is_training_state, may_be_absent,
    may_be_zero, may_hold_garbage,
};

/// Returns the part of a dotted name after its last dot.
pub fn last_component(name: &str) -> &str {
    name.rsplit('.').next().unwrap_or(name)
}

fn has_component(name: &str, is_wanted: impl Fn(&str) -> bool) -> bool {
    name.split(['.', '/']).any(is_wanted)
}
