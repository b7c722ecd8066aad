//! The `.metadata` pickle: which tensors there are, their chunks, and where each chunk is stored.

use std::collections::HashMap;
use std::ops::Range;

use reshardcheck_core::{Detail, Dims, Dtype, Limits, Refusal};
use reshardcheck_support::text::quoted;

use super::fields::{about, is_compressed, lacks, name_of, spend};
use crate::excess::check_fragments;
use crate::pickle::Pickled;
use crate::torch::{dtype_of, sizes_of};

const UNPLACED: u32 = u32::MAX;
/// A lower bound on the bytes that an item's name and place take in any pickle.
const LEAST_ITEM_BYTES: usize = 24;

/// The content of `.metadata`. It is kept small, because it is built while the pickle is still in
/// memory.
#[derive(Default)]
pub(super) struct DcpMetadata {
    pub(super) items: Vec<DcpItem>,
    pub(super) files: Vec<String>,
    pub(super) records: Vec<DcpRecord>,
    /// Whether the metadata has fields that only Megatron adds.
    pub(super) has_megatron_fields: bool,
    /// The offset and then the extent of every chunk.
    numbers: Vec<u64>,
}

/// One key of the saved state.
pub(super) struct DcpItem {
    pub(super) name: String,
    pub(super) kind: DcpItemKind,
    /// The records of the item's chunks that have elements, ordered by offset, or its one record of
    /// bytes.
    records: Range<usize>,
}

pub(super) enum DcpItemKind {
    Tensor { dtype: Dtype, shape: Dims },
    Bytes,
    Unreadable(Box<Refusal>),
}

/// A range of a `.distcp` file.
#[derive(Clone, Copy)]
pub(super) struct DcpRecord {
    /// An index into [`DcpMetadata::items`].
    pub(super) item: u32,
    /// An index into [`DcpMetadata::files`].
    pub(super) file: u32,
    pub(super) start: u64,
    pub(super) len: u64,
    /// Where a chunk's offset is in [`DcpMetadata::numbers`].
    numbers_at: u32,
    /// Whether the record is read. An empty chunk, or one of an unreadable tensor, only takes up
    /// its range.
    pub(super) is_used: bool,
    pub(super) is_compressed: bool,
}

impl DcpMetadata {
    pub(super) fn from_pickle(root: Pickled, limits: Limits) -> Result<Self, Refusal> {
        let table = |name| {
            root.attribute(name)
                .and_then(Pickled::entries)
                .ok_or_else(|| lacks(name))
        };
        let items = table("state_dict_metadata")?;
        let places = table("storage_data")?;
        check_fragments(places.len(), limits)?;
        let megatron_fields = ["all_local_plans", "mcore_data"].map(|name| root.attribute(name));
        let mut metadata = Self {
            has_megatron_fields: megatron_fields.iter().any(Option::is_some),
            ..Self::default()
        };
        let mut bytes_left = root.pickle_len().min(u64::from(u32::MAX));
        let mut items_by_name = HashMap::new();
        for (key, item) in items {
            let name = name_of(Some(key), "name in state_dict_metadata")?;
            if items_by_name.insert(name, metadata.items.len()).is_some() {
                return Err(about(
                    name,
                    Detail::ManifestMalformed.because("it is listed twice"),
                ));
            }
            let added = metadata.add_item(name, item, &mut bytes_left);
            added.map_err(|fault| about(name, fault))?;
        }
        let mut files_by_name = HashMap::new();
        for (key, place) in places {
            let name = name_of(key.attribute("fqn"), "name in storage_data")?;
            let item = items_by_name.get(name).copied();
            let placed = metadata.add_place(item, key, place, &mut files_by_name);
            placed.map_err(|fault| about(name, fault))?;
        }
        match metadata
            .records
            .iter()
            .find(|record| record.file == UNPLACED)
        {
            Some(record) => {
                let why = format!("no file is named for {}", metadata.describe(record));
                Err(Detail::PayloadKeyMissing.because(why))
            }
            None => Ok(metadata),
        }
    }

    fn add_item(&mut self, name: &str, item: Pickled, bytes_left: &mut u64) -> Result<(), Refusal> {
        spend(bytes_left, LEAST_ITEM_BYTES)?;
        let first = self.records.len();
        let kind = match item.class().map(|class| class.name) {
            Some("BytesStorageMetadata") => {
                self.add_record(0);
                Ok(DcpItemKind::Bytes)
            }
            Some("TensorStorageMetadata") => self.add_tensor(item, bytes_left),
            _ => Err(Detail::FormatUnsupported.because(format!("it is a {}", item.describe()))),
        };
        let kind = match kind {
            Err(why) if why.detail == Detail::FormatUnsupported => {
                DcpItemKind::Unreadable(why.into())
            }
            kind => kind?,
        };
        self.items.push(DcpItem {
            name: name.to_owned(),
            kind,
            records: first..self.records.len(),
        });
        Ok(())
    }

    fn add_record(&mut self, numbers_at: usize) {
        self.records.push(DcpRecord {
            item: self.items.len() as u32,
            file: UNPLACED,
            start: 0,
            len: 0,
            numbers_at: numbers_at as u32,
            is_used: true,
            is_compressed: false,
        });
    }

