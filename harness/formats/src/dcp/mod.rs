//! PyTorch Distributed Checkpoint: a `.metadata` pickle, and `.distcp` files with one zip for each chunk.

mod data_file;
mod fields;
mod metadata;
mod reader;
mod records;

pub(crate) use reader::{DATA_SUFFIX, METADATA_FILE, is_dcp_file, read};
