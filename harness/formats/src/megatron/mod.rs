//! Megatron's own files: a folder for each rank, and what it keeps in and beside a DCP.

mod args;
mod common;
mod folders;
mod integrity;
mod reader;
mod run_config;

pub(crate) use args::args_of;
pub(crate) use common::{ARGS_ENTRY, COMMON_ENTRY, DcpCompanions, MegatronDcp, companion_files};
pub(crate) use folders::{is_rank_folder, model_file_in, other_files_in};
pub(crate) use reader::read;
