//! Sees through the top-level key of `--nest`, in the output of a converter that has kept it.

use std::collections::HashSet;

use reshardcheck_case::Case;
use reshardcheck_compare::Conversion;
use reshardcheck_core::Checkpoint;

pub(crate) struct Nesting {
    /// What readers put before the name of a tensor that lies under the key.
    prefix: String,
    conversion: Conversion,
}

impl Nesting {
    pub(crate) fn new(key: &str, conversion: &Conversion) -> Self {
        Self {
            prefix: format!("{key}."),
            conversion: conversion.clone(),
        }
    }

    /// Removes the key from the tensors' names, if every one has it and the names then fit the case better.
    pub(super) fn remove_from(&self, checkpoint: &mut Checkpoint, case: &Case) {
        // A safetensors file cannot nest. There the key is part of each name, and no loader would find the tensors.
        if checkpoint
            .files
            .iter()
            .any(|file| file.extension().is_some_and(|end| end == "safetensors"))
        {
            return;
        }
        let saved = case.oracles.iter().map(|oracle| &oracle.logical_tensor_id);
        // A model may have other names in memory than in its files, and a merger keeps those that it was given.
        let staged = case.fragments.iter().filter(|_| case.model.is_some());
        let expected: HashSet<String> = saved
            .chain(staged.map(|fragment| &fragment.piece.payload_key))
            .map(|name| self.conversion.name_of(name))
            .collect();
        let names = checkpoint.tensors.iter().map(|tensor| &*tensor.name);
        let Some(inner) = names
            .clone()
            .map(|name| name.strip_prefix(&self.prefix))
            .collect::<Option<Vec<_>>>()
        else {
            return;
        };
        let fitting_as_written = names.filter(|&name| expected.contains(name)).count();
        let fitting_inside = inner
            .into_iter()
            .filter(|&name| expected.contains(name))
            .count();
        if fitting_inside > fitting_as_written {
            for tensor in &mut checkpoint.tensors {
                tensor.name.drain(..self.prefix.len());
            }
        }
    }
}
