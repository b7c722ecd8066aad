//! What the records of a `.distcp` file hold: a zip for each chunk and for each other entry.

use std::collections::HashSet;

use reshardcheck_core::{Detail, Dtype, Error, Hasher, Limits, Refusal};
use serde_json::{Map, Value};

use super::metadata::{DcpItemKind, DcpMetadata, DcpRecord};
use crate::builder::Builder;
use crate::folder::NamedFile;
use crate::megatron::{ARGS_ENTRY, args_of};
use crate::stored::StoredTensor;
use crate::torch::{self, EntryContent, Flattener, StateEntry, Unpickled};
use crate::weights::SafetensorsRegions;
use crate::window::Window;

/// What Megatron puts in the names of its objects for each rank, such as random states.
const SHARDED_OBJECT: &str = "/shard_";

pub(super) enum RecordContent {
    Chunk(StoredTensor),
    Entries(Vec<StateEntry>),
    /// An object that is kept as one value, and the steps of the optimizer groups in it.
    Object(StateEntry, Vec<i64>),
    /// Megatron's `args`, and the entries of the state that they are in.
    Settings(Map<String, Value>, Vec<StateEntry>),
}

/// Some of one file's records, which one thread reads.
pub(super) struct RecordBatch<'a> {
    pub(super) metadata: &'a DcpMetadata,
    pub(super) file: &'a NamedFile,
    /// The builder's index of the file.
    pub(super) file_index: usize,
    pub(super) safetensors: Option<&'a SafetensorsRegions>,
    pub(super) records: &'a [DcpRecord],
    /// The items that an earlier rank's metadata had, and that this rank may rightly differ in.
    pub(super) repeated: &'a HashSet<String>,
    /// The entry that holds Megatron's `args`, if Megatron saved the DCP.
    pub(super) settings_entry: Option<&'a str>,
}

impl RecordBatch<'_> {
    fn used(&self) -> impl Iterator<Item = &DcpRecord> {
        self.records.iter().filter(|record| record.is_used)
    }

    pub(super) fn read(&self, limits: Limits) -> Result<Vec<Unpickled<RecordContent>>, Error> {
        let (handle, _) = self.file.open()?;
        let mut contents = Vec::with_capacity(self.records.len());
        for record in self.used() {
            let mut window = Window::new(&handle, &self.file.path, record.start, record.len);
            let item = self.metadata.item(record);
            let content = match item.kind {
                DcpItemKind::Tensor { dtype, .. } => self.chunk(&mut window, record, dtype, limits),
                _ if self.settings_entry == Some(&item.name) => {
                    megatron_settings(&mut window, &item.name, limits)
                }
                _ => other_entry(&mut window, &item.name, limits),
            };
            contents.push(content.map_err(|error| self.blame(record, error))?);
        }
        Ok(contents)
    }

    fn blame(&self, record: &DcpRecord, error: Error) -> Error {
        let Error::Refused(fault) = error else {
            return error;
        };
        let fault = fault.within(self.metadata.describe(record));
        self.file
            .blame(fault.of_tensor(&self.metadata.item(record).name))
            .into()
    }

    fn chunk(
        &self,
        window: &mut Window,
        record: &DcpRecord,
        dtype: Dtype,
        limits: Limits,
    ) -> Result<Unpickled<RecordContent>, Error> {
        let Unpickled { found, checksums } = match self.safetensors {
            Some(regions) => {
                let name = &self.metadata.item(record).name;
                let found = regions.find(name, self.metadata.offset(record));
                let absent = || Detail::PayloadKeyMissing.because("the safetensors in it lacks it");
                Unpickled {
                    found: found.ok_or_else(absent)?.clone(),
                    checksums: Some(Vec::new()),
                }
            }
            None => torch::load(window, limits, torch::dense_tensor)?,
        };
        check_chunk(&found, dtype, self.metadata.extent(record))?;
        Ok(Unpickled {
            found: RecordContent::Chunk(found),
            checksums,
        })
    }

    pub(super) fn add_to(
        &self,
        builder: &mut Builder,
        contents: Vec<Unpickled<RecordContent>>,
    ) -> Result<(), Error> {
        let file = self.file_index;
        for (record, content) in self.used().zip(contents) {
            builder.add_checksums(file, content.checksums);
            let item = self.metadata.item(record);
            let is_at_origin = self.metadata.offset(record).iter().all(|&index| index == 0);
            if is_at_origin && self.repeated.contains(&item.name) {
                continue;
            }
            let entries = match (content.found, &item.kind) {
                (RecordContent::Chunk(stored), DcpItemKind::Tensor { shape, .. }) => {
                    let offset = self.metadata.offset(record);
                    builder.add_region(&item.name, shape, offset, file, &stored)?;
                    continue;
                }
                (RecordContent::Chunk(_), _) => unreachable!("only tensors have chunks"),
                (RecordContent::Entries(entries), _) => entries,
                (RecordContent::Object(entry, steps), _) => {
                    builder.opened.steps_in_objects.extend(steps);
                    vec![entry]
                }
                (RecordContent::Settings(args, entries), _) => {
                    builder.opened.args = args;
                    entries
                }
            };
            for entry in entries {
                entry.add_to(builder, file)?;
            }
        }
        Ok(())
    }
}

