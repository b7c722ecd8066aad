//! A safetensors header's tensors, and where DCP says that each starts in its whole.

use std::collections::BTreeMap;

use reshardcheck_core::tensor_file::Header;
use reshardcheck_core::{Detail, Refusal};
use reshardcheck_support::text::{quoted, shortened};
use serde::Deserialize;

use crate::stored::StoredTensor;
use crate::torch::{EntryContent, StateEntry};

pub(crate) const SHARDING_KEY: &str = "DCP_SHARDING_INFO";

#[derive(Deserialize)]
struct SavedOffsets {
    saved_offsets: Vec<u64>,
}

pub(crate) struct SafetensorsRegions {
    /// The header's tensors, sorted by name.
    pub(super) entries: Vec<StateEntry>,
    /// The offset of each entry in its whole tensor, if DCP wrote the file.
    pub(super) offsets: Option<Vec<Vec<u64>>>,
}

impl SafetensorsRegions {
    pub(crate) fn of(header: Header) -> Result<Self, Refusal> {
        let offsets = header
            .metadata
            .get(SHARDING_KEY)
            .map(|json| offsets(json, &header));
        let offsets = offsets.transpose()?;
        let mut entries = Vec::with_capacity(header.entries.len());
        for (name, entry) in header.entries {
            let content = match entry.dtype() {
                Some(dtype) => {
                    EntryContent::Dense(StoredTensor::row_major(entry.start, dtype, entry.shape))
                }
                None => {
                    let why = format!("the dtype {} is not supported", entry.dtype_name());
                    EntryContent::Unreadable(Detail::FormatUnsupported.because(why).into())
                }
            };
            entries.push(StateEntry { name, content });
        }
        Ok(Self { entries, offsets })
    }

    pub(crate) fn find(&self, name: &str, offset: &[u64]) -> Option<&StoredTensor> {
        let index = self
            .entries
            .binary_search_by(|entry| entry.name.as_str().cmp(name))
            .ok()?;
        let is_there = self
            .offsets
            .as_ref()
            .is_none_or(|offsets| offsets[index] == offset);
        self.entries[index].dense().filter(|_| is_there)
    }
}

fn offsets(json: &str, header: &Header) -> Result<Vec<Vec<u64>>, Refusal> {
    let malformed =
        |why: String| Detail::ShardMalformed.because(format!("bad {SHARDING_KEY}: {why}"));
    let places = serde_json::from_str::<BTreeMap<String, SavedOffsets>>(json);
    let mut places = places.map_err(|error| malformed(shortened(&error.to_string(), 200)))?;
    let mut offsets = Vec::new();
    for (name, entry) in &header.entries {
        let offset = places.remove(name).map(|place| place.saved_offsets);
        let Some(offset) = offset.filter(|offset| offset.len() == entry.shape.len()) else {
            return Err(malformed(format!(
                "no offset fits {} of shape {:?}",
                quoted(name),
                entry.shape
            )));
        };
        offsets.push(offset);
    }
    if let Some(name) = places.keys().next() {
        let why = format!("{SHARDING_KEY} places {}, which is absent", quoted(name));
        return Err(Detail::PayloadKeyMissing.because(why).of_tensor(name));
    }
    Ok(offsets)
}
