//! Writes the `.metadata` of a staged DCP.

use std::ops::Range;

use reshardcheck_core::Piece;

use crate::pickle::Literal;
use crate::torch::size_literal;

const MODULE: &str = "torch.distributed.checkpoint.metadata";
/// A real save draws a random UUID. A fixed one keeps the staged bytes the same in every run.
const SAVE_ID: &str = "6f1d2c3a-5b4e-4a70-9c81-2d3e4f5a6b7c";
/// A real save records the path that it was given. A fixed one keeps the staged bytes the same in every folder.
const CHECKPOINT_ID: &str = "checkpoint";

pub(super) struct MetadataWriter<'a> {
    nest: Option<&'a str>,
    entries: Vec<(Literal, Literal)>,
    /// Each entry's keys in the state dict before it was flattened.
    paths: Vec<(Literal, Literal)>,
    places: Vec<(Literal, Literal)>,
}

impl<'a> MetadataWriter<'a> {
    pub(super) fn new(nest: Option<&'a str>) -> Self {
        Self {
            nest,
            entries: Vec::new(),
            paths: Vec::new(),
            places: Vec::new(),
        }
    }

    /// Lists a tensor with all its chunks.
    pub(super) fn add_tensor(&mut self, pieces: &[&Piece]) {
        let chunks = pieces.iter().map(|piece| chunk(piece)).collect();
        let fields = [
            ("properties", properties(pieces[0])),
            ("size", size_literal(&pieces[0].global_shape)),
            ("chunks", Literal::List(chunks)),
        ];
        let entry = Literal::object(MODULE, "TensorStorageMetadata", fields);
        self.add_entry(&pieces[0].logical_tensor_id, entry);
    }

    pub(super) fn place_chunk(&mut self, piece: &Piece, file: &str, bytes: Range<u64>) {
        let offset = size_literal(&piece.element_offset);
        self.place(&piece.logical_tensor_id, offset, file, bytes);
    }

    pub(super) fn add_object(&mut self, name: &str, file: &str, bytes: Range<u64>) {
        self.add_entry(name, Literal::object(MODULE, "BytesStorageMetadata", []));
        self.place(name, Literal::None, file, bytes);
    }

    /// Returns the pickle.
    pub(super) fn finish(self, is_flattened: bool) -> Vec<u8> {
        let storage_meta = [
            ("checkpoint_id", Literal::text(CHECKPOINT_ID)),
            ("save_id", Literal::text(SAVE_ID)),
            ("load_id", Literal::None),
            ("modules", Literal::List(Vec::new())),
        ];
        let paths = if is_flattened {
            Literal::Dict(self.paths)
        } else {
            Literal::None
        };
        let fields = [
            ("state_dict_metadata", Literal::Dict(self.entries)),
            ("planner_data", paths),
            ("storage_data", Literal::Dict(self.places)),
            (
                "storage_meta",
                Literal::object(MODULE, "StorageMeta", storage_meta),
            ),
            ("version", Literal::text("1.0.0")),
        ];
        Literal::object(MODULE, "Metadata", fields).to_pickle()
    }

    fn flat_name(&self, name: &str) -> Literal {
        match self.nest {
            Some(key) => Literal::Text(format!("{key}.{name}")),
            None => Literal::text(name),
        }
    }

    fn add_entry(&mut self, name: &str, entry: Literal) {
        // A key with dots stands for as many levels, as in `app.model`.
        let outer = self.nest.into_iter().flat_map(|key| key.split('.'));
        let path = outer.chain([name]).map(Literal::text).collect();
        self.paths
            .push((self.flat_name(name), Literal::Tuple(path)));
        self.entries.push((self.flat_name(name), entry));
    }

    fn place(&mut self, name: &str, offset: Literal, file: &str, bytes: Range<u64>) {
        let index = [
            ("fqn", self.flat_name(name)),
            ("index", Literal::None),
            ("offset", offset),
        ];
        let place = [
            ("relative_path", Literal::text(file)),
            ("offset", Literal::Int(bytes.start)),
            ("length", Literal::Int(bytes.end - bytes.start)),
        ];
        self.places.push((
            Literal::object(MODULE, "MetadataIndex", index),
            Literal::object(
                "torch.distributed.checkpoint.filesystem",
                "_StorageInfo",
                place,
            ),
        ));
    }
}

fn chunk(piece: &Piece) -> Literal {
    let fields = [
        ("offsets", size_literal(&piece.element_offset)),
        ("sizes", size_literal(&piece.element_extent)),
    ];
    Literal::object(MODULE, "ChunkStorageMetadata", fields)
}

/// Returns a tensor's `TensorProperties` with the fields that every release reads: dtype, layout,
/// `requires_grad`, memory format and pinning.
fn properties(piece: &Piece) -> Literal {
    let state = Literal::Tuple(vec![
        Literal::Global("torch", piece.dtype.name()),
        Literal::strided_layout(),
        Literal::Bool(false),
        Literal::Call(MODULE, "_MEM_FORMAT_ENCODING", vec![Literal::Int(0)]),
        Literal::Bool(false),
    ]);
    Literal::Object(MODULE, "TensorProperties", Box::new(state))
}
