//! Reads a DCP folder: its metadata, then the records of every file.

use std::collections::HashSet;
use std::io::BufReader;

use reshardcheck_core::{Detail, Error, Limits, Refusal};

use super::data_file::{DataFile, DataLayout};
use super::metadata::{DcpItem, DcpItemKind, DcpMetadata};
use super::records::RecordBatch;
use crate::builder::Builder;
use crate::error::{Faults, OpenError};
use crate::excess::check_bytes;
use crate::folder::{Folder, NamedFile, absent, number};
use crate::megatron::{COMMON_ENTRY, DcpCompanions, MegatronDcp};
use crate::opened::Opened;
use crate::per_rank::is_own_to_a_rank;
use crate::pickle::unpickle;
use crate::weights::is_empty_safetensors;

pub(super) const NAME: &str = "PyTorch DCP";
pub(crate) const METADATA_FILE: &str = ".metadata";
pub(crate) const DATA_SUFFIX: &str = ".distcp";
/// The number of records that are read for each opening of a file. It is low enough that one big
/// file keeps all cores busy.
const BATCH: usize = 256;
/// The number of batches that are read before their contents go to the builder, which keeps them
/// more compactly.
const WAVE: usize = 64;

pub(super) fn is_dcp_file(name: &str) -> bool {
    name == METADATA_FILE || metadata_rank(name).is_some() || name.ends_with(DATA_SUFFIX)
}

/// Returns the rank of a `__RANK.metadata`, which each rank writes for its own files under
/// `use_collectives=False`.
fn metadata_rank(name: &str) -> Option<u64> {
    number(name.strip_prefix("__")?.strip_suffix(METADATA_FILE)?)
}

fn data_rank(name: &str) -> Option<u64> {
    number(
        name.strip_suffix(DATA_SUFFIX)?
            .strip_prefix("__")?
            .split_once('_')?
            .0,
    )
}

struct DcpReader<'a> {
    folder: &'a Folder,
    builder: Builder,
    faults: Faults,
    listed: HashSet<String>,
    /// The items seen so far of which each rank has its own value.
    own_items: HashSet<String>,
    /// What is known about Megatron's files beside the DCP, once the metadata has shown that
    /// Megatron saved it.
    megatron: Option<DcpCompanions<'a>>,
}

pub(super) fn read(folder: &Folder, limits: Limits) -> Result<Opened, OpenError> {
    let mut reader = DcpReader {
        folder,
        builder: Builder::new(limits),
        faults: Faults::default(),
        listed: HashSet::new(),
        own_items: HashSet::new(),
        megatron: None,
    };
    let mut has_all_metadata = true;
    for manifest in manifests(folder)? {
        match reader.faults.keep(read_metadata(&manifest, limits))? {
            Some(metadata) => reader.add(&manifest, metadata)?,
            None => has_all_metadata = false,
        }
    }
    if has_all_metadata {
        reader.find_stale_files();
    }
    let DcpReader {
        mut builder,
        mut faults,
        listed,
        megatron,
        ..
    } = reader;
    let mut has_file_hashes = false;
    if let Some(companions) = megatron {
        has_file_hashes = companions.add_to(&mut builder, &mut faults)?;
    }
    faults.into_result()?;
    let ranks: HashSet<_> = listed.iter().filter_map(|name| data_rank(name)).collect();
    if ranks.len() > 1 && !has_file_hashes {
        let caveat = "DCP does not mark a save's files, so a rank's file from another save of the \
                      same model would not show.";
        builder.caveats.push(caveat.to_owned());
    }
    if !folder.has(METADATA_FILE) {
        let caveat = "Each rank has its own metadata and their number is not stored, so tensors \
                      that only a missing last rank had would not show. Random states, running \
                      statistics and entries that are no tensors are the first rank's.";
        builder.caveats.push(caveat.to_owned());
    }
    builder.opened.loads_at_any_sizes = true;
    builder.finish(NAME)
}

/// Lists the one metadata file, or else those that the ranks must have, whether they are present or
/// not.
fn manifests(folder: &Folder) -> Result<Vec<NamedFile>, Refusal> {
    let whole = folder.file(METADATA_FILE);
    if folder.has(METADATA_FILE) {
        return Ok(vec![whole]);
    }
    let mut ranks: Vec<u64> = folder.names().filter_map(metadata_rank).collect();
    let Some(&last) = ranks.iter().max() else {
        let why = "is missing: the save did not finish, or a copy left out hidden files";
        return Err(whole.fault(Detail::MissingShard, why));
    };
    let last = folder.names().filter_map(data_rank).fold(last, u64::max);
    let file_of = |rank: u64| folder.file(&format!("__{rank}{METADATA_FILE}"));
    ranks.extend(absent(0..=last, |&rank| folder.has(&file_of(rank).name)));
    ranks.sort_unstable();
    Ok(ranks.into_iter().map(file_of).collect())
}

