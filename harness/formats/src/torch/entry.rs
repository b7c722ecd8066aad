//! One entry of a saved state, and what it adds to a checkpoint.

use reshardcheck_core::{Detail, Error, Refusal};

use super::archive::Archive;
use super::distributed::{DistributedTensor, dtensor, sharded_tensor};
use super::numpy::{NumpyArray, array_of, is_array};
use super::tensor::{Unwrapped, is_tensor, storage_of, unsupported_subclass, unwrap_tensor};
use crate::builder::Builder;
use crate::pickle::Pickled;
use crate::stored::StoredTensor;

pub(crate) struct StateEntry {
    pub(crate) name: String,
    pub(crate) content: EntryContent,
}

pub(crate) enum EntryContent {
    Dense(StoredTensor),
    Distributed(Box<DistributedTensor>),
    Array(Box<NumpyArray>),
    /// A tensor of a kind that is not read.
    Unreadable(Box<Refusal>),
    /// A value that is no tensor, with its text if it can be compared.
    Plain(Option<String>),
}

/// Whether the value is a tensor, an array or a bare storage.
pub(super) fn is_tensor_like(value: Pickled) -> bool {
    is_tensor(value) || is_array(value) || value.persistent_id().is_some()
}

impl EntryContent {
    /// Reads a value that [`is_tensor_like`]. Only damage is an error.
    pub(super) fn of_tensor(value: Pickled, archive: &Archive) -> Result<Self, Refusal> {
        match read_tensor(value, archive) {
            Err(why) if why.detail == Detail::FormatUnsupported => Ok(Self::Unreadable(why.into())),
            outcome => outcome,
        }
    }
}

fn read_tensor(value: Pickled, archive: &Archive) -> Result<EntryContent, Refusal> {
    if is_array(value) {
        return Ok(EntryContent::Array(array_of(value)?.into()));
    }
    if value.persistent_id().is_some() {
        return storage_of(value, archive).map(EntryContent::Dense);
    }
    // Before it was a tensor subclass, a ShardedTensor was pickled as an object with the same state.
    if let Some(state) = value.state()
        && value.class().is_some_and(|it| it.name == "ShardedTensor")
    {
        return Ok(EntryContent::Distributed(
            sharded_tensor(state, archive)?.into(),
        ));
    }
    let distributed = match unwrap_tensor(value, archive)? {
        Unwrapped::Dense(stored) => return Ok(EntryContent::Dense(stored)),
        Unwrapped::Subclass {
            class,
            arguments,
            state,
        } => match class.name {
            "DTensor" => dtensor(arguments, state, archive)?,
            "ShardedTensor" => sharded_tensor(state, archive)?,
            _ => return Err(unsupported_subclass(class)),
        },
    };
    Ok(EntryContent::Distributed(distributed.into()))
}

impl StateEntry {
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.content, EntryContent::Plain(_))
    }

    pub(crate) fn dense(&self) -> Option<&StoredTensor> {
        match &self.content {
            EntryContent::Dense(stored) => Some(stored),
            _ => None,
        }
    }

    pub(crate) fn distributed(&self) -> Option<&DistributedTensor> {
        match &self.content {
            EntryContent::Distributed(tensor) => Some(tensor),
            _ => None,
        }
    }

    pub(crate) fn add_to(self, builder: &mut Builder, file: usize) -> Result<(), Error> {
        let name = self.name;
        match self.content {
            EntryContent::Dense(stored) => builder.add_whole(&name, file, &stored)?,
            EntryContent::Distributed(whole) => {
                builder.declare(&name, whole.dtype, &whole.shape, file)?;
                for region in &whole.regions {
                    builder.add_region(
                        &name,
                        &whole.shape,
                        &region.offset,
                        file,
                        &region.stored,
                    )?;
                }
            }
            EntryContent::Array(array) => builder.add_decoded(&name, array.layout, &array.bytes)?,
            EntryContent::Unreadable(why) => builder.add_unreadable(name, file, *why),
            EntryContent::Plain(value) => builder.add_plain(name, value),
        }
        Ok(())
    }
}
