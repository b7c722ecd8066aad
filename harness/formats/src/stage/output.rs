//! Writes the files of a staged checkpoint, and damages each as the job's file was damaged.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use reshardcheck_core::Piece;
use reshardcheck_core::tensor_file::{Header, METADATA_KEY};
use reshardcheck_support::SystemError;
use serde_json::Value;

use super::error::Unfit;
use super::shards::FileState;
use super::tensor::JobTensor;

/// A case laid out in a format, and ready to be written.
pub(super) trait StagingPlan {
    /// Whether a converter that does everything right would have to refuse it.
    fn shows_damage(&self) -> bool;

    fn write(&self, folder: &Path) -> Result<(), SystemError>;
}

/// A file being written, which knows how long it is so far.
pub(super) struct CountedFile {
    writer: BufWriter<File>,
    pub(super) len: u64,
}

impl Write for CountedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.writer.write(bytes)?;
        self.len += written as u64;
        Ok(written)
    }

    /// Does nothing. Each of the many zips in a DCP file asks for a flush, but only the end of the file needs
    /// one.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn write_file(
    path: &Path,
    state: FileState,
    fill: impl FnOnce(&mut CountedFile) -> io::Result<()>,
) -> Result<(), SystemError> {
    let failed = SystemError::io("write", path);
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder).map_err(failed)?;
    }
    let mut file = CountedFile {
        writer: BufWriter::with_capacity(1 << 16, File::create(path).map_err(failed)?),
        len: 0,
    };
    fill(&mut file).map_err(failed)?;
    let CountedFile { writer, len } = file;
    let file = writer.into_inner().map_err(|it| failed(it.into_error()))?;
    let damaged = match state {
        FileState::Whole => Ok(()),
        FileState::Missing => fs::remove_file(path),
        FileState::Cut(lost) => file.set_len(len.saturating_sub(lost)),
        FileState::Stump(left) => file.set_len(left.min(len / 2)),
    };
    damaged.map_err(failed)
}

pub(super) fn write_bytes(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), SystemError> {
    write_file(path, FileState::Whole, |out| out.write_all(bytes.as_ref()))
}

pub(super) fn write_json(path: &Path, value: &Value) -> Result<(), SystemError> {
    write_bytes(path, format!("{value:#}\n"))
}

pub(super) fn require_safetensors_holds(piece: &Piece) -> Result<(), Unfit> {
    let name = &piece.logical_tensor_id;
    if name == METADATA_KEY || piece.dtype.header_shape(&piece.element_extent).is_none() {
        return Err(Unfit::NotForSafetensors(name.clone()));
    }
    Ok(())
}

/// Writes a safetensors file. It adds `{"format": "pt"}` to the metadata, without which transformers 4 crashes.
pub(super) fn write_safetensors(
    tensors: &BTreeMap<&str, JobTensor>,
    mut metadata: BTreeMap<String, String>,
    out: &mut dyn Write,
) -> io::Result<()> {
    metadata.insert("format".to_owned(), "pt".to_owned());
    let described = tensors
        .iter()
        .map(|(&name, it)| (name, it.dtype, &*it.shape));
    let (header, bytes) =
        Header::plan_with(described, metadata).ok_or(io::ErrorKind::FileTooLarge)?;
    out.write_all(&bytes)?;
    let mut entries = Vec::from_iter(&header.entries);
    entries.sort_by_key(|(_, entry)| entry.start);
    for (name, _) in entries {
        tensors[name.as_str()].write_to(out)?;
    }
    Ok(())
}
