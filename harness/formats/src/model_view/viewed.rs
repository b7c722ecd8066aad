//! The result of seeing a checkpoint as a model, by either kind of description.

use std::collections::HashMap;

use reshardcheck_core::{Checkpoint, Chunk, LogicalTensor};
use reshardcheck_models::Convention;

use super::findings::{Misshapen, Unaccounted};
use super::followers::StandInPlace;
use super::quantised::QuantisedWeight;

#[derive(Clone, Debug)]
pub struct ModelView {
    /// A stored tied head is one more copy of the embedding in it.
    pub checkpoint: Checkpoint,
    pub convention: Convention,
    /// One stored name from which a prefix or a wrapper was removed, if any was.
    pub wrapped: Option<String>,
    /// The prefix that was taken off every name, such as `module.`.
    pub prefix: String,
    /// The tensors that the model's loader passes over. They stay in the checkpoint, and are no fault.
    pub extras: Vec<String>,
    /// The tensors that are no part of the model. They stay in the checkpoint, under their own names.
    pub unaccounted: Vec<Unaccounted>,
    /// The weights of a wrong shape. They are in the checkpoint under the model's names, in the shapes that they are stored in.
    pub misshapen: Vec<Misshapen>,
    /// The weights that the config implies and no tensor holds. Prediction layers may be absent as a whole.
    pub missing: Vec<String>,
    /// Training state, and buffers that are no weights.
    pub left_out: Vec<String>,
    /// The weights that the checkpoint holds as codes and scales.
    pub quantised: Vec<QuantisedWeight>,
    /// Where the tensors without data went. The stand-ins for quantised weights are among them.
    pub(super) stand_in_places: Vec<StandInPlace>,
}

impl ModelView {
    /// Starts the view of a checkpoint, with its files and none of its tensors.
    pub(super) fn without_tensors(
        stored: &Checkpoint,
        convention: Convention,
        prefix: &str,
    ) -> Self {
        let checkpoint = Checkpoint {
            files: stored.files.clone(),
            checksums: stored.checksums.clone(),
            scratch: stored.scratch.clone(),
            ..Checkpoint::default()
        };
        Self {
            checkpoint,
            convention,
            wrapped: None,
            prefix: prefix.to_owned(),
            extras: Vec::new(),
            unaccounted: Vec::new(),
            misshapen: Vec::new(),
            missing: Vec::new(),
            left_out: Vec::new(),
            quantised: Vec::new(),
            stand_in_places: Vec::new(),
        }
    }

    /// Adds a stored tensor as it stands, under `name`.
    pub(super) fn pass_through(&mut self, name: &str, tensor: &LogicalTensor, chunks: &[&Chunk]) {
        let checkpoint = &mut self.checkpoint;
        let index = checkpoint.tensors.len();
        checkpoint
            .tensors
            .push(LogicalTensor::new(name, tensor.dtype, &tensor.shape));
        if chunks.is_empty() {
            self.stand_in_places.push(StandInPlace {
                name: tensor.name.clone(),
                tensor: index,
                block: None,
            });
        }
        let renumbered = |&chunk: &&Chunk| Chunk {
            tensor: index,
            ..chunk.clone()
        };
        checkpoint.chunks.extend(chunks.iter().map(renumbered));
    }
}

/// A tensor that is no weight may still be stored under a weight's name.
pub(super) fn keep_names_apart(tensors: &mut [LogicalTensor], weights: &[Option<usize>]) {
    let taken: HashMap<String, usize> = (weights.iter().flatten())
        .map(|&index| (tensors[index].name.clone(), index))
        .collect();
    for (index, tensor) in tensors.iter_mut().enumerate() {
        if taken.get(&tensor.name).is_some_and(|&owner| owner != index) {
            tensor.name.push_str(" (as stored)");
        }
    }
}
