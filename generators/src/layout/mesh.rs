//! Builds a layout from a mesh of ranks and a rule for each tensor.

use std::collections::BTreeMap;

use reshardcheck_case::layout_hint::{Join, MeshAxis, MeshHint, Placement, TensorRule};
use reshardcheck_core::{PaddingSemantic, Piece, unravel};

use super::axis_share::AxisShare;
use super::pieces::{Side, aliases_of, on_rank};
use super::placement::kept_ranges;
use super::runs::{RunBoundaries, pieces_of};
use super::storage::{store_alone, store_joined};
use crate::tensor::Tensor;

#[derive(Clone, Debug)]
pub(crate) struct Mesh {
    pub(super) hint: MeshHint,
    /// The rule of every tensor that has none of its own.
    default: TensorRule,
}

/// Starts a mesh. `default` is the rule for every tensor that gets none of its own. A tensor that
/// lacks the axis to be cut is replicated.
pub(crate) fn mesh<'a>(
    axes: impl IntoIterator<Item = (&'a str, u64)>,
    default: impl Into<TensorRule>,
) -> Mesh {
    let axes = axes
        .into_iter()
        .map(|(name, size)| MeshAxis {
            name: name.to_owned(),
            size,
        })
        .collect();
    Mesh {
        hint: MeshHint {
            axes,
            ..MeshHint::default()
        },
        default: default.into(),
    }
}

/// Starts a mesh with one axis.
pub(crate) fn mesh_1d(size: u64, default: impl Into<TensorRule>) -> Mesh {
    mesh([("tp", size)], default)
}

/// Returns the layout that has every tensor whole on one rank.
pub(crate) fn single() -> Mesh {
    mesh_1d(1, Placement::Replicate)
}

impl Mesh {
    pub(crate) fn place(mut self, tensor: impl Into<String>, rule: impl Into<TensorRule>) -> Self {
        self.hint.tensors.insert(tensor.into(), rule.into());
        self
    }

    /// Stores `tensors` in one payload, concatenated on `dim` or else stacked on a new first axis.
    pub(crate) fn join<S: Into<String>>(
        mut self,
        key: &str,
        tensors: impl IntoIterator<Item = S>,
        dim: Option<usize>,
    ) -> Self {
        self.hint.joins.push(Join {
            key: key.to_owned(),
            tensors: tensors.into_iter().map(Into::into).collect(),
            dim,
        });
        self
    }

    /// Returns this mesh with an explicit rule for each of `tensors`.
    pub(super) fn resolved(&self, tensors: &[Tensor]) -> Self {
        let mut mesh = self.clone();
        for tensor in tensors {
            let rule = mesh
                .hint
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
        self.hint.axes.iter().map(|axis| axis.size).product()
    }

    pub(super) fn is_hint_redundant(&self) -> bool {
        self.hint.tensors.values().all(|rule| {
            matches!(
                rule.placements[..],
                [Placement::Replicate | Placement::Only { .. } | Placement::Shard { .. }]
            )
        })
    }

    pub(super) fn cut(&self, tensors: &[Tensor], side: Side) -> Vec<Piece> {
        let mut stored: Vec<&Tensor> = tensors.iter().collect();
        stored.retain(|tensor| self.hint.tensors[&tensor.name].alias_of.is_none());
        let mut shares: Vec<Vec<TensorShare>> = Vec::new();
        let mut boundaries = vec![RunBoundaries::default(); stored.len()];
        for rank in 0..self.world_size() {
            let coordinates = self.coordinates(rank);
            let mut of_rank = Vec::new();
            for (number, &tensor) in stored.iter().enumerate() {
                if let Some(held) = self.held(tensor, &coordinates) {
                    if side == Side::Source {
                        boundaries[number].add(&held);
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
            pieces.extend(self.cut_rank(rank, of_rank, &boundaries));
        }
        for (alias, rule) in &self.hint.tensors {
            if let Some(original) = &rule.alias_of {
                pieces.extend(aliases_of(&pieces, original, alias));
            }
        }
        pieces
    }

    fn coordinates(&self, rank: u64) -> Vec<u64> {
        let sizes: Vec<u64> = self.hint.axes.iter().map(|axis| axis.size).collect();
        unravel(rank, &sizes)
    }

    fn cut_rank(
        &self,
        rank: u64,
        shares: &[TensorShare],
        boundaries: &[RunBoundaries],
    ) -> Vec<Piece> {
        let by_name = shares
            .iter()
            .map(|share| (share.tensor.name.as_str(), &share.held[..]))
            .collect();
        let mut joined: BTreeMap<_, _> = self
            .hint
            .joins
            .iter()
            .flat_map(|join| store_joined(join, &by_name))
            .collect();
        let mut pieces = Vec::new();
        for TensorShare {
            number,
            tensor,
            held,
        } in shares
        {
            let rule = &self.hint.tensors[&tensor.name];
            let mut whole = on_rank(tensor, rank);
            let axis_names = self.hint.axes.iter().map(|axis| axis.name.clone());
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
                    &boundaries[*number],
                    padding_semantic(rule),
                ));
            }
        }
        pieces
    }

    /// Returns what the rank at `coordinates` holds of each axis, or `None` if it does not have the
    /// tensor.
    fn held(&self, tensor: &Tensor, coordinates: &[u64]) -> Option<Vec<AxisShare>> {
        let rule = &self.hint.tensors[&tensor.name];
        let mut held: Vec<AxisShare> = tensor
            .shape
            .iter()
            .map(|&len| AxisShare::whole(len))
            .collect();
        for ((placement, axis), &index) in
            rule.placements.iter().zip(&self.hint.axes).zip(coordinates)
        {
            if matches!(placement, Placement::Only { index: owner } if *owner != index) {
                return None;
            }
            if let Some(dim) = placement.dim() {
                held[dim] =
                    held[dim].take(&kept_ranges(placement, held[dim].len(), axis.size, index));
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

/// The part of one tensor that one rank holds.
struct TensorShare<'a> {
    /// The tensor's position among those that are stored.
    number: usize,
    tensor: &'a Tensor,
    held: Vec<AxisShare>,
}

fn padding_semantic(rule: &TensorRule) -> PaddingSemantic {
    let is_vocabulary = |placement: &Placement| matches!(placement, Placement::Vocab { .. });
    if rule.placements.iter().any(is_vocabulary) {
        PaddingSemantic::ModelMappingDeclared
    } else {
        PaddingSemantic::ProducerDeclared
    }
}
