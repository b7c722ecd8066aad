//! A mesh of ranks, with placements for each tensor.

use std::collections::BTreeMap;

use reshardcheck_format::{PaddingSemantic, Piece, View, row_major_strides, unravel};
use serde::Serialize;

use super::part::{Storage, pieces_of, seams, shape_of};
use super::pieces::{Pad, Side, aliases_of, on_rank};
use super::placement::{Held, Placement, Segment};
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

/// How one tensor is placed and stored.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Rule {
    pub(crate) placements: Vec<Placement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pad: Option<Pad>,
    #[serde(skip_serializing_if = "Option::is_none")]
    permute: Option<Vec<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unstack: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    alias_of: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
struct Join {
    key: String,
    tensors: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dim: Option<usize>,
}

pub(crate) fn rule(placements: impl Into<Vec<Placement>>) -> Rule {
    Rule {
        placements: placements.into(),
        ..Rule::default()
    }
}

impl From<Placement> for Rule {
    fn from(placement: Placement) -> Self {
        rule([placement])
    }
}

impl<const N: usize> From<[Placement; N]> for Rule {
    fn from(placements: [Placement; N]) -> Self {
        rule(placements)
    }
}

impl Rule {
    pub(crate) fn key(self, key: impl Into<String>) -> Self {
        Self {
            key: Some(key.into()),
            ..self
        }
    }

    pub(crate) fn pad(self, before: impl Into<Vec<u64>>, after: impl Into<Vec<u64>>) -> Self {
        Self {
            pad: Some(Pad {
                before: before.into(),
                after: after.into(),
            }),
            ..self
        }
    }

    pub(crate) fn permute(self, order: impl Into<Vec<usize>>) -> Self {
        Self {
            permute: Some(order.into()),
            ..self
        }
    }

    pub(crate) fn unstack(self, key: &str) -> Self {
        Self {
            unstack: Some(key.to_owned()),
            ..self
        }
    }

