//! `torch.save` files: a zip that holds one pickle and the storages that it names.

mod archive;
mod directory;
mod distributed;
mod entry;
mod holders;
mod legacy;
mod numpy;
mod placement;
mod scalar;
mod state_dict;
mod storage_class;
mod tensor;
mod write;

pub(crate) use archive::{
    Archive, Unpickled, is_torch_save, load, load_file, starts_as_torch_save,
};
pub(crate) use directory::{LOCAL_HEADER, looks_like_zip};
pub(crate) use entry::{EntryContent, StateEntry};
pub(crate) use scalar::read_counter;
pub(crate) use state_dict::{Flattener, read_state};
pub(crate) use tensor::{dense_tensor, dtype_of, sizes_of};
pub(crate) use write::{Saver, size_literal};
