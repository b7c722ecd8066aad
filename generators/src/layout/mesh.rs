//! A mesh of ranks, with placements for each tensor.

use std::collections::BTreeMap;

use reshardcheck_core::{Piece, unravel};
use serde::Serialize;

use super::held::HeldAxis;
use super::pieces::{Side, aliases_of, on_rank};
use super::placement::Placement;
use super::rule::Rule;
use super::runs::{Seams, pieces_of};
use super::storage::{Join, store_alone};
use crate::tensor::Tensor;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Mesh {
    pub(super) axes: Vec<MeshAxis>,
    tensors: BTreeMap<String, Rule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    joins: Vec<Join>,
    #[serde(skip)]
    default: Rule,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct MeshAxis {
    pub(super) name: String,
    pub(super) size: u64,
}

/// `default` is for every tensor that gets no rule of its own; one that lacks the axis is replicated.
pub(crate) fn mesh<'a>(
    axes: impl IntoIterator<Item = (&'a str, u64)>,
    default: impl Into<Rule>,
) -> Mesh {
    let axes = axes
        .into_iter()
        .map(|(name, size)| MeshAxis {
            name: name.to_owned(),
            size,
        })
        .collect();
    Mesh {
        axes,
        tensors: BTreeMap::new(),
        joins: Vec::new(),
        default: default.into(),
    }
}

/// A mesh of one axis.
pub(crate) fn line(size: u64, default: impl Into<Rule>) -> Mesh {
    mesh([("tp", size)], default)
}

/// Everything whole on one rank.
pub(crate) fn single() -> Mesh {
    line(1, Placement::Replicate)
}

impl Mesh {
    pub(crate) fn place(mut self, tensor: impl Into<String>, rule: impl Into<Rule>) -> Self {
        self.tensors.insert(tensor.into(), rule.into());
        self
    }

    /// Concatenates on `dim`, or stacks on a new first axis.
    pub(crate) fn join<S: Into<String>>(
        mut self,
        key: &str,
        tensors: impl IntoIterator<Item = S>,
        dim: Option<usize>,
    ) -> Self {
        self.joins.push(Join {
            key: key.to_owned(),
            tensors: tensors.into_iter().map(Into::into).collect(),
            dim,
        });
        self
    }

    /// With the default rule replaced by what it means for each tensor.
    pub(super) fn spelled_out(&self, tensors: &[Tensor]) -> Self {
        let mut mesh = self.clone();
        for tensor in tensors {
            let rule = mesh
                .tensors
                .entry(tensor.name.clone())
                .or_insert_with(|| self.default.clone());
            for placement in rule
                .placements
                .iter_mut()
                .filter(|placement| placement.dim() >= Some(tensor.shape.len()))
            {
                *placement = Placement::Replicate;
            }
        }
        mesh
    }

    pub(super) fn world_size(&self) -> u64 {
        self.axes.iter().map(|axis| axis.size).product()
    }

    pub(super) fn is_evident(&self) -> bool {
        self.tensors.values().all(|rule| {
            matches!(
                rule.placements[..],
                [Placement::Replicate | Placement::Only { .. } | Placement::Shard { .. }]
            )
        })
    }

    pub(super) fn cut(&self, tensors: &[Tensor], side: Side) -> Vec<Piece> {
        let mut stored: Vec<&Tensor> = tensors.iter().collect();
        stored.retain(|tensor| self.tensors[&tensor.name].alias_of.is_none());
        let mut shares: Vec<Vec<TensorShare>> = Vec::new();
        let mut seams = vec![Seams::default(); stored.len()];
        for rank in 0..self.world_size() {
            let coordinates = self.coordinates(rank);
            let mut of_rank = Vec::new();
            for (number, &tensor) in stored.iter().enumerate() {
                if let Some(held) = self.held(tensor, &coordinates) {
                    if side == Side::Source {
                        seams[number].add(&held);
                    }
                    of_rank.push(TensorShare {
                        number,
                        tensor,
                        held,
                    });
                }
            }
            shares.push(of_rank);
        }
        let mut pieces = Vec::new();
        for (rank, of_rank) in (0..).zip(&shares) {
            pieces.extend(self.cut_rank(rank, of_rank, &seams));
        }
        for (alias, rule) in &self.tensors {
            if let Some(original) = &rule.alias_of {
                pieces.extend(aliases_of(&pieces, original, alias));
            }
        }
        pieces
    }

    fn coordinates(&self, rank: u64) -> Vec<u64> {
        let sizes: Vec<u64> = self.axes.iter().map(|axis| axis.size).collect();
        unravel(rank, &sizes)
    }

    fn cut_rank(&self, rank: u64, shares: &[TensorShare], seams: &[Seams]) -> Vec<Piece> {
        let by_name = shares
            .iter()
            .map(|share| (share.tensor.name.as_str(), &share.held[..]))
            .collect();
        let mut joined: BTreeMap<_, _> = self
            .joins
            .iter()
            .flat_map(|join| join.store(&by_name))
            .collect();
        let mut pieces = Vec::new();
        for TensorShare {
            number,
            tensor,
            held,
        } in shares
        {
            let rule = &self.tensors[&tensor.name];
            let mut whole = on_rank(tensor, rank);
            let axis_names = self.axes.iter().map(|axis| axis.name.clone());
            whole
                .topology_coordinates
                .extend(axis_names.zip(self.coordinates(rank)));
            let stored = match joined.remove(tensor.name.as_str()) {
                Some(stored) => vec![stored],
                None => store_alone(rule, &tensor.name, held),
            };
            for stored in &stored {
                pieces.extend(pieces_of(
                    &whole,
                    stored,
                    &seams[*number],
                    rule.padding_semantic(),
                ));
            }
        }
        pieces
    }

    /// What the rank at `coordinates` holds of each axis, if it has the tensor at all.
    fn held(&self, tensor: &Tensor, coordinates: &[u64]) -> Option<Vec<HeldAxis>> {
        let rule = &self.tensors[&tensor.name];
        let mut held: Vec<HeldAxis> = tensor
            .shape
            .iter()
            .map(|&len| HeldAxis::whole(len))
            .collect();
        for ((placement, axis), &index) in rule.placements.iter().zip(&self.axes).zip(coordinates) {
            if matches!(placement, Placement::Only { index: owner } if *owner != index) {
                return None;
            }
            if let Some(dim) = placement.dim() {
                held[dim] = held[dim].take(&placement.keeps(held[dim].len(), axis.size, index));
            }
        }
        if let Some(pad) = &rule.pad {
            for (dim, axis) in held.iter_mut().enumerate() {
                axis.pad(pad.before[dim], pad.after[dim]);
            }
        }
        Some(held)
    }
}

/// What one rank holds of one tensor.
struct TensorShare<'a> {
    /// Among the tensors that are stored.
    number: usize,
    tensor: &'a Tensor,
    held: Vec<HeldAxis>,
}
