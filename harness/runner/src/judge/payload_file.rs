//! Opens a safetensors file of a case or of an output, with each payload as a tensor.

use std::io;
use std::path::{Path, PathBuf};

use reshardcheck_compare::{CheckpointReader, dense_strides};
use reshardcheck_core::tensor_file::Header;
use reshardcheck_core::{Checkpoint, Chunk, Error, LogicalTensor, PendingOperations, Region};

use crate::TestCase;
use crate::case::FileContent;

pub(super) struct PayloadFile<'a> {
    pub(super) header: Header,
    /// The file as a checkpoint. Its tensors are sorted by name, and those of unknown dtypes are left out.
    checkpoint: Checkpoint,
    memory: Option<&'a [u8]>,
}

impl<'a> PayloadFile<'a> {
    pub(super) fn on_disk(path: &Path) -> Result<Self, Error> {
        Ok(Self::new(Header::read(path)?, path.to_owned(), None))
    }

    pub(super) fn of_case(case: &'a TestCase, name: &str) -> Result<Self, Error> {
        match case.file(name) {
            Some(FileContent::Memory(bytes)) => {
                Ok(Self::new(Header::parse(bytes)?, name.into(), Some(bytes)))
            }
            Some(FileContent::Disk(path)) => Self::on_disk(&path),
            None => Err(Error::io("read", Path::new(name))(
                io::ErrorKind::NotFound.into(),
            )),
        }
    }

    fn new(header: Header, path: PathBuf, memory: Option<&'a [u8]>) -> Self {
        let mut checkpoint = Checkpoint {
            files: vec![path],
            ..Checkpoint::default()
        };
        for (key, entry) in &header.entries {
            let Some(dtype) = entry.dtype() else {
                continue;
            };
            checkpoint.chunks.push(Chunk {
                tensor: checkpoint.tensors.len(),
                file: 0,
                region: Region::whole(&entry.shape),
                start: entry.start,
                strides: dense_strides(&entry.shape),
                lazy: PendingOperations::default(),
                replica_group: None,
            });
            checkpoint
                .tensors
                .push(LogicalTensor::new(key, dtype, &entry.shape));
        }
        Self {
            header,
            checkpoint,
            memory,
        }
    }

    pub(super) fn path(&self) -> &Path {
        &self.checkpoint.files[0]
    }

    /// A payload's index among the reader's tensors.
    pub(super) fn position(&self, key: &str) -> Option<usize> {
        let tensors = &self.checkpoint.tensors;
        tensors
            .binary_search_by(|tensor| tensor.name.as_str().cmp(key))
            .ok()
    }

    pub(super) fn reader(&self) -> CheckpointReader<'_> {
        CheckpointReader::with_content(&self.checkpoint, self.memory)
    }
}
