//! The `.metadata` pickle: which tensors there are, their chunks, and where each chunk is stored.

use std::collections::{HashMap, HashSet};

use reshardcheck_format::{Detail, Dtype, Limits, Refusal};
use reshardcheck_support::text::{quoted, shortened};

use crate::excess::check_fragments;
use crate::pickle::Value;
use crate::torch::{dtype_of, sizes_of};

pub(crate) struct Metadata {
    pub(super) tensors: Vec<Declared>,
    pub(super) non_tensors: Vec<String>,
    pub(super) records: Vec<Record>,
}

pub(super) struct Declared {
    pub(super) name: String,
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<u64>,
    /// Only those with elements: several empty chunks may share one offset, and so one record.
    pub(super) chunks: Vec<Chunk>,
}

pub(super) struct Chunk {
    pub(super) offset: Vec<u64>,
    pub(super) extent: Vec<u64>,
    /// An index into [`Metadata::records`].
    pub(super) record: usize,
}

/// A range of a `.distcp` file that holds one chunk, or one entry that is not a tensor.
pub(super) struct Record {
    pub(super) name: String,
    pub(super) offset: Option<Vec<u64>>,
    pub(super) file: String,
    pub(super) start: u64,
    pub(super) len: u64,
    pub(super) is_chunk: bool,
}

type RecordIndex<'p> = HashMap<(&'p str, Option<Vec<u64>>), usize>;

fn lacks(what: &str) -> Refusal {
    Detail::ManifestMalformed.because(format!("it has no valid {what}"))
}

/// The shared readers of sizes and dtypes blame a shard; here the fault is the manifest's.
fn in_manifest(fault: Refusal) -> Refusal {
    if fault.detail == Detail::ShardMalformed {
        Detail::ManifestMalformed.because(fault.message)
    } else {
        fault
    }
}

fn name_of<'p>(value: Option<Value<'p>>, what: &str) -> Result<&'p str, Refusal> {
    value
        .and_then(Value::text)
        .filter(|name| name.len() <= Limits::IDENTIFIER_BYTES)
        .ok_or_else(|| lacks(what))
}

impl Metadata {
    pub(crate) fn from_pickle(root: Value, limits: Limits) -> Result<Self, Refusal> {
        let entries = root
            .attribute("state_dict_metadata")
            .and_then(Value::entries);
        let entries = entries.ok_or_else(|| lacks("state_dict_metadata"))?;
        let storage = root.attribute("storage_data").and_then(Value::entries);
        let storage = storage.ok_or_else(|| lacks("storage_data"))?;
        check_fragments(storage.len(), limits)?;
        let mut metadata = Self {
            tensors: Vec::new(),
            non_tensors: Vec::new(),
            records: Vec::new(),
        };
        let mut index = RecordIndex::new();
        for (key, place) in storage {
            let name = name_of(key.attribute("fqn"), "name in storage_data")?;
            let record = record_of(name, key, place)
                .map_err(|fault| in_manifest(fault).within(quoted(name)))?;
            if index
                .insert((name, record.offset.clone()), metadata.records.len())
                .is_some()
            {
                return Err(Detail::ManifestMalformed
                    .because(format!("it stores {} twice", record.holds())));
            }
            metadata.records.push(record);
        }
        // Tensors that share one list of chunks could make a small file take quadratic time.
        let (mut chunks_left, mut names) = (root.pickle_size(), HashSet::new());
        for (key, entry) in entries {
            let name = name_of(Some(key), "name in state_dict_metadata")?;
            let added = match entry.class() {
                _ if !names.insert(name) => {
                    Err(Detail::ManifestMalformed.because("it is listed twice"))
                }
                Some((_, "BytesStorageMetadata")) => metadata.add_non_tensor(name, &index),
                Some((_, "TensorStorageMetadata")) => {
                    metadata.add_tensor(name, entry, &index, &mut chunks_left)
                }
                _ => {
                    Err(Detail::FormatUnsupported.because(format!("it is a {}", entry.describe())))
                }
            };
            added.map_err(|fault| in_manifest(fault).within(quoted(name)))?;
        }
        Ok(metadata)
    }

    fn add_non_tensor(&mut self, name: &str, index: &RecordIndex) -> Result<(), Refusal> {
        if !index.contains_key(&(name, None)) {
            return Err(Detail::PayloadKeyMissing.because("no file is named for it"));
        }
        self.non_tensors.push(name.to_owned());
        Ok(())
    }

    fn add_tensor(
        &mut self,
        name: &str,
        entry: Value,
        index: &RecordIndex,
        chunks_left: &mut u64,
    ) -> Result<(), Refusal> {
        let properties = entry.attribute("properties");
        let dtype = properties
            .and_then(|found| found.attribute("dtype").or_else(|| found.state()?.item(0)));
        let dtype = dtype_of(dtype.ok_or_else(|| lacks("dtype"))?)?;
        let shape = sizes_of(entry.attribute("size"), "size")?;
        let listed = entry
            .attribute("chunks")
            .and_then(Value::items)
            .ok_or_else(|| lacks("chunks"))?;
        *chunks_left = chunks_left
            .checked_sub(listed.len() as u64)
            .ok_or_else(|| {
                Detail::ResourceManifestBomb
                    .because("shared lists unfold to more chunks than the file could hold")
            })?;
        let mut chunks = Vec::new();
        for chunk in listed {
            let offset = sizes_of(chunk.attribute("offsets"), "chunk offset")?;
            let extent = sizes_of(chunk.attribute("sizes"), "chunk size")?;
            if extent.contains(&0) {
                continue;
            }
            let Some(&record) = index.get(&(name, Some(offset.clone()))) else {
                let why = format!("no file is named for its chunk at {offset:?}");
                return Err(Detail::PayloadKeyMissing.because(why));
            };
            if std::mem::replace(&mut self.records[record].is_chunk, true) {
                return Err(
                    Detail::CoverageOverlap.because(format!("two chunks start at {offset:?}"))
                );
            }
            chunks.push(Chunk {
                offset,
                extent,
                record,
            });
        }
        self.tensors.push(Declared {
            name: name.to_owned(),
            dtype,
            shape,
            chunks,
        });
        Ok(())
    }
}

fn record_of(name: &str, key: Value, place: Value) -> Result<Record, Refusal> {
    if let Some(transform) = place
        .attribute("transform_descriptors")
        .and_then(|names| names.item(0))
    {
        let transform = quoted(&shortened(transform.text().unwrap_or("?"), 80));
        let why = format!(
            "transform_descriptors are not supported, and it is stored through {transform}"
        );
        return Err(Detail::FormatUnsupported.because(why));
    }
    let count = |field| {
        place
            .attribute(field)
            .and_then(Value::count)
            .ok_or_else(|| lacks(field))
    };
    Ok(Record {
        name: name.to_owned(),
        offset: key
            .attribute("offset")
            .map(|offset| sizes_of(Some(offset), "offset"))
            .transpose()?,
        file: name_of(place.attribute("relative_path"), "relative_path")?.to_owned(),
        start: count("offset")?,
        len: count("length")?,
        is_chunk: false,
    })
}

impl Record {
    /// What it holds, for a message.
    pub(super) fn holds(&self) -> String {
        match &self.offset {
            Some(offset) => format!("the chunk of {} at {offset:?}", quoted(&self.name)),
            None => format!("the entry {}", quoted(&self.name)),
        }
    }
}
