//! Writes a target's files under temporary names, and moves them into place once every check has
//! passed.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use reshardcheck_case::Target;
use reshardcheck_core::tensor_file::Header;
use reshardcheck_core::{Chunk, Detail, Dtype, Error, LogicalTensor, Piece, Refusal};
use reshardcheck_support::files::{
    TEMPORARY_PREFIX, create_zeroed, folder_of, prepare_replacement, require_space, resolve,
};
use reshardcheck_support::text::quoted;
use reshardcheck_support::{Scratch, SystemError};

use crate::address::{PayloadStart, chunk_of, packed_strides};
use crate::assembly::GroupedCheckpoint;
use crate::geometry::{ActiveRegions, distance, overlap};
use crate::spans::FileRegion;
use crate::storage::FilePool;
use crate::sweep::{Progress, WindowConsumer, WindowSink};
use crate::verify::{SweepPurpose, Verifier};

/// Gives tensors another dtype on their way into the output.
pub trait Rounding: Sync {
    /// Returns the dtype that the tensor is written in.
    fn dtype_of(&self, name: &str, stored: Dtype) -> Dtype;

    /// Converts some elements of a tensor for which [`Rounding::dtype_of`] returns another dtype.
    fn round(&self, tensor: &LogicalTensor, elements: &[u8]) -> Result<Vec<u8>, Refusal>;
}

/// Returns the output folder's real path, or an error if writing `names` there would touch the
/// source.
pub(crate) fn resolve_outside(
    output: &Path,
    names: &BTreeSet<String>,
    source: &Path,
    source_files: &[PathBuf],
) -> Result<PathBuf, SystemError> {
    let resolved = resolve(output);
    if resolved.exists() && !resolved.is_dir() {
        let path = output.to_owned();
        return Err(SystemError::OutputNotFolder { path });
    }
    let is_written = |path: PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        folder_of(&path) == resolved && names.contains(&*name)
    };
    // A link and the file that it points to both belong to the source.
    let is_overwritten = |file: &PathBuf| {
        let link = resolve(folder_of(file)).join(file.file_name().unwrap_or_default());
        is_written(link) || is_written(resolve(file))
    };
    let is_among_shards =
        source_files.len() > 1 && resolved.starts_with(resolve(folder_of(&source_files[0])));
    if resolved.starts_with(resolve(source))
        || is_among_shards
        || resolved.exists() && source_files.iter().any(is_overwritten)
    {
        return Err(SystemError::OutputInSource {
            output: output.to_owned(),
            input: source.to_owned(),
        });
    }
    Ok(resolved)
}

struct OutputFile<'a> {
    name: &'a str,
    len: u64,
    /// The bytes at the start of the file that are known before the sweep.
    start: Vec<u8>,
    /// The file's pieces, each with the byte at which its payload starts.
    pieces: Vec<(&'a Piece, u64)>,
}

/// Copies the source into the target's files. Nothing appears in `folder` unless the source is
/// sound.
pub(crate) fn write(
    verifier: &Verifier,
    target: &Target,
    companions: &BTreeMap<String, Vec<u8>>,
    rounding: Option<&dyn Rounding>,
    folder: &Path,
    progress: Progress,
) -> Result<(), Error> {
    let mut target = Cow::Borrowed(target);
    if let Some(rounding) = rounding {
        for piece in &mut target.to_mut().fragments {
            piece.dtype = rounding.dtype_of(&piece.logical_tensor_id, piece.dtype);
        }
    }
    let mut files = plan(&target)?;
    files.extend(companions.iter().map(|(name, bytes)| OutputFile {
        name,
        len: bytes.len() as u64,
        start: bytes.clone(),
        pieces: Vec::new(),
    }));
    let is_new = fs::symlink_metadata(folder).is_err();
    let parent = if is_new { folder_of(folder) } else { folder };
    fs::create_dir_all(parent).map_err(Error::io("make the folder", parent))?;
    let sizes = files.iter().map(|file| file.len);
    require_space(parent, sizes.fold(0, u64::saturating_add))?;
    let scratch = Scratch::new_in(parent, TEMPORARY_PREFIX)?;

    // These files stay behind after `kill -9`, so their names must not look like those of shards.
    let partial: Vec<PathBuf> = (0..files.len())
        .map(|file| scratch.path().join(format!("{file}.partial")))
        .collect();
    for (file, path) in files.iter().zip(&partial) {
        // Padding must be zero, so it needs no writing.
        create_zeroed(path, file.len)
            .and_then(|mut new| new.write_all(&file.start))
            .map_err(Error::io("write in", parent))?;
    }
    let writer = TargetWriter::new(&verifier.grouped, &files, &partial, rounding);
    verifier.check_content(SweepPurpose::Windows(&writer), progress)?;
    drop(writer);

    for (file, path) in files.iter().zip(&partial) {
        let old = folder.join(file.name);
        if old.is_dir() {
            return Err(Error::io("write", &old)(io::ErrorKind::IsADirectory.into()));
        }
        prepare_replacement(path, &old).map_err(Error::io("write", &old))?;
    }
    scratch.publish(|staging| {
        let destination = if is_new { staging } else { folder };
        for (file, path) in files.iter().zip(&partial) {
            let finished = destination.join(file.name);
            // A companion, such as a chat template, may lie in a subfolder.
            fs::create_dir_all(folder_of(&finished)).map_err(Error::io("write", &finished))?;
            fs::rename(path, &finished).map_err(Error::io("write", &finished))?;
        }
        if is_new {
            fs::rename(staging, folder).map_err(Error::io("write", folder))?;
        }
        Ok(())
    })
}