fn check_chunk(stored: &StoredTensor, dtype: Dtype, extent: &[u64]) -> Result<(), Refusal> {
    if stored.shape != extent {
        let why = format!(
            "it has shape {:?}, but the metadata says {extent:?}",
            stored.shape
        );
        return Err(Detail::PayloadShapeMismatch.because(why));
    }
    if stored.dtype != dtype {
        let why = format!("it is {}, but the metadata says {dtype}", stored.dtype);
        return Err(Detail::PayloadDtypeMismatch.because(why));
    }
    Ok(())
}

/// Reads the entry that holds Megatron's `args`. The items of a common state get the names that they
/// have in `common.pt`, so that old and new saves of one state compare as equal.
fn megatron_settings(
    window: &mut Window,
    name: &str,
    limits: Limits,
) -> Result<Unpickled<RecordContent>, Error> {
    torch::load(window, limits, |root, archive| {
        let mut flattener = Flattener::new(root, archive);
        if name == ARGS_ENTRY {
            return Ok(RecordContent::Settings(
                args_of(Some(root)),
                flattener.flatten(root, name)?,
            ));
        }
        let Some(state) = root.item(0).filter(|state| state.entries().is_some()) else {
            return Err(Detail::ShardMalformed.because("it is not a list that starts with a dict"));
        };
        let args = args_of(state.get(ARGS_ENTRY));
        Ok(RecordContent::Settings(args, flattener.flatten(state, "")?))
    })
}

/// Reads an entry that DCP stores as bytes. It is most often a zip, which may have tensors inside.
fn other_entry(
    window: &mut Window,
    name: &str,
    limits: Limits,
) -> Result<Unpickled<RecordContent>, Error> {
    let mut loaded = Unpickled {
        found: Vec::new(),
        checksums: Some(Vec::new()),
    };
    let mut is_one_value = true;
    if torch::looks_like_zip(window)? {
        loaded = torch::load(window, limits, |root, archive| {
            Flattener::new(root, archive).flatten(root, name)
        })?;
        is_one_value = name.contains(SHARDED_OBJECT);
    }
    let found = if is_one_value {
        let entry = StateEntry {
            name: name.to_owned(),
            content: EntryContent::Plain(Some(summary(window)?)),
        };
        RecordContent::Object(
            entry,
            loaded.found.iter().filter_map(step_of_group).collect(),
        )
    } else {
        RecordContent::Entries(loaded.found)
    };
    Ok(Unpickled {
        found,
        checksums: loaded.checksums,
    })
}

fn step_of_group(entry: &StateEntry) -> Option<i64> {
    let is_step = entry.name.contains(".param_groups.") && entry.name.ends_with(".step");
    match &entry.content {
        EntryContent::Plain(Some(text)) if is_step => Some(text.parse::<f64>().ok()? as i64),
        _ => None,
    }
}

fn summary(window: &mut Window) -> Result<String, Error> {
    const STEP: u64 = 1 << 20;
    let mut hasher = Hasher::default();
    for at in (0..window.len).step_by(STEP as usize) {
        hasher.update(window.read(at, STEP.min(window.len - at))?);
    }
    let hash = hex::encode(&hasher.finish().bytes()[..8]);
    Ok(format!("{} bytes (hash {hash})", window.len))
}
