//! Megatron's own files: a folder for each rank, and what it keeps beside a DCP.

mod args;
mod common;
mod folders;
mod reader;

pub(crate) use common::{COMMON_FILE, FORMAT_FILE, add_common};
pub(crate) use folders::{is_rank_folder, model_file_in, other_files_in};
pub(crate) use reader::read;