fn read_metadata(manifest: &NamedFile, limits: Limits) -> Result<DcpMetadata, Error> {
    let (handle, len) = manifest.open()?;
    check_bytes(manifest, len, limits.manifest_bytes)?;
    let reader = BufReader::with_capacity(1 << 16, handle);
    let pickle = unpickle(
        reader,
        len,
        &manifest.path,
        Detail::ManifestMalformed,
        limits,
    );
    let pickle = pickle.map_err(|error| manifest.blame_error(error))?;
    Ok(DcpMetadata::from_pickle(pickle.root(), limits).map_err(|fault| manifest.blame(fault))?)
}

impl DcpReader<'_> {
    fn add(&mut self, manifest: &NamedFile, mut metadata: DcpMetadata) -> Result<(), OpenError> {
        let settings_entry = self.detect_megatron(&metadata);
        self.declare_items(manifest, &metadata)?;
        let files = DataFile::list(self.folder, &mut metadata);
        let mut files = files.map_err(|fault| manifest.blame(fault))?;
        self.listed
            .extend(files.iter().map(|data| data.file.name.clone()));
        let mut layouts = self
            .faults
            .read_each(&files, |data| data.check_extent(manifest))?;
        for (data, layout) in files.iter_mut().zip(&mut layouts) {
            if let Some(DataLayout {
                unlisted: bytes @ 1..,
                ..
            }) = layout
            {
                let caveat = format!(
                    "{} has {bytes} bytes of entries that {manifest} omits.",
                    data.file
                );
                self.builder.caveats.push(caveat);
            }
            if layout.is_some() && data.is_compressed() {
                let path = self
                    .builder
                    .scratch_path(&data.file.name.replace('/', "-"))?;
                let decompressed = data.decompress(&metadata, &path, self.builder.limits);
                match self.faults.keep(decompressed)? {
                    Some(decompressed) => *data = decompressed,
                    None => *layout = None,
                }
            }
        }
        let repeated = self.own_items.clone();
        let is_own = |item: &&DcpItem| {
            matches!(item.kind, DcpItemKind::Bytes) || is_own_to_a_rank(&item.name)
        };
        self.own_items.extend(
            metadata
                .items
                .iter()
                .filter(is_own)
                .map(|item| item.name.clone()),
        );
        let mut batches = Vec::new();
        for (data, layout) in files.iter().zip(&layouts) {
            let Some(layout) = layout else { continue };
            let file_index = self.builder.add_file(&data.file);
            batches.extend(data.records.chunks(BATCH).map(|records| RecordBatch {
                metadata: &metadata,
                repeated: &repeated,
                settings_entry,
                file: &data.file,
                file_index,
                safetensors: layout.safetensors.as_ref(),
                records,
            }));
        }
        self.add_batches(&batches)
    }

    /// Notes whether Megatron saved the DCP, and returns the entry that then holds its settings.
    fn detect_megatron(&mut self, metadata: &DcpMetadata) -> Option<&'static str> {
        let saved_as = MegatronDcp::detect(
            self.folder,
            metadata.has_megatron_fields,
            |name| metadata.has_item(name),
            self.builder.limits,
        )?;
        self.megatron.get_or_insert(DcpCompanions {
            folder: self.folder,
            saved_as,
            has_common_entry: metadata.has_item(COMMON_ENTRY),
        });
        saved_as.settings_entry(self.folder)
    }

    fn declare_items(
        &mut self,
        manifest: &NamedFile,
        metadata: &DcpMetadata,
    ) -> Result<(), Refusal> {
        let file = self.builder.add_file(manifest);
        for item in &metadata.items {
            match &item.kind {
                DcpItemKind::Tensor { dtype, shape } => {
                    self.builder.declare(&item.name, *dtype, shape, file)?;
                }
                DcpItemKind::Unreadable(why) => {
                    self.builder
                        .add_unreadable(item.name.clone(), file, (**why).clone());
                }
                DcpItemKind::Bytes => {}
            }
        }
        Ok(())
    }

    fn add_batches(&mut self, batches: &[RecordBatch]) -> Result<(), OpenError> {
        let limits = self.builder.limits;
        for wave in batches.chunks(WAVE) {
            let contents = self.faults.read_each(wave, |batch| batch.read(limits))?;
            for (batch, contents) in wave.iter().zip(contents) {
                if let Some(contents) = contents {
                    batch.add_to(&mut self.builder, contents)?;
                }
            }
        }
        Ok(())
    }

    /// Reports the data files that the metadata does not name. An empty one is harmless, since a
    /// rank with nothing to write leaves one.
    fn find_stale_files(&mut self) {
        for name in self.folder.names() {
            if name.ends_with(DATA_SUFFIX) && !self.listed.contains(name) {
                let file = self.folder.file(name);
                if !is_empty(&file) {
                    let why = "is not listed in the metadata; left by an earlier save?";
                    self.faults.add(file.fault(Detail::ExtraShard, why));
                }
            }
        }
    }
}

fn is_empty(file: &NamedFile) -> bool {
    matches!(file.len(), Ok(0)) || is_empty_safetensors(file)
}
