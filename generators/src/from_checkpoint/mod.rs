//! A case made from the tensors of a user's own checkpoint.

mod gather;
mod sharding;
mod shrink;
mod spelling;

use std::collections::BTreeMap;
use std::path::Path;

use reshardcheck_core::{Checkpoint, Error};

pub use spelling::{BadSpelling, Spelling};

use crate::recipe::{Recipe, case};
use crate::streamed::Blueprint;
use crate::tensor::{Tensor, tensor};
use sharding::Sharded;

/// What tensor parallelism does to a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CutAxis {
    /// Negative counts from the end.
    At(i64),
    Replicated,
}

/// What the user asked for.
pub struct CaseRequest<'a> {
    pub id: &'a str,
    /// Without one, the source is cut as the checkpoint is.
    pub source: Option<&'a Spelling>,
    /// Without one, the case is a merge.
    pub target: Option<&'a Spelling>,
    /// The axis for a tensor's name, if the user gave one. Otherwise it is the first.
    pub axis_of: &'a dyn Fn(&str) -> Option<CutAxis>,
    /// Keep names, shapes and dtypes, but none of the values.
    pub is_synthetic: bool,
    /// Keep a few of each kind of tensor, in small shapes. The values are then synthetic.
    pub is_shrunk: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("tensor {name:?} has shape {shape:?}, so it cannot be cut on axis {axis}")]
pub struct BadCut {
    name: String,
    shape: Vec<u64>,
    axis: i64,
}

pub struct CheckpointCase<'a> {
    recipe: Recipe,
    tensors: usize,
    /// Where the values come from, unless they are synthetic.
    values: Option<&'a Checkpoint>,
}

impl<'a> CheckpointCase<'a> {
    /// The checkpoint must have passed validation.
    pub fn new(checkpoint: &'a Checkpoint, request: &CaseRequest) -> Result<Self, BadCut> {
        let mut all = sharding::of(checkpoint);
        for sharded in &mut all {
            sharded.tp_axis = tp_axis(sharded, (request.axis_of)(&sharded.tensor.name))?;
        }
        if request.is_shrunk {
            let spellings: Vec<&Spelling> =
                request.source.into_iter().chain(request.target).collect();
            all = shrink::shrunk(all, &spellings, request.source.is_none());
        }
        Ok(Self {
            recipe: recipe(&all, request),
            tensors: all.len(),
            values: (!request.is_synthetic && !request.is_shrunk).then_some(checkpoint),
        })
    }

    pub fn tensors(&self) -> usize {
        self.tensors
    }

    /// Writes the case into an empty folder.
    pub fn write(&self, folder: &Path) -> Result<(), Error> {
        let Some(checkpoint) = self.values else {
            return self.recipe.write_streamed(folder);
        };
        let chunks = gather::distinct_chunks(checkpoint);
        Blueprint::new(self.recipe.outline())?.write_supplied(folder, &|name, whole, start| {
            for chunk in chunks.get(name).into_iter().flatten() {
                gather::copy_chunk(checkpoint, chunk, whole, start)?;
            }
            Ok(())
        })
    }
}

fn tp_axis(sharded: &Sharded, given: Option<CutAxis>) -> Result<Option<usize>, BadCut> {
    let axes = sharded.tensor.shape.len() as i64;
    match given {
        None => Ok((axes > 0).then_some(0)),
        Some(CutAxis::Replicated) => Ok(None),
        Some(CutAxis::At(axis)) if (-axes..axes).contains(&axis) => {
            Ok(Some(axis.rem_euclid(axes) as usize))
        }
        Some(CutAxis::At(axis)) => Err(BadCut {
            name: sharded.tensor.name.clone(),
            shape: sharded.tensor.shape.clone(),
            axis,
        }),
    }
}

fn recipe(all: &[Sharded], request: &CaseRequest) -> Recipe {
    let description = format!(
        "Moves a model's {} tensors from {} to {}.",
        all.len(),
        request.source.map_or("its own sharding", Spelling::text),
        request.target.map_or("one file", Spelling::text),
    );
    let recipe = match request.source {
        Some(source) => case(request.id, description, tensors(all), source.layout(all)),
        // The hint that a job works out names a mesh where there is one, which says more than these boxes.
        None => case(
            request.id,
            description,
            tensors(all),
            sharding::as_boxes(all),
        )
        .with(|draft| draft.case.layout = None),
    };
    match request.target {
        Some(target) => recipe.to(target.layout(all)),
        None => recipe,
    }
}

/// Each member of a tie group is tied to the first.
fn tensors(all: &[Sharded]) -> Vec<Tensor> {
    let mut tie_roots: BTreeMap<&str, &str> = BTreeMap::new();
    let mut tensors = Vec::new();
    for Sharded { tensor: found, .. } in all {
        let mut made = tensor(&found.name, found.shape.clone()).of(found.dtype);
        made.role = found.role;
        if let Some(group) = &found.tie_group {
            let root = *tie_roots.entry(group).or_insert(&found.name);
            if root != found.name {
                made = made.tied_to(root);
            }
        }
        tensors.push(made);
    }
    tensors
}
