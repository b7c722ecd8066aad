//! Stages a case as PyTorch DCP.

mod metadata;
mod safetensors;

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;

use reshardcheck_case::Fragment;
use reshardcheck_core::{Piece, element_count};
use reshardcheck_support::SystemError;

use self::metadata::MetadataWriter;

pub(super) use self::safetensors::ShardedSafetensorsPlan;
use super::chunks::{self, ChunkChoice, Disagreeing};
use super::copies::is_tiling;
use super::error::Unfit;
use super::output::{CountedFile, StagingPlan, write_bytes, write_file};
use super::shards::{FileState, JobShards};
use crate::dcp::{DATA_SUFFIX, METADATA_FILE};
use crate::pickle::Literal;
use crate::torch::Saver;

pub(super) struct DcpPlan<'a> {
    shards: &'a JobShards,
    tensors: ChunkChoice<'a>,
    files: Vec<DistcpPlan<'a>>,
    /// The top-level key of the state dict that the tensors are under.
    pub(super) nest: Option<&'a str>,
    /// Whether the planner flattened the state dict and so recorded each entry's path. Megatron's does not.
    pub(super) is_flattened: bool,
    /// Entries that are no tensors, by name.
    pub(super) objects: Vec<(String, Literal)>,
}

struct DistcpPlan<'a> {
    name: String,
    state: FileState,
    pieces: Vec<&'a Piece>,
}

impl<'a> DcpPlan<'a> {
    pub(super) fn new(fragments: &'a [Fragment], shards: &'a JobShards) -> Result<Self, Unfit> {
        let tensors = chunks::choose(fragments, shards, Disagreeing::KeepOne)?;
        let mut files = Vec::new();
        let mut files_of_rank = HashMap::new();
        let mut stored = HashSet::new();
        for (position, mut pieces) in chunks::by_file(&tensors).into_iter().enumerate() {
            let rank = pieces[0].rank().unwrap_or(position as u64);
            let number: &mut u64 = files_of_rank.entry(rank).or_default();
            let state = shards.state(pieces[0]);
            // Of two chunks at one offset, both are listed but only one can be found.
            pieces.retain(|it| stored.insert((&it.logical_tensor_id, &it.element_offset)));
            files.push(DistcpPlan {
                name: format!("__{rank}_{number}{DATA_SUFFIX}"),
                state,
                pieces,
            });
            *number += 1;
        }
        Ok(Self {
            shards,
            tensors,
            files,
            nest: None,
            is_flattened: true,
            objects: Vec::new(),
        })
    }

    fn write_data(
        &self,
        file: &DistcpPlan,
        objects: &[(String, Literal)],
        metadata: &mut MetadataWriter,
        out: &mut CountedFile,
    ) -> io::Result<()> {
        for (name, object) in objects {
            let start = out.len;
            Saver::default().finish(object, out)?;
            metadata.add_object(name, &file.name, start..out.len);
        }
        for piece in &file.pieces {
            let mut saver = Saver::default();
            if let Some(chunk) = save_chunk(piece, self.shards, &mut saver) {
                let start = out.len;
                saver.finish(&chunk, out)?;
                metadata.place_chunk(piece, &file.name, start..out.len);
            }
        }
        Ok(())
    }
}

impl StagingPlan for DcpPlan<'_> {
    fn shows_damage(&self) -> bool {
        let mut stored = self.files.iter().flat_map(|file| &file.pieces);
        let is_covered = |pieces: &Vec<&Piece>| {
            is_tiling(&pieces[0].global_shape, pieces.iter().map(|it| it.region()))
        };
        // A converter has no need to read an empty chunk.
        stored.any(|piece| !piece.is_empty() && self.shards.fault(piece).is_some())
            || !self.tensors.values().all(is_covered)
    }

    fn write(&self, folder: &Path) -> Result<(), SystemError> {
        let mut metadata = MetadataWriter::new(self.nest);
        for pieces in self.tensors.values() {
            metadata.add_tensor(pieces);
        }
        for (position, file) in self.files.iter().enumerate() {
            let objects = if position == 0 { &*self.objects } else { &[] };
            write_file(&folder.join(&file.name), file.state, |out| {
                self.write_data(file, objects, &mut metadata, out)
            })?;
        }
        let pickle = metadata.finish(self.is_flattened);
        write_bytes(&folder.join(METADATA_FILE), pickle)
    }
}

/// Saves a piece as a DCP chunk. Returns `None` if the payload's key is missing.
fn save_chunk<'a>(
    piece: &'a Piece,
    shards: &'a JobShards,
    saver: &mut Saver<'a>,
) -> Option<Literal> {
    // DCP keeps the strides of a tensor that fills its storage, such as a transposed one.
    let fills_payload =
        piece.padding.is_zero() && element_count(piece.payload_shape()) == Some(piece.elements());
    match &piece.view {
        Some(view) if fills_payload && view.offset == 0 && shards.fault(piece).is_none() => {
            let payload = shards.payload(piece)?;
            let write = move |out: &mut dyn io::Write| payload.write_to(out);
            Some(saver.tensor(piece.dtype, &piece.element_extent, &view.strides, write))
        }
        _ => Some(shards.region(piece)?.save(saver)),
    }
}