    pub(crate) fn alias_of(self, original: &str) -> Self {
        Self {
            alias_of: Some(original.to_owned()),
            ..self
        }
    }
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
        let sizes: Vec<u64> = self.axes.iter().map(|axis| axis.size).collect();
        let stored: Vec<&Tensor> = tensors
            .iter()
            .filter(|tensor| self.tensors[&tensor.name].alias_of.is_none())
            .collect();
        let parts_on = |rank| {
            let part = |&tensor: &&Tensor| self.part(tensor, &unravel(rank, &sizes));
            stored.iter().map(part).collect::<Vec<_>>()
        };
        let parts: Vec<Vec<Option<Vec<Held>>>> = (0..self.world_size()).map(parts_on).collect();
        let seams: Vec<_> = (0..stored.len())
            .map(|at| {
                seams(
                    parts.iter().filter_map(|of_rank| of_rank[at].as_deref()),
                    side,
                )
            })
            .collect();
        let mut pieces = Vec::new();
        for (rank, of_rank) in (0..).zip(&parts) {
            let held = || {
                stored
                    .iter()
                    .zip(of_rank)
                    .enumerate()
                    .filter_map(|(at, (tensor, part))| Some((at, *tensor, part.as_ref()?)))
            };
            let mut joined = self.joined_storage(
                &held()
                    .map(|(_, tensor, part)| (&*tensor.name, shape_of(part)))
                    .collect(),
            );
            for (at, tensor, part) in held() {
                let rule = &self.tensors[&tensor.name];
                let mut whole = on_rank(tensor, rank);
                whole.topology_coordinates.extend(
                    self.axes
                        .iter()
                        .map(|axis| axis.name.clone())
                        .zip(unravel(rank, &sizes)),
                );
                let is_vocabulary = rule
                    .placements
                    .iter()
                    .any(|placement| matches!(placement, Placement::Vocab { .. }));
                let semantic = if is_vocabulary {
                    PaddingSemantic::ModelMappingDeclared
                } else {
                    PaddingSemantic::ProducerDeclared
                };
                let stored_parts = match joined.remove(&*tensor.name) {
                    Some(storage) => vec![(part.clone(), storage)],
                    None => own_storage(rule, &tensor.name, part),
                };
                for (part, storage) in stored_parts {
                    pieces.extend(pieces_of(&whole, &part, &seams[at], &storage, semantic));
                }
            }
        }
        for (alias, rule) in &self.tensors {
            pieces.extend(
                rule.alias_of
                    .iter()
                    .flat_map(|original| aliases_of(&pieces, original, alias))
                    .collect::<Vec<_>>(),
            );
        }
        pieces
    }

    /// What the rank at `coordinates` holds of each axis, if it has the tensor at all.
    fn part(&self, tensor: &Tensor, coordinates: &[u64]) -> Option<Vec<Held>> {
        let rule = &self.tensors[&tensor.name];
        let mut part: Vec<Held> = tensor.shape.iter().map(|&len| Held::whole(len)).collect();
        for ((placement, axis), &index) in rule.placements.iter().zip(&self.axes).zip(coordinates) {
            if matches!(placement, Placement::Only { index: owner } if *owner != index) {
                return None;
            }
            if let Some(dim) = placement.dim() {
                part[dim] = part[dim].take(&placement.keeps(part[dim].len(), axis.size, index));
            }
        }
        for (pad, (dim, held)) in rule.pad.iter().cycle().zip(part.iter_mut().enumerate()) {
            held.segments.insert(
                0,
                Segment {
                    start: None,
                    len: pad.before[dim],
                },
            );
            held.segments.push(Segment {
                start: None,
                len: pad.after[dim],
            });
        }
        Some(part)
    }

    fn joined_storage(&self, local_shapes: &BTreeMap<&str, Vec<u64>>) -> BTreeMap<&str, Storage> {
        let mut storages = BTreeMap::new();
        for join in &self.joins {
            let members: Vec<_> = join
                .tensors
                .iter()
                .filter_map(|name| Some((&**name, local_shapes.get(&**name)?)))
                .collect();
            let Some(&(_, first)) = members.first() else {
                continue;
            };
            let mut payload_shape = first.clone();
            match join.dim {
                Some(dim) => payload_shape[dim] = members.iter().map(|(_, shape)| shape[dim]).sum(),
                None => payload_shape.insert(0, members.len() as u64),
            }
            let (all_strides, mut offset) = (row_major_strides(&payload_shape), 0);
            for (name, shape) in members {
                let strides = all_strides[payload_shape.len() - shape.len()..].to_vec();
                let view = View {
                    offset,
                    payload_shape: payload_shape.clone(),
                    strides,
                };
                storages.insert(
                    name,
                    Storage {
                        key: join.key.clone(),
                        view,
                    },
                );
                offset += join
                    .dim
                    .map_or(all_strides[0], |dim| shape[dim] * all_strides[dim]);
            }
        }
        storages
    }
}

fn own_storage(rule: &Rule, name: &str, part: &[Held]) -> Vec<(Vec<Held>, Storage)> {
    let shape = shape_of(part);
    if let Some(key) = &rule.unstack {
        let slice = |index: u64| {
            let mut part = part.to_vec();
            part[0] = part[0].take(std::slice::from_ref(&(index..index + 1)));
            let view = View {
                offset: 0,
                payload_shape: shape[1..].to_vec(),
                strides: row_major_strides(&shape),
            };
            (
                part,
                Storage {
                    key: key.replace("{}", &index.to_string()),
                    view,
                },
            )
        };
        return (0..shape[0]).map(slice).collect();
    }
    let order = rule
        .permute
        .clone()
        .unwrap_or_else(|| (0..shape.len()).collect());
    let payload_shape: Vec<u64> = order.iter().map(|&axis| shape[axis]).collect();
    let mut strides = vec![0; shape.len()];
    order
        .iter()
        .zip(row_major_strides(&payload_shape))
        .for_each(|(&axis, stride)| strides[axis] = stride);
    let key = rule.key.clone().unwrap_or_else(|| name.to_owned());
    vec![(
        part.to_vec(),
        Storage {
            key,
            view: View {
                offset: 0,
                payload_shape,
                strides,
            },
        },
    )]
}
