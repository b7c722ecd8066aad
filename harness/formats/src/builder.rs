//! Turns what a reader finds into a `Checkpoint`, and keeps the promises that one makes.

use std::collections::HashMap;
use std::fs::OpenOptions;
use std::io::{Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::Arc;

use reshardcheck_core::{
    Checkpoint, Checksum, Chunk, Dtype, Error, Limits, LogicalTensor, Refusal, Region,
};
use reshardcheck_support::Scratch;
use reshardcheck_support::text::quoted;

use crate::bounds::{check_agreement, check_region, check_tensor};
use crate::error::{OpenError, some_of};
use crate::excess::{check_fragments, too_many_bytes};
use crate::folder::NamedFile;
use crate::opened::{Flaw, FlawKind, Opened, Unreadable};
use crate::stored::StoredTensor;

const DECODED_FILE: &str = "decoded-arrays";

pub(crate) struct Builder {
    pub(crate) limits: Limits,
    pub(crate) caveats: Vec<String>,
    /// The result so far. [`Self::finish`] adds its caveats and its format.
    pub(crate) opened: Opened,
    files: Vec<NamedFile>,
    tensors_by_name: HashMap<String, usize>,
    files_without_crcs: Vec<usize>,
    decoded_file: Option<usize>,
    /// The number of bytes that strides of zero have added to the tensors beyond what is stored.
    repeated_bytes: u64,
}

impl Builder {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            caveats: Vec::new(),
            opened: Opened::default(),
            files: Vec::new(),
            tensors_by_name: HashMap::new(),
            files_without_crcs: Vec::new(),
            decoded_file: None,
            repeated_bytes: 0,
        }
    }

    pub(crate) fn add_file(&mut self, file: &NamedFile) -> usize {
        self.files.push(file.clone());
        self.files.len() - 1
    }

    pub(crate) fn file(&self, file: usize) -> &NamedFile {
        &self.files[file]
    }

    /// Records the CRCs of a zip in this file. `None` means that the zip was saved without CRCs.
    pub(crate) fn add_checksums(&mut self, file: usize, checksums: Option<Vec<Checksum>>) {
        match checksums {
            Some(checksums) => {
                let placed = checksums.into_iter().map(|sum| Checksum { file, ..sum });
                self.opened.checkpoint.checksums.extend(placed);
            }
            None if self.files_without_crcs.last() == Some(&file) => {}
            None => self.files_without_crcs.push(file),
        }
    }

    /// Records an entry that is not read as a tensor, with its value if that can be compared.
    pub(crate) fn add_plain(&mut self, name: String, value: Option<String>) {
        if let Some(value) = value {
            self.opened.values.entry(name.clone()).or_insert(value);
        }
        self.opened.skipped.push(name);
    }

    pub(crate) fn add_unreadable(&mut self, name: String, file: usize, why: Refusal) {
        let refusal = self.blame(file, &name, why);
        self.opened.unreadable.push(Unreadable { name, refusal });
    }

    pub(crate) fn add_flaw(&mut self, kind: FlawKind, files: &[&str], message: String) {
        let files = files.iter().map(|&name| name.to_owned()).collect();
        self.opened.flaws.push(Flaw {
            kind,
            files,
            message,
        });
    }

    /// Says in which file and tensor a fault lies.
    pub(crate) fn blame(&self, file: usize, name: &str, fault: Refusal) -> Refusal {
        self.files[file].blame(fault.within(quoted(name)).of_tensor(name))
    }

    /// Refuses early if `more` chunks would pass the limit.
    pub(crate) fn make_room(&self, more: usize) -> Result<(), Refusal> {
        let chunks = self.opened.checkpoint.chunks.len();
        check_fragments(chunks.saturating_add(more), self.limits)
    }

    /// Adds a tensor unless it is known, and returns its index. A tensor that has elements and gets
    /// no region has a gap.
    pub(crate) fn declare(
        &mut self,
        name: &str,
        dtype: Dtype,
        shape: &[u64],
        file: usize,
    ) -> Result<usize, Refusal> {
        let tensors = &mut self.opened.checkpoint.tensors;
        let index = match self.tensors_by_name.get(name) {
            Some(&index) => check_agreement(&tensors[index], dtype, shape).map(|()| index),
            None => check_tensor(name, dtype, shape).map(|()| {
                self.tensors_by_name.insert(name.to_owned(), tensors.len());
                tensors.push(LogicalTensor::new(name, dtype, shape));
                tensors.len() - 1
            }),
        };
        index.map_err(|fault| self.blame(file, name, fault))
    }

    pub(crate) fn add_whole(
        &mut self,
        name: &str,
        file: usize,
        stored: &StoredTensor,
    ) -> Result<(), Refusal> {
        self.add_region(
            name,
            &stored.shape,
            &vec![0; stored.shape.len()],
            file,
            stored,
        )
    }

    /// Puts `stored` at `offset` in the tensor of this name and shape. Equal regions are replicas.
    pub(crate) fn add_region(
        &mut self,
        name: &str,
        shape: &[u64],
        offset: &[u64],
        file: usize,
        stored: &StoredTensor,
    ) -> Result<(), Refusal> {
        let tensor = self.declare(name, stored.dtype, shape, file)?;
        let added = self.add_chunk(tensor, offset, file, stored);
        added.map_err(|fault| self.blame(file, name, fault))
    }

    fn add_chunk(
        &mut self,
        tensor: usize,
        offset: &[u64],
        file: usize,
        stored: &StoredTensor,
    ) -> Result<(), Refusal> {
        check_region(
            &self.opened.checkpoint.tensors[tensor].shape,
            offset,
            &stored.shape,
        )?;
        if stored.elements() == 0 {
            return Ok(());
        }
        self.make_room(1)?;
        // The stride of an axis of one element is arbitrary, and may be huge.
        let axes = stored.shape.iter().zip(&stored.strides);
        let strides = axes.map(|(&size, &stride)| if size == 1 { 0 } else { stride });
        let chunk = Chunk {
            tensor,
            file,
            region: Region::new(offset, &stored.shape),
            start: stored.start,
            strides: strides.collect(),
            lazy: stored.lazy,
            replica_group: None,
        };
        // A few stored bytes can be expanded to a tensor that would take years to read.
        let repeats = stored.elements().saturating_sub(chunk.span());
        let bytes = repeats.saturating_mul(stored.dtype.width() as u64);
        self.repeated_bytes = self.repeated_bytes.saturating_add(bytes);
        let limit = self.limits.manifest_bytes;
        if self.repeated_bytes > limit {
            let why = format!("its strides repeat stored values past {limit} bytes");
            return Err(too_many_bytes(why));
        }
        self.opened.checkpoint.chunks.push(chunk);
        Ok(())
    }

    /// Returns a path for a file that a reader decodes, which lasts as long as the checkpoint.
    pub(crate) fn scratch_path(&mut self, name: &str) -> Result<PathBuf, Error> {
        scratch_path(&mut self.opened.checkpoint, name)
    }

    /// Adds a tensor whose bytes no file has as they are. `layout` is relative to `bytes`.
    pub(crate) fn add_decoded(
        &mut self,
        name: &str,
        layout: StoredTensor,
        bytes: &[u8],
    ) -> Result<(), Error> {
        let path = self.scratch_path(DECODED_FILE)?;
        let failed = Error::io("write", &path);
        let opening = OpenOptions::new().create(true).append(true).open(&path);
        let mut decoded = opening.map_err(failed)?;
        let start = decoded.seek(SeekFrom::End(0)).map_err(failed)?;
        decoded.write_all(bytes).map_err(failed)?;
        let file = match self.decoded_file {
            Some(file) => file,
            None => self.add_file(&NamedFile::at(&path)),
        };
        self.decoded_file = Some(file);
        Ok(self.add_whole(name, file, &StoredTensor { start, ..layout })?)
    }

    /// Returns the part that was read, which may have no tensors.
    pub(crate) fn finish(mut self, format: &'static str) -> Result<Opened, OpenError> {
        let unchecked = self
            .files_without_crcs
            .iter()
            .map(|&file| &self.files[file].name);
        let unchecked: Vec<&String> = unchecked.collect();
        if !unchecked.is_empty() {
            let names = some_of(&unchecked);
            let caveat = format!("No CRCs are stored in {names}, so altered bytes would not show.");
            self.caveats.push(caveat);
        }
        let mut opened = self.opened;
        opened.format = format;
        opened.caveats = self.caveats;
        opened.skipped.sort();
        opened.skipped.dedup();
        opened.unreadable.sort_by(|a, b| a.name.cmp(&b.name));
        opened.unreadable.dedup_by(|a, b| a.name == b.name);
        opened.checkpoint.files = self.files.into_iter().map(|file| file.path).collect();
        mark_replicas(&mut opened.checkpoint.chunks);
        Ok(opened)
    }
}

/// Gives chunks of one tensor and one region a group of their own.
pub(crate) fn mark_replicas(chunks: &mut [Chunk]) {
    let key = |index: &usize| (chunks[*index].tensor, &chunks[*index].region);
    let mut order: Vec<usize> = (0..chunks.len()).collect();
    order.sort_unstable_by_key(key);
    let equals = order.chunk_by(|a, b| key(a) == key(b));
    let groups: Vec<&[usize]> = equals.filter(|group| group.len() > 1).collect();
    for (group, number) in groups.into_iter().zip(0..) {
        for &index in group {
            chunks[index].replica_group = Some(number);
        }
    }
}

/// Returns a path for a temporary file that lasts as long as the checkpoint.
pub(crate) fn scratch_path(checkpoint: &mut Checkpoint, name: &str) -> Result<PathBuf, Error> {
    let scratch = match &mut checkpoint.scratch {
        Some(scratch) => scratch,
        none => none.insert(Arc::new(Scratch::private(None)?)),
    };
    Ok(scratch.path().join(name))
}
