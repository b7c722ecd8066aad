//! PyTorch Distributed Checkpoint: a `.metadata` pickle, and `.distcp` files with one zip for each chunk.

mod metadata;

use std::collections::BTreeMap;

use reshardcheck_format::tensor_file::Header;
use reshardcheck_format::{Detail, Error, Limits, Refusal};
use reshardcheck_support::text::quoted;

pub(crate) use self::metadata::Metadata;
use self::metadata::{Chunk, Declared, Record};
use crate::Opened;
use crate::builder::{Builder, Tensor};
use crate::folder::{Folder, Shard, number, read_each, some_of};
use crate::pickle::Pickle;
use crate::stored::Stored;
use crate::torch::{self, Archive};
use crate::window::Window;

pub(crate) const METADATA_FILE: &str = ".metadata";
pub(crate) const DATA_SUFFIX: &str = ".distcp";
/// Records read for each opening of a file: few enough that one big file keeps all cores busy.
const BATCH: usize = 256;

/// A `.distcp` file and its records, as indices, in the order that they are stored.
struct DataFile {
    shard: Shard,
    records: Vec<usize>,
}

/// What a record turned out to hold. Entries that are not tensors need not be zips.
type Contents = (Option<Stored>, Option<Archive>);

pub(crate) fn read(folder: &Folder, limits: Limits) -> Result<Opened, Error> {
    let manifest = folder.shard(METADATA_FILE);
    let metadata = read_metadata(folder, &manifest, limits)?;
    let files = data_files(folder, &metadata).map_err(|fault| fault.within(&manifest))?;
    let mut builder = Builder::new(limits);
    let caveats = read_each(&files, |file| check_extent(file, &metadata.records))?;
    builder.caveats.extend(caveats.into_iter().flatten());
    refuse_stale(folder, &files)?;

    let mut batches = Vec::new();
    for file in &files {
        let rank = file
            .shard
            .name
            .strip_prefix("__")
            .and_then(|rest| number(rest.split('_').next()?));
        let index = builder.add_file(&file.shard, rank.unwrap_or(0));
        batches.extend(file.records.chunks(BATCH).map(|records| (index, records)));
    }
    let contents = read_each(&batches, |&(file, records)| {
        read_records(
            &files[file].shard,
            records.iter().map(|&record| &metadata.records[record]),
            limits,
        )
    })?;
    let mut stored = vec![None; metadata.records.len()];
    for (&(file, records), contents) in batches.iter().zip(contents) {
        for (&record, (tensor, archive)) in records.iter().zip(contents) {
            if let Some(archive) = archive {
                builder.add_checksums(file, &archive);
            }
            stored[record] = tensor.map(|tensor| (file, tensor));
        }
    }

    let manifest_file = builder.add_file(&manifest, 0);
    for declared in &metadata.tensors {
        let tensor = Tensor {
            name: &declared.name,
            shape: &declared.shape,
        };
        if declared.chunks.is_empty() {
            builder.add_nothing(tensor, declared.dtype, manifest_file)?;
        }
        for chunk in &declared.chunks {
            let (file, stored) = stored[chunk.record]
                .take()
                .expect("each chunk has a record of its own");
            check_chunk(declared, chunk, &stored).map_err(|fault| {
                fault
                    .within(metadata.records[chunk.record].holds())
                    .within(&files[file].shard)
            })?;
            builder.add_box(tensor, &chunk.offset, file, &stored)?;
        }
    }
    builder.skipped = metadata.non_tensors;
    builder.finish("PyTorch DCP")
}

fn read_metadata(folder: &Folder, manifest: &Shard, limits: Limits) -> Result<Metadata, Error> {
    if !folder.has(METADATA_FILE) {
        let refusal = match folder
            .names()
            .find(|name| name.starts_with("__") && name.ends_with(METADATA_FILE))
        {
            Some(name) => Detail::FormatUnsupported.because(format!(
                "{}: metadata for each rank, as use_collectives=False writes it, is not supported",
                quoted(name)
            )),
            None => Detail::MissingShard.because(format!(
                "{manifest} is missing: the save did not finish, or a copy left out hidden files"
            )),
        };
        return Err(refusal.into());
    }
    let bytes = manifest.contents(limits.manifest_bytes)?;
    let metadata = Pickle::parse(&bytes, limits)
        .and_then(|pickle| Metadata::from_pickle(pickle.root(), limits));
    Ok(metadata.map_err(|fault| fault.within(manifest))?)
}

