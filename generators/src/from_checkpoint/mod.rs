//! Makes a case from the tensors of a user's own checkpoint.

mod gather;
mod layout_spec;
mod sharding;
mod shrink;

use std::collections::BTreeMap;
use std::path::Path;

use reshardcheck_core::{Checkpoint, Error};
use serde_json::{Map, Value};

pub use layout_spec::{BadLayoutSpec, LayoutSpec};

use crate::recipe::{Recipe, case};
use crate::streamed::FilePlan;
use crate::tensor::{Tensor, tensor};
use sharding::ShardedTensor;

/// The axis on which tensor parallelism cuts a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CutAxis {
    /// The tensor is cut on this axis. A negative number counts from the end.
    At(i64),
    Replicated,
}

/// The user's choices for a case that is made from a checkpoint.
pub struct CaseRequest<'a> {
    pub id: &'a str,
    /// The source layout. If it is `None`, the source is cut as the checkpoint is.
    pub source: Option<&'a LayoutSpec>,
    /// The target layout. If it is `None`, the case is a merge.
    pub target: Option<&'a LayoutSpec>,
    /// Returns the axis that the user gave for a tensor's name. A tensor without one is cut on its
    /// first axis.
    pub axis_of: &'a dyn Fn(&str) -> Option<CutAxis>,
    /// Whether to keep the names, shapes and dtypes but none of the values.
    pub is_synthetic: bool,
    /// Whether to keep only a few tensors of each kind, with small shapes and synthetic values.
    pub is_shrunk: bool,
    /// The checkpoint's `config.json`, if it has one.
    pub config: Option<Map<String, Value>>,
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
    /// The checkpoint that the values come from, or `None` if they are synthetic.
    values: Option<&'a Checkpoint>,
}

impl<'a> CheckpointCase<'a> {
    /// Plans a case from `checkpoint`, which must have passed validation.
    pub fn new(checkpoint: &'a Checkpoint, request: &CaseRequest) -> Result<Self, BadCut> {
        let mut all = sharding::of(checkpoint);
        for sharded in &mut all {
            sharded.tp_axis = tp_axis(sharded, (request.axis_of)(&sharded.tensor.name))?;
        }
        if request.is_shrunk {
            let layouts: Vec<&LayoutSpec> =
                request.source.into_iter().chain(request.target).collect();
            all = shrink::shrunk(all, &layouts, request.source.is_none());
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
        FilePlan::new(self.recipe.outline())?.write_with(folder, &|name, whole, start| {
            for chunk in chunks.get(name).into_iter().flatten() {
                gather::copy_chunk(checkpoint, chunk, whole, start)?;
            }
            Ok(())
        })
    }
}

fn tp_axis(sharded: &ShardedTensor, given: Option<CutAxis>) -> Result<Option<usize>, BadCut> {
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

fn recipe(all: &[ShardedTensor], request: &CaseRequest) -> Recipe {
    let description = format!(
        "Moves a model's {} tensors from {} to {}.",
        all.len(),
        request.source.map_or("its own sharding", LayoutSpec::text),
        request.target.map_or("one file", LayoutSpec::text),
    );
    let recipe = match request.source {
        Some(source) => case(request.id, description, tensors(all), source.layout(all)),
        // The hint is dropped because the one that a job infers names a mesh where there is one,
        // which says more than these boxes.
        None => case(
            request.id,
            description,
            tensors(all),
            sharding::as_boxes(all),
        )
        .with(|draft| draft.case.layout = None),
    };
    let recipe = match request.target {
        Some(target) => recipe.to(target.layout(all)),
        None => recipe,
    };
    match &request.config {
        // Shrunk tensors no longer have the sizes that the config gives.
        Some(config) if !request.is_shrunk => recipe.with_config(without_origin(config.clone())),
        _ => recipe,
    }
}

/// Takes out the path that the model was loaded from, since a case is made to be shared.
fn without_origin(mut config: Map<String, Value>) -> Map<String, Value> {
    config.remove("_name_or_path");
    for value in config.values_mut() {
        if let Value::Object(inner) = value {
            *inner = without_origin(std::mem::take(inner));
        }
    }
    config
}

/// Returns the recipe's tensors. Each member of a tie group is tied to the first.
fn tensors(all: &[ShardedTensor]) -> Vec<Tensor> {
    let mut tie_roots: BTreeMap<&str, &str> = BTreeMap::new();
    let mut tensors = Vec::new();
    for ShardedTensor { tensor: found, .. } in all {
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
