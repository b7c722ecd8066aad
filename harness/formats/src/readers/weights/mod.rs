//! Sets of safetensors or `torch.save` files: one alone, a Hugging Face folder, or DCP's sharded safetensors.

mod detect;
mod file;
mod from_pretrained;
mod index;
mod names;
mod reader;
mod regions;
mod sets;
mod sharded;

pub(super) use detect::WeightFiles;
pub(crate) use file::{FileEncoding, SAFETENSORS_SIGN, is_empty_safetensors, read_safetensors};
pub(crate) use regions::{SHARDING_KEY, SafetensorsRegions};