    fn add_tensor(&mut self, item: Pickled, bytes_left: &mut u64) -> Result<DcpItemKind, Refusal> {
        let properties = item.attribute("properties").ok_or_else(|| lacks("dtype"))?;
        let dtype = dtype_of(
            properties
                .attribute("dtype")
                .or_else(|| properties.state()?.item(0)),
        )?;
        let shape = sizes_of(item.attribute("size"), "size")?;
        let chunks = item.attribute("chunks").and_then(Pickled::items);
        let chunks = chunks.ok_or_else(|| lacks("chunks"))?;
        spend(bytes_left, (1 + chunks.len()) * (4 + 2 * shape.len()))?;

        let first = self.records.len();
        for chunk in chunks {
            let offset = sizes_of(chunk.attribute("offsets"), "chunk offset")?;
            let extent = sizes_of(chunk.attribute("sizes"), "chunk size")?;
            // Several empty chunks may share one offset, and so one record.
            if extent.contains(&0) {
                continue;
            }
            if offset.len() != shape.len() || extent.len() != shape.len() {
                let why = format!(
                    "a chunk of shape {extent:?} at {offset:?} cannot be part of {shape:?}"
                );
                return Err(Detail::DimensionMismatch.because(why));
            }
            self.add_record(self.numbers.len());
            self.numbers.extend(offset.iter().chain(&extent));
        }
        let offset_of =
            |record: &DcpRecord| &self.numbers[record.numbers_at as usize..][..shape.len()];
        let records = &mut self.records[first..];
        records.sort_by_key(offset_of);
        if let Some(pair) = records
            .windows(2)
            .find(|pair| offset_of(&pair[0]) == offset_of(&pair[1]))
        {
            let why = format!("two chunks start at {:?}", offset_of(&pair[0]));
            return Err(Detail::CoverageOverlap.because(why));
        }
        Ok(DcpItemKind::Tensor { dtype, shape })
    }

    fn add_place<'p>(
        &mut self,
        item: Option<usize>,
        key: Pickled,
        place: Pickled<'p>,
        files_by_name: &mut HashMap<&'p str, u32>,
    ) -> Result<(), Refusal> {
        let path = name_of(place.attribute("relative_path"), "relative_path")?;
        let file = *files_by_name.entry(path).or_insert_with(|| {
            self.files.push(path.to_owned());
            self.files.len() as u32 - 1
        });
        let index = match self.record_for(item, key)? {
            Some(index) if self.records[index].file != UNPLACED => {
                return Err(Detail::ManifestMalformed.because("one of its chunks is stored twice"));
            }
            Some(index) => index,
            None => {
                self.add_record(0);
                let index = self.records.len() - 1;
                self.records[index].is_used = false;
                index
            }
        };
        let count = |field| {
            place
                .attribute(field)
                .and_then(Pickled::count)
                .ok_or_else(|| lacks(field))
        };
        let record = &mut self.records[index];
        record.file = file;
        record.start = count("offset")?;
        record.len = count("length")?;
        record.is_compressed = is_compressed(place)?;
        Ok(())
    }

    fn record_for(&self, item: Option<usize>, key: Pickled) -> Result<Option<usize>, Refusal> {
        let Some(item) = item.map(|item| &self.items[item]) else {
            return Ok(None);
        };
        let position = match (&item.kind, key.attribute("offset")) {
            (DcpItemKind::Bytes, None) => Some(0),
            (DcpItemKind::Tensor { .. }, Some(offset)) => {
                let offset = sizes_of(Some(offset), "offset")?;
                let records = &self.records[item.records.clone()];
                records
                    .binary_search_by(|record| self.offset(record).cmp(&offset))
                    .ok()
            }
            _ => None,
        };
        Ok(position.map(|position| item.records.start + position))
    }

    pub(super) fn has_item(&self, name: &str) -> bool {
        self.items.iter().any(|item| item.name == name)
    }

    pub(super) fn item(&self, record: &DcpRecord) -> &DcpItem {
        &self.items[record.item as usize]
    }

    fn axes(&self, record: &DcpRecord) -> usize {
        match &self.item(record).kind {
            DcpItemKind::Tensor { shape, .. } => shape.len(),
            _ => 0,
        }
    }

    pub(super) fn offset(&self, record: &DcpRecord) -> &[u64] {
        &self.numbers[record.numbers_at as usize..][..self.axes(record)]
    }

    pub(super) fn extent(&self, record: &DcpRecord) -> &[u64] {
        let axes = self.axes(record);
        &self.numbers[record.numbers_at as usize + axes..][..axes]
    }

    /// Says what a used record holds, for a message.
    pub(super) fn describe(&self, record: &DcpRecord) -> String {
        let name = quoted(&self.item(record).name);
        match self.item(record).kind {
            DcpItemKind::Tensor { .. } => {
                format!("the chunk of {name} at {:?}", self.offset(record))
            }
            _ => format!("the entry {name}"),
        }
    }
}
