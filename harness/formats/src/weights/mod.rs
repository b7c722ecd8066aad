//! Sets of safetensors or `torch.save` files: one alone, a Hugging Face folder, or DCP's sharded safetensors.

mod file;
mod index;
mod names;
mod reader;
mod regions;
mod sets;
mod sharded;

pub(crate) use file::{SAFETENSORS_SIGN, WeightsFormat, is_empty_safetensors, read_safetensors};
pub(crate) use index::is_index;
pub(crate) use names::is_numbered;
pub(crate) use reader::{read, read_alone};
pub(crate) use regions::{SHARDING_KEY, SafetensorsRegions};
pub(crate) use sets::{LoaderOrder, WeightSet, find_sets, join_unnamed_sets};
