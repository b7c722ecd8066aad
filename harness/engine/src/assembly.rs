//! Groups a checkpoint's chunks by logical tensor and by replica group.

use std::collections::{BTreeMap, HashMap};

use reshardcheck_case::Fragment;
use reshardcheck_core::{Checkpoint, LogicalTensor, Refusal};
use reshardcheck_support::text::quoted;
use smallvec::{SmallVec, smallvec};

/// The indices of chunks that are copies of each other. An unreplicated chunk is a group of one.
pub(crate) type ReplicaGroup = SmallVec<[usize; 2]>;

/// A tensor and the chunks that it is assembled from.
pub(crate) struct TensorAssembly<'a> {
    /// The checkpoint's first tensor of this name, against which any others are checked.
    pub(crate) tensor: &'a LogicalTensor,
    /// The index of `tensor` in the checkpoint.
    pub(crate) index: usize,
    pub(crate) groups: Vec<ReplicaGroup>,
}

impl TensorAssembly<'_> {
    pub(crate) fn width(&self) -> usize {
        self.tensor.dtype.width()
    }

    pub(crate) fn chunks(&self) -> impl Iterator<Item = usize> {
        self.groups.iter().flatten().copied()
    }
}

/// A checkpoint whose chunks are grouped so that it can be checked tensor by tensor.
pub(crate) struct GroupedCheckpoint<'a> {
    pub(crate) checkpoint: &'a Checkpoint,
    /// The fragment record of each chunk. A real checkpoint has no records.
    pub(crate) records: &'a [Fragment],
    /// The tensors with their chunks, sorted by name.
    pub(crate) assemblies: Vec<TensorAssembly<'a>>,
}

impl<'a> GroupedCheckpoint<'a> {
    pub(crate) fn new(checkpoint: &'a Checkpoint, records: &'a [Fragment]) -> Self {
        let mut by_name = BTreeMap::new();
        for (index, tensor) in checkpoint.tensors.iter().enumerate() {
            by_name.entry(&tensor.name).or_insert(index);
        }
        let assemblies = by_name.into_values().map(|index| TensorAssembly {
            tensor: &checkpoint.tensors[index],
            index,
            groups: Vec::new(),
        });
        let mut grouped = Self {
            checkpoint,
            records,
            assemblies: assemblies.collect(),
        };
        grouped.add_chunks();
        grouped
    }

    fn add_chunks(&mut self) {
        let tensors = self.checkpoint.tensors.iter();
        let positions: Vec<usize> = tensors
            .filter_map(|tensor| self.position(&tensor.name))
            .collect();
        let mut replica_groups = HashMap::new();
        for (index, chunk) in self.checkpoint.chunks.iter().enumerate() {
            let position = positions[chunk.tensor];
            let groups = &mut self.assemblies[position].groups;
            let group = match chunk.replica_group {
                Some(id) => *replica_groups
                    .entry((position, id, &chunk.region))
                    .or_insert(groups.len()),
                None => groups.len(),
            };
            match groups.get_mut(group) {
                Some(copies) => copies.push(index),
                None => groups.push(smallvec![index]),
            }
        }
    }

    /// Returns the position of the tensor `name` in `assemblies`.
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        let found = self
            .assemblies
            .binary_search_by_key(&name, |assembly| &assembly.tensor.name);
        found.ok()
    }

    pub(crate) fn tensor(&self, name: &str) -> Option<&'a LogicalTensor> {
        Some(self.assemblies[self.position(name)?].tensor)
    }

    /// Describes a chunk for a message.
    pub(crate) fn named(&self, index: usize) -> String {
        let chunk = &self.checkpoint.chunks[index];
        match self.records.get(index) {
            Some(fragment) => named_fragment(fragment),
            None => format!(
                "the chunk {} in {}",
                chunk.region,
                quoted(&self.checkpoint.file_name(chunk.file))
            ),
        }
    }

    /// Records the files of `chunks` in `fault`.
    pub(crate) fn in_files_of(&self, fault: Refusal, chunks: [usize; 2]) -> Refusal {
        let [first, second] = chunks.map(|index| {
            let file = self.checkpoint.chunks[index].file;
            &self.checkpoint.files[file]
        });
        fault.in_file(first).in_file(second)
    }
}

pub(crate) fn named_fragment(fragment: &Fragment) -> String {
    format!(
        "fragment {} in {}",
        quoted(&fragment.fragment_id),
        quoted(&fragment.piece.payload_file)
    )
}

/// Records the tensor `name` in `fault`, and names it in the message.
pub(crate) fn about_tensor(fault: Refusal, name: &str) -> Refusal {
    fault
        .within(format_args!("tensor {}", quoted(name)))
        .of_tensor(name)
}