fn plan(target: &Target) -> Result<Vec<OutputFile<'_>>, Error> {
    let mut files = Vec::new();
    for (name, payloads) in target.by_payload() {
        let tensors = payloads
            .iter()
            .map(|(&key, pieces)| (key, pieces[0].dtype, pieces[0].payload_shape()));
        let Some((header, header_bytes)) = Header::plan_for_torch(tensors) else {
            let why = format!("the target's file {} is too large", quoted(name));
            return Err(Detail::IntegerOverflow.because(why).into());
        };
        let pieces = payloads.into_values().flatten();
        files.push(OutputFile {
            name,
            len: header.file_len,
            start: header_bytes,
            pieces: pieces
                .map(|piece| (piece, header.entries[&piece.payload_key].start))
                .collect(),
        });
    }
    Ok(files)
}

struct TargetWriter<'a> {
    grouped: &'a GroupedCheckpoint<'a>,
    files: FilePool<'a>,
    /// The target's chunks for each tensor.
    chunks: Vec<Vec<Chunk>>,
    rounding: Option<&'a dyn Rounding>,
}

impl<'a> TargetWriter<'a> {
    fn new(
        grouped: &'a GroupedCheckpoint,
        files: &[OutputFile],
        paths: &'a [PathBuf],
        rounding: Option<&'a dyn Rounding>,
    ) -> Self {
        let mut chunks = vec![Vec::new(); grouped.assemblies.len()];
        for (file, planned) in files.iter().enumerate() {
            for &(piece, byte) in &planned.pieces {
                let tensor = grouped.position(&piece.logical_tensor_id);
                let tensor = tensor.expect("the target was checked against the source");
                chunks[tensor].push(chunk_of(piece, tensor, PayloadStart { file, byte }));
            }
        }
        Self {
            grouped,
            files: FilePool::for_writing(paths),
            rounding,
            chunks,
        }
    }
}

impl WindowSink for TargetWriter<'_> {
    fn consumer(&self, tensor: usize) -> WindowConsumer<'_> {
        let assembly = &self.grouped.assemblies[tensor];
        let stored = assembly.tensor;
        let dtype = self
            .rounding
            .map_or(stored.dtype, |it| it.dtype_of(&stored.name, stored.dtype));
        let rounding = self.rounding.filter(|_| dtype != stored.dtype);
        let width = dtype.width();
        let chunks = self.chunks[tensor]
            .iter()
            .map(|chunk| (&chunk.region, chunk));
        let mut active_regions = ActiveRegions::new(&assembly.tensor.shape, chunks);
        Box::new(move |window, bytes, buffers| {
            let rounded = rounding.map(|it| it.round(stored, bytes)).transpose()?;
            let bytes = rounded.as_deref().unwrap_or(bytes);
            let strides = packed_strides(&window.extent);
            for chunk in active_regions.advance(window) {
                if let Some(shared) = overlap(window, &chunk.region) {
                    let from = &bytes[distance(window, &shared, &strides) as usize * width..];
                    let stored = FileRegion::of(chunk, &shared, width);
                    self.files.write_region(&stored, from, &strides, buffers)?;
                }
            }
            Ok(())
        })
    }

    fn written(&self, tensor: usize) -> &[Chunk] {
        &self.chunks[tensor]
    }
}
