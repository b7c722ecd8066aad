//! Stages a case as DCP's sharded safetensors.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::Path;

use reshardcheck_case::Fragment;
use reshardcheck_core::{Piece, Region};
use reshardcheck_support::SystemError;
use serde_json::{Value, json};

use crate::stage::chunks::{self, Disagreeing};
use crate::stage::copies::is_tiling;
use crate::stage::error::Unfit;
use crate::stage::output::{StagingPlan, require_safetensors_holds, write_file, write_safetensors};
use crate::stage::shards::{FileState, JobShards};
use crate::stage::tensor::JobTensor;
use crate::weights::SHARDING_KEY;

pub(crate) struct ShardedSafetensorsPlan<'a> {
    shards: &'a JobShards,
    files: Vec<SafetensorsShard<'a>>,
}

struct SafetensorsShard<'a> {
    state: FileState,
    chunks: Vec<WrittenChunk<'a>>,
}

/// A chunk in a staged file. Its shape and dtype are those that were found: the format has no others to compare
/// with.
struct WrittenChunk<'a> {
    piece: &'a Piece,
    tensor: JobTensor<'a>,
}

impl<'a> ShardedSafetensorsPlan<'a> {
    pub(in crate::stage) fn new(
        fragments: &'a [Fragment],
        shards: &'a JobShards,
    ) -> Result<Self, Unfit> {
        for fragment in fragments {
            require_safetensors_holds(&fragment.piece)?;
        }
        let tensors = chunks::choose(fragments, shards, Disagreeing::KeepAll)?;
        // A reader takes a tensor's shape from how far its chunks reach, which empty ones may not show.
        for (&name, pieces) in &tensors {
            let shape = &pieces[0].global_shape;
            if shape.contains(&0) && reach(pieces.iter().map(|it| it.region())) != *shape {
                return Err(Unfit::ShapeHidden(name.to_owned()));
            }
        }
        let written = |piece| {
            shards
                .region(piece)
                .map(|tensor| WrittenChunk { piece, tensor })
        };
        let mut files = Vec::new();
        for pieces in chunks::by_file(&tensors).into_iter().flat_map(layers) {
            files.push(SafetensorsShard {
                state: shards.state(pieces[0]),
                chunks: pieces.into_iter().filter_map(written).collect(),
            });
        }
        Ok(Self { shards, files })
    }

    /// Whether chunks with elements make up no tensor of any shape.
    fn contradict(&self, chunks: &[&WrittenChunk]) -> bool {
        let is_odd = |it: &&WrittenChunk| {
            it.tensor.dtype != chunks[0].tensor.dtype
                || it.tensor.shape.len() != it.piece.element_offset.len()
                || self.shards.is_disputed(it.piece)
        };
        let regions = chunks
            .iter()
            .map(|it| Region::new(&it.piece.element_offset, &it.tensor.shape));
        chunks.iter().any(is_odd) || !is_tiling(&reach(regions.clone()), regions)
    }
}

impl StagingPlan for ShardedSafetensorsPlan<'_> {
    fn shows_damage(&self) -> bool {
        let mut tensors: HashMap<&str, Vec<&WrittenChunk>> = HashMap::new();
        for file in self
            .files
            .iter()
            .filter(|it| it.state != FileState::Missing)
        {
            // A converter has no need to look at an empty chunk.
            for chunk in file.chunks.iter().filter(|it| it.tensor.elements() > 0) {
                if file.state != FileState::Whole {
                    return true;
                }
                let name = &chunk.piece.logical_tensor_id;
                tensors.entry(name).or_default().push(chunk);
            }
        }
        tensors.values().any(|chunks| self.contradict(chunks))
    }

    fn write(&self, folder: &Path) -> Result<(), SystemError> {
        for (file, number) in self.files.iter().zip(1..) {
            let name = format!("shard-{number:05}-model-00001-of-00001.safetensors");
            write_file(&folder.join(name), file.state, |out| file.write_to(out))?;
        }
        Ok(())
    }
}

impl SafetensorsShard<'_> {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut tensors = BTreeMap::new();
        let mut offsets = serde_json::Map::new();
        for WrittenChunk { piece, tensor } in &self.chunks {
            let name = &piece.logical_tensor_id;
            tensors.insert(name.as_str(), tensor.clone());
            offsets.insert(name.clone(), json!({"saved_offsets": piece.element_offset}));
        }
        let metadata = BTreeMap::from([
            ("DCP_VERSION".to_owned(), "1.0".to_owned()),
            (SHARDING_KEY.to_owned(), Value::from(offsets).to_string()),
        ]);
        write_safetensors(&tensors, metadata, out)
    }
}

/// Spreads a rank's pieces over files. A file holds a name once, so a rank's second chunk of a tensor goes to a
/// file of its own.
fn layers(pieces: Vec<&Piece>) -> Vec<Vec<&Piece>> {
    let mut layers: Vec<Vec<&Piece>> = Vec::new();
    let mut seen = HashMap::new();
    for piece in pieces {
        let layer: &mut usize = seen.entry(&piece.logical_tensor_id).or_default();
        if *layer == layers.len() {
            layers.push(Vec::new());
        }
        layers[*layer].push(piece);
        *layer += 1;
    }
    layers
}

/// Returns the smallest shape that holds the regions.
fn reach(regions: impl Iterator<Item = Region>) -> Vec<u64> {
    let mut shape = Vec::new();
    for region in regions {
        shape.resize(region.axes(), 0);
        for (axis, size) in shape.iter_mut().enumerate() {
            *size = region.end(axis).max(*size);
        }
    }
    shape
}
