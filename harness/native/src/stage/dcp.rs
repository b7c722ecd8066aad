//! A job as PyTorch DCP.

use std::collections::{BTreeMap, HashSet};
use std::io;

use reshardcheck_format::{Piece, element_count, row_major_strides};

use super::chunks::{self, Disagreeing};
use super::faults::is_tiling;
use super::source::Source;
use super::{Rendered, Stop};
use crate::dcp::{DATA_SUFFIX, METADATA_FILE};
use crate::pickle::Literal;
use crate::torch::{Saver, size_literal};

const METADATA_MODULE: &str = "torch.distributed.checkpoint.metadata";

pub(super) fn render(source: &Source) -> Result<Rendered, Stop> {
    let tensors = chunks::choose(source, Disagreeing::KeepOne)?;
    let mut rendered = Rendered {
        files: Vec::new(),
        shows_damage: false,
    };
    let (mut storage, mut stored, mut files_of_rank) =
        (Vec::new(), HashSet::new(), BTreeMap::new());
    for (position, pieces) in chunks::by_file(&tensors).into_iter().enumerate() {
        let rank = pieces[0].rank().unwrap_or(position as u64);
        let number = files_of_rank
            .entry(rank)
            .and_modify(|count| *count += 1)
            .or_insert(0);
        let (name, mut bytes) = (format!("__{rank}_{number}{DATA_SUFFIX}"), Vec::new());
        for &piece in &pieces {
            // Of two chunks at one offset, both are listed but only one can be found.
            if !stored.insert((&piece.logical_tensor_id, &piece.element_offset)) {
                continue;
            }
            // A converter has no need to read an empty chunk.
            rendered.shows_damage |= !piece.is_empty() && source.fault(piece).is_some();
            if let Some(zip) = chunk_zip(source, piece)? {
                storage.push(storage_entry(piece, &name, bytes.len(), zip.len()));
                bytes.extend(zip);
            }
        }
        rendered.files.extend(
            source
                .state(pieces[0])
                .apply(bytes)
                .map(|bytes| (name, bytes)),
        );
    }
    for pieces in tensors.values() {
        let boxes = chunks::distinct_boxes(pieces.iter().copied());
        rendered.shows_damage |= !is_tiling(&pieces[0].global_shape, boxes.into_iter());
    }
    rendered.files.push((
        METADATA_FILE.to_owned(),
        metadata(&tensors, storage).to_pickle(),
    ));
    Ok(rendered)
}

fn chunk_zip(source: &Source, piece: &Piece) -> io::Result<Option<Vec<u8>>> {
    // DCP keeps the strides of a tensor that fills its storage, such as a transposed one.
    let fills_payload =
        piece.padding.is_zero() && element_count(piece.payload_shape()) == Some(piece.elements());
    let view = piece
        .view
        .as_ref()
        .filter(|view| fills_payload && view.offset == 0 && source.fault(piece).is_none());
    let Some(data) = (if view.is_some() {
        source.payload(piece)
    } else {
        source.boxed(piece)
    }) else {
        return Ok(None);
    };
    let (shape, strides) = match view {
        Some(view) => (&piece.element_extent, view.strides.clone()),
        None => (&data.shape, row_major_strides(&data.shape)),
    };
    let mut saver = Saver::default();
    let tensor = saver.tensor(data.dtype, shape, &strides, data.bytes);
    saver.finish(&tensor).map(Some)
}

fn object<'a>(
    class: &'static str,
    fields: impl IntoIterator<Item = (&'a str, Literal)>,
) -> Literal {
    Literal::Object(METADATA_MODULE, class, Box::new(Literal::record(fields)))
}

fn storage_entry(piece: &Piece, file: &str, start: usize, len: usize) -> (Literal, Literal) {
    let index = [
        ("fqn", Literal::text(&piece.logical_tensor_id)),
        ("index", Literal::None),
        ("offset", size_literal(&piece.element_offset)),
    ];
    let place = Literal::record([
        ("relative_path", Literal::text(file)),
        ("offset", Literal::Int(start as u64)),
        ("length", Literal::Int(len as u64)),
    ]);
    let place = Literal::Object(
        "torch.distributed.checkpoint.filesystem",
        "_StorageInfo",
        Box::new(place),
    );
    (object("MetadataIndex", index), place)
}

fn tensor_entry(pieces: &[&Piece]) -> Literal {
    // Dtype, layout, requires_grad, memory format and pinning: the state that every release reads.
    let properties = Literal::Tuple(vec![
        Literal::Global("torch", pieces[0].dtype.name()),
        Literal::Call(
            "torch.serialization",
            "_get_layout",
            vec![Literal::text("torch.strided")],
        ),
        Literal::Bool(false),
        Literal::Call(
            METADATA_MODULE,
            "_MEM_FORMAT_ENCODING",
            vec![Literal::Int(0)],
        ),
        Literal::Bool(false),
    ]);
    let chunk = |piece: &&Piece| {
        let fields = [
            ("offsets", size_literal(&piece.element_offset)),
            ("sizes", size_literal(&piece.element_extent)),
        ];
        object("ChunkStorageMetadata", fields)
    };
    object(
        "TensorStorageMetadata",
        [
            (
                "properties",
                Literal::Object(METADATA_MODULE, "TensorProperties", Box::new(properties)),
            ),
            ("size", size_literal(&pieces[0].global_shape)),
            ("chunks", Literal::List(pieces.iter().map(chunk).collect())),
        ],
    )
}

fn metadata(tensors: &BTreeMap<&str, Vec<&Piece>>, storage: Vec<(Literal, Literal)>) -> Literal {
    let paths = tensors
        .keys()
        .map(|&name| (name, Literal::Tuple(vec![Literal::text(name)])));
    object(
        "Metadata",
        [
            (
                "state_dict_metadata",
                Literal::record(
                    tensors
                        .iter()
                        .map(|(&name, pieces)| (name, tensor_entry(pieces))),
                ),
            ),
            ("planner_data", Literal::record(paths)),
            ("storage_data", Literal::Dict(storage)),
            ("storage_meta", Literal::None),
            ("version", Literal::text("1.0.0")),
        ],
    )
}
