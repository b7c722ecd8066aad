//! The map that DeepSpeed's AutoTP saves, which says where each rank's piece of a parameter lies.

use std::collections::HashMap;

use reshardcheck_core::{Detail, Dims, Refusal, View, element_count, row_major_strides};

use super::model_state::lacks;
use crate::pickle::Pickled;
use crate::stored::StoredTensor;
use crate::torch::sizes_of;

/// One rank's part of one parameter.
pub(super) struct RankShard {
    pub(super) whole_shape: Dims,
    pub(super) pieces: Vec<ShardPiece>,
}

/// A box of the whole parameter, and the stored elements that fill it.
pub(super) struct ShardPiece {
    pub(super) offset: Vec<u64>,
    pub(super) stored: StoredTensor,
}

/// The entries of the map, by the names of their parameters.
pub(super) struct AffineMaps<'p>(HashMap<String, Pickled<'p>>);

impl<'p> AffineMaps<'p> {
    /// Gives `None` if the saved state has no map.
    pub(super) fn of(root: Pickled<'p>) -> Option<Self> {
        let entries = root.get_path(&["universal_checkpoint_info", "affine_map", "params"])?;
        // Each key is a regular expression that matches exactly one name.
        let name_of = |pattern: Pickled| {
            let escaped = pattern.text()?.strip_prefix('^')?.strip_suffix('$')?;
            Some(escaped.replace('\\', ""))
        };
        let named = entries
            .entries()?
            .filter_map(|(key, map)| Some((name_of(key)?, map)));
        Some(Self(named.collect()))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Places the tensor that this rank stores for a parameter of the map.
    pub(super) fn place(
        &self,
        name: &str,
        rank: u64,
        stored: &StoredTensor,
    ) -> Result<RankShard, Refusal> {
        let invalid = || lacks("affine_map");
        let map = self.0.get(name).ok_or_else(invalid)?;
        let whole_shape = sizes_of(map.get("logical_shape"), "logical_shape")?;
        let mut ranks = map
            .get("ranks")
            .and_then(Pickled::entries)
            .ok_or_else(invalid)?;
        let (_, own) = ranks
            .find(|(key, _)| key.count() == Some(rank))
            .ok_or_else(invalid)?;
        let shape = sizes_of(own.get("shard_shape"), "shard_shape")?;
        if stored.shape[..] != shape[..] {
            let why = format!(
                "it has shape {:?}, but affine_map says {shape:?}",
                stored.shape
            );
            return Err(Detail::PayloadShapeMismatch.because(why));
        }
        element_count(&whole_shape).ok_or_else(invalid)?;
        let mut pieces = Vec::new();
        for piece in own
            .get("pieces")
            .and_then(Pickled::items)
            .ok_or_else(invalid)?
        {
            pieces.extend(read_piece(piece, &whole_shape, stored)?);
        }
        Ok(RankShard {
            whole_shape,
            pieces,
        })
    }
}

/// Reads a piece, whose two sides are given as the arguments of `torch.as_strided`. An empty piece
/// is `None`.
fn read_piece(
    piece: Pickled,
    whole_shape: &[u64],
    shard: &StoredTensor,
) -> Result<Option<ShardPiece>, Refusal> {
    let shape = sizes_of(piece.get("shape"), "piece's shape")?;
    if shape.contains(&0) {
        return Ok(None);
    }
    let side = |key| -> Result<(u64, Dims), Refusal> {
        let side = piece.get(key).ok_or_else(|| lacks("affine_map"))?;
        let first = side.item(0).and_then(Pickled::count);
        let strides = sizes_of(side.item(1), "piece's strides")?;
        Ok((first.ok_or_else(|| lacks("affine_map"))?, strides))
    };
    let (first_in_whole, whole_strides) = side("source")?;
    let (first_in_shard, shard_strides) = side("dest")?;
    let is_scaled = piece
        .get("scale")
        .is_some_and(|scale| scale.number() != Some(1.0));
    let is_box =
        whole_strides[..] == row_major_strides(whole_shape)[..] && !whole_strides.contains(&0);
    let plain = row_major_strides(&shard.shape);
    let is_contiguous =
        (0..plain.len()).all(|it| shard.shape[it] == 1 || shard.strides[it] == plain[it]);
    if is_scaled || !is_box || !is_contiguous {
        let why =
            "AutoTP pieces that are scaled, or that are no box of the whole, are not supported";
        return Err(Detail::FormatUnsupported.because(why));
    }
    let view = View {
        offset: first_in_shard,
        payload_shape: vec![shard.elements()],
        strides: shard_strides.to_vec(),
    };
    if shard_strides.len() != shape.len() || !view.fits(&shape) {
        return Err(Detail::ViewOutOfBounds.because("affine_map puts a piece outside its shard"));
    }
    let mut rest = first_in_whole;
    let mut offset = Vec::new();
    for stride in whole_strides {
        offset.push(rest / stride);
        rest %= stride;
    }
    let stored = StoredTensor {
        start: shard.start + first_in_shard * shard.dtype.width() as u64,
        shape: shape.into_vec(),
        strides: shard_strides,
        ..*shard
    };
    Ok(Some(ShardPiece { offset, stored }))
}