fn data_files(folder: &Folder, metadata: &Metadata) -> Result<Vec<DataFile>, Refusal> {
    let mut by_name: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (index, record) in metadata.records.iter().enumerate() {
        by_name.entry(&record.file).or_default().push(index);
    }
    let files = by_name.into_iter().map(|(name, mut records)| {
        records
            .sort_by_key(|&record| (metadata.records[record].start, metadata.records[record].len));
        Ok(DataFile {
            shard: folder.named_shard(name)?,
            records,
        })
    });
    files.collect()
}

/// Checks that the records fill the file. Returns a caveat if it holds whole zips that are not listed.
fn check_extent(file: &DataFile, records: &[Record]) -> Result<Option<String>, Error> {
    let shard = &file.shard;
    let (handle, len) = shard.open()?;
    let mut window = Window::of_file(&handle, &shard.path, 0, len);
    if len > 8 && window.read(4, 5)? == b"\0\0\0\0{" && Header::read(&shard.path).is_ok() {
        let why = format!("{shard}: DCP with serialization_format=SAFETENSORS is not supported");
        return Err(Detail::FormatUnsupported.because(why).into());
    }
    let ranges = file
        .records
        .iter()
        .map(|&record| (records[record].start, records[record].len));
    let needed = ranges
        .clone()
        .map(|(start, len)| start + len)
        .max()
        .unwrap_or(0);
    if needed > len {
        let why = format!("{shard} has {len} bytes, but {METADATA_FILE} needs {needed}");
        return Err(Detail::TruncatedShard.because(why).into());
    }
    let (mut end, mut unlisted) = (0, 0);
    for (start, record_len) in ranges.chain([(len, 0)]) {
        if start < end {
            let why = format!("{shard}: {METADATA_FILE} puts two entries at byte {start}");
            return Err(Detail::ManifestMalformed.because(why).into());
        }
        // Tools drop entries by editing the metadata alone, which leaves their zips behind.
        if start > end && window.read(end, (start - end).min(4))? != torch::LOCAL_HEADER {
            let why = format!(
                "{shard}: bytes {end}..{start} belong to nothing that {METADATA_FILE} lists"
            );
            return Err(Detail::ShardMalformed.because(why).into());
        }
        unlisted += start - end;
        end = start + record_len;
    }
    Ok((unlisted > 0)
        .then(|| format!("{shard} has {unlisted} bytes of entries that {METADATA_FILE} omits.")))
}

/// A rank with nothing to write leaves an empty file that the metadata does not name.
fn refuse_stale(folder: &Folder, files: &[DataFile]) -> Result<(), Refusal> {
    let is_listed = |name: &str| {
        files
            .binary_search_by(|file| file.shard.name.as_str().cmp(name))
            .is_ok()
    };
    let stale: Vec<&str> = (folder.names())
        .filter(|name| name.ends_with(DATA_SUFFIX) && !is_listed(name))
        .filter(|name| !matches!(folder.shard(name).len(), Ok(0)))
        .collect();
    if stale.is_empty() {
        return Ok(());
    }
    let why = format!(
        "{METADATA_FILE} does not list {}; left by an earlier save?",
        some_of(&stale)
    );
    Err(Detail::ExtraShard.because(why))
}

fn read_records<'a>(
    shard: &Shard,
    records: impl Iterator<Item = &'a Record>,
    limits: Limits,
) -> Result<Vec<Contents>, Error> {
    let (file, _) = shard.open()?;
    let read = |record: &Record| {
        let mut window = Window::of_file(&file, &shard.path, record.start, record.len);
        read_record(&mut window, record, limits)
            .map_err(|error| error.within(record.holds()).within(shard))
    };
    records.map(read).collect()
}

fn read_record(window: &mut Window, record: &Record, limits: Limits) -> Result<Contents, Error> {
    if record.is_chunk {
        let (stored, archive) = torch::load(window, limits, |root, archive| {
            let no_tensor =
                || Detail::ShardMalformed.because(format!("it is a {}", root.describe()));
            torch::tensor_of(root, archive)?.ok_or_else(no_tensor)
        })?;
        return Ok((Some(stored), Some(archive)));
    }
    let archive = torch::looks_like_zip(window)?.then(|| Archive::read(window, limits));
    Ok((None, archive.transpose()?))
}

fn check_chunk(declared: &Declared, chunk: &Chunk, stored: &Stored) -> Result<(), Refusal> {
    if stored.shape != chunk.extent {
        let why = format!(
            "it has shape {:?}, but {METADATA_FILE} says {:?}",
            stored.shape, chunk.extent
        );
        return Err(Detail::PayloadShapeMismatch.because(why));
    }
    if stored.dtype != declared.dtype {
        let why = format!(
            "it is {}, but {METADATA_FILE} says {}",
            stored.dtype, declared.dtype
        );
        return Err(Detail::PayloadDtypeMismatch.because(why));
    }
    Ok(())
}
