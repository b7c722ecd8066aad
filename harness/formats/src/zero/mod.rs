//! DeepSpeed ZeRO 1, 2 and 3, and universal checkpoints: the fp32 master weights and their moments,
//! with the buffers and the frozen and tied parameters.

mod files;
mod layout;
mod model_state;
mod module;
mod optimizer_state;
mod partitions;
mod reader;
mod slices;
mod universal;
mod weights;

pub(crate) use files::{
    LATEST_FILE, is_named_like_states, is_state_file, model_file, optimizer_file,
};
pub(crate) use layout::{Group, Stage};
pub(crate) use reader::read;
pub(crate) use universal::{PARAMETERS_FOLDER, read_universal};
