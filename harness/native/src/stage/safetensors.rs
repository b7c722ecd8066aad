//! A job as DCP's sharded safetensors.

use std::collections::BTreeMap;

use reshardcheck_format::Piece;
use reshardcheck_format::tensor_file::METADATA_KEY;
use serde_json::{Map, Value, json};

use super::chunks::{self, Disagreeing};
use super::faults::is_tiling;
use super::source::{Data, FileState, Source};
use super::{Rendered, Stop, unsupported};
use crate::weights::SHARDING_KEY;

/// A box as it is written. Its shape and dtype are the data's: the format has no others to compare with.
struct Written<'a> {
    piece: &'a Piece,
    data: Data,
}

pub(super) fn render(source: &Source) -> Result<Rendered, Stop> {
    let tensors = chunks::choose(source, Disagreeing::KeepAll)?;
    if tensors.contains_key(METADATA_KEY) {
        return Err(unsupported(format!(
            "safetensors cannot hold a tensor named {METADATA_KEY}"
        )));
    }
    let mut rendered = Rendered {
        files: Vec::new(),
        shows_damage: false,
    };
    let mut written: BTreeMap<&str, Vec<Written>> = BTreeMap::new();
    for (position, pieces) in chunks::by_file(&tensors)
        .iter()
        .flat_map(|pieces| layers(pieces))
        .enumerate()
    {
        let state = source.state(pieces[0]);
        let boxes: Vec<Written> = pieces
            .iter()
            .filter_map(|&piece| {
                Some(Written {
                    piece,
                    data: source.boxed(piece)?,
                })
            })
            .collect();
        let Some(bytes) = state.apply(shard_file(&boxes)) else {
            continue;
        };
        rendered.shows_damage |=
            state != FileState::Whole && boxes.iter().any(|it| !it.data.bytes.is_empty());
        rendered.files.push((
            format!("shard-{:05}-model-00001-of-00001.safetensors", position + 1),
            bytes,
        ));
        boxes.into_iter().for_each(|it| {
            written
                .entry(&it.piece.logical_tensor_id)
                .or_default()
                .push(it)
        });
    }
    rendered.shows_damage |= written.values().any(|boxes| contradict(boxes));
    // A reader takes a tensor's shape from how far its boxes reach, which empty ones may not show.
    let loses_shape = |boxes: &Vec<Written>| reach(boxes.iter()) != boxes[0].piece.global_shape;
    if !rendered.shows_damage && written.values().any(loses_shape) {
        return Err(unsupported(
            "the format stores no whole shapes, and these boxes would pass for a smaller tensor",
        ));
    }
    Ok(rendered)
}

/// A file holds a name once, so a rank's second box of a tensor goes to a file of its own.
fn layers<'a>(pieces: &[&'a Piece]) -> Vec<Vec<&'a Piece>> {
    let (mut layers, mut seen): (Vec<Vec<&Piece>>, _) = (Vec::new(), BTreeMap::new());
    for piece in pieces {
        let layer = *seen
            .entry(&piece.logical_tensor_id)
            .and_modify(|count| *count += 1)
            .or_insert(0);
        if layer == layers.len() {
            layers.push(Vec::new());
        }
        layers[layer].push(piece);
    }
    layers
}

fn shard_file(boxes: &[Written]) -> Vec<u8> {
    let mut ordered: Vec<&Written> = boxes.iter().collect();
    // The widest first, as the safetensors library has it, keeps every tensor aligned.
    ordered.sort_by_key(|it| std::cmp::Reverse(it.data.dtype.width()));
    let (mut header, mut placements, mut bytes) = (Map::new(), Map::new(), Vec::new());
    for Written { piece, data } in ordered {
        let (dtype, range) = (
            data.dtype.to_safetensors().to_string(),
            [bytes.len(), bytes.len() + data.bytes.len()],
        );
        let name = &piece.logical_tensor_id;
        header.insert(
            name.clone(),
            json!({"dtype": dtype, "shape": data.shape, "data_offsets": range}),
        );
        placements.insert(name.clone(), json!({"saved_offsets": piece.element_offset}));
        bytes.extend_from_slice(&data.bytes);
    }
    let metadata = json!({"format": "pt", "DCP_VERSION": "1.0", SHARDING_KEY: Value::from(placements).to_string()});
    header.insert(METADATA_KEY.to_owned(), metadata);
    let mut json = Value::from(header).to_string().into_bytes();
    json.resize(json.len().next_multiple_of(8), b' ');
    [&(json.len() as u64).to_le_bytes(), json.as_slice(), &bytes].concat()
}

fn reach<'a>(boxes: impl Iterator<Item = &'a Written<'a>>) -> Vec<u64> {
    let ends = boxes.map(|it| {
        it.piece
            .element_offset
            .iter()
            .zip(&it.data.shape)
            .map(|(at, size)| at + size)
            .collect()
    });
    ends.reduce(|a: Vec<u64>, b| a.into_iter().zip(b).map(|(a, b)| a.max(b)).collect())
        .unwrap_or_default()
}

/// Whether a tensor's boxes make up no tensor of any shape. A converter has no need to look at empty ones.
fn contradict(boxes: &[Written]) -> bool {
    let filled: Vec<&Written> = boxes
        .iter()
        .filter(|it| !it.data.bytes.is_empty())
        .collect();
    let Some(first) = filled.first() else {
        return false;
    };
    let mut copies = BTreeMap::new();
    for Written { piece, data } in &filled {
        let copy = *copies
            .entry((&piece.element_offset, &data.shape))
            .or_insert(data);
        if copy != data
            || data.dtype != first.data.dtype
            || data.shape.len() != piece.element_offset.len()
        {
            return true;
        }
    }
    let shape = reach(filled.iter().copied());
    let whole = Piece::whole("", first.data.dtype, &shape, "");
    let pieces: Vec<Piece> = copies
        .keys()
        .map(|(offset, extent)| whole.clone().with_box(offset, extent))
        .collect();
    !is_tiling(&shape, pieces.iter())
}
