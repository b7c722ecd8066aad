//! Random cases over the whole format.
//!
//! A sketch is plain numbers, each of which means something whatever its value, and in which 0, `None` and
//! a shorter list are always simpler. That is what lets a failure be shrunk.

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use reshardcheck_format::Dtype;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::damage::data;
use crate::layout::{
    Layout, Placement, Scheme, boxes, chunk, flat, fused, mesh, only, padded, rule, split, strided,
};
use crate::quirks::Quirk;
use crate::quirks::{self, view_source, view_target};
use crate::recipe::{Recipe, case};
use crate::tensor::{Tensor, tensor};
use crate::values::Values;
use crate::views;

const NAMES: [&str; 3] = ["w", "b.10", "b.2"];

const QUIRKS: &[Quirk] = &[
    quirks::no_digests,
    quirks::records_reversed,
    quirks::records_shuffled,
    quirks::files_in_reverse,
    quirks::unpadded_file_numbers,
    quirks::opaque_keys,
    quirks::misleading_partition_axes,
    quirks::misleading_coordinates,
    quirks::misleading_shard_ids,
    quirks::wrapped_fqns,
    quirks::one_storage_id,
    quirks::replica_members_reversed,
    quirks::poison_differs_by_rank,
    quirks::padding_declared_everywhere,
    |draft| view_source(draft, views::offset_view),
    |draft| view_source(draft, views::stepped_view),
    |draft| view_source(draft, views::window_view),
    |draft| view_source(draft, views::column_major_view),
    |draft| view_target(draft, views::offset_view),
    |draft| view_target(draft, views::stepped_view),
    |draft| view_target(draft, views::window_view),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sketch {
    tensors: Vec<TensorSketch>,
    source: LayoutSketch,
    target: Option<LayoutSketch>,
    quirks: Vec<usize>,
    damage: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct TensorSketch {
    shape: Vec<u64>,
    /// Float32 without one.
    dtype: Option<usize>,
    /// Special values, a constant, a buffer, or a tie to the first tensor.
    oddity: Option<u64>,
}

/// Flat if `flat` is set, else a tiling if `tiling` is, else a mesh.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct LayoutSketch {
    /// For each mesh axis, its size less one, and a kind, an axis and a number that make its placement.
    axes: Vec<[u64; 4]>,
    /// Before and after, for each axis of a tensor in turn.
    pad: Option<Vec<[u64; 2]>>,
    rotation: Option<usize>,
    /// The scheme, and the alignment less one.
    flat: Option<[u64; 2]>,
    /// Cuts: which box, which axis, where, and whose the new box is.
    tiling: Option<Vec<[u64; 4]>>,
}

fn layouts() -> impl Strategy<Value = LayoutSketch> {
    let axis = || [0..3u64, 0..9, 0..4, 0..4];
    let axes = prop_oneof![6 => vec(axis(), 1..3), 1 => vec([0..2u64, 0..9, 0..4, 0..4], 3), 1 => vec([3..13u64, 0..9, 0..4, 0..4], 1)];
    let (pad, tiling) = (
        vec([0..3u64, 0..3], 1..3),
        vec([0..8u64, 0..4, 0..8, 0..8], 0..6),
    );
    (
        axes,
        weighted(0.25, pad),
        weighted(0.15, 1..3usize),
        weighted(0.15, [0..4u64, 0..4]),
        weighted(0.15, tiling),
    )
        .prop_map(|(axes, pad, rotation, flat, tiling)| LayoutSketch {
            axes,
            pad,
            rotation,
            flat,
            tiling,
        })
}

/// Random sketches, of which about `damaged` in 1 are damaged.
pub fn sketches(damaged: f64) -> impl Strategy<Value = Sketch> {
    let size = || prop_oneof![1 => 0..2u64, 12 => 1..8u64];
    let shape = prop_oneof![8 => vec(size(), 1..3), 2 => vec(size(), 0..4), 1 => vec(1..4u64, 4..6), 1 => vec(8..40u64, 1)];
    let tensor = (
        shape,
        weighted(0.3, 0..Dtype::ALL.len()),
        weighted(0.4, 0..5u64),
    );
    let tensors = vec(
        tensor.prop_map(|(shape, dtype, oddity)| TensorSketch {
            shape,
            dtype,
            oddity,
        }),
        1..=NAMES.len(),
    );
    let damage = (0.0..1.0, 0..data::ALL.len())
        .prop_map(move |(chance, kind): (f64, _)| (1.0 - chance <= damaged).then_some(kind));
    (
        tensors,
        layouts(),
        weighted(0.6, layouts()),
        weighted(0.4, vec(0..QUIRKS.len(), 1..3)),
        damage,
    )
        .prop_map(|(tensors, source, target, quirks, damage)| Sketch {
            tensors,
            source,
            target,
            quirks: quirks.unwrap_or_default(),
            damage,
        })
}

impl Sketch {
    /// The case, and after it its control if it is damaged. The values do not depend on `id`.
    pub fn recipes(&self, id: &str, description: &str) -> Vec<Recipe> {
        let mut tensors: Vec<Tensor> = Vec::new();
        for (sketch, name) in self.tensors.iter().zip(NAMES) {
            let plain = tensor(name, sketch.shape.clone()).of(sketch
                .dtype
                .map_or(Dtype::Float32, |index| Dtype::ALL[index]));
            tensors.push(match (sketch.oddity, tensors.first()) {
                (None, _) => plain,
                (Some(1), _) => plain.holding(Values::Repeat(vec![1])),
                (Some(2), _) => plain.buffer(),
                (Some(3..), Some(first)) => Tensor {
                    name: name.to_owned(),
                    ..first.clone()
                }
                .tied_to(&first.name),
                (Some(_), _) => plain.holding(Values::Special),
            });
        }
        let control_id = if self.damage.is_some() {
            format!("{id}-control")
        } else {
            id.to_owned()
        };
        let mut valid = case(
            control_id,
            description,
            tensors.clone(),
            self.source.layout(&tensors),
        )
        .unsalted();
        valid = self
            .target
            .iter()
            .fold(valid, |recipe, target| recipe.to(target.layout(&tensors)));
        valid = self
            .quirks
            .iter()
            .fold(valid, |recipe, &quirk| recipe.with(QUIRKS[quirk]));
        let damaged = self
            .damage
            .map(|kind| valid.damaged(id.to_owned(), &data::ALL[kind]));
        damaged.into_iter().chain([valid]).collect()
    }

    pub fn undamaged(&self) -> Self {
        Self {
            damage: None,
            ..self.clone()
        }
    }

    /// Sketches that are one step simpler. proptest shrinks each field once; these go on to a fixed point.
    pub(crate) fn simpler(&self) -> impl Iterator<Item = Self> + use<> {
        let variants = simpler_values(&serde_json::json!(self)).into_iter();
        variants
            .filter_map(|value| serde_json::from_value::<Self>(value).ok())
            .filter(|sketch| !sketch.tensors.is_empty())
    }
}

pub(crate) fn simpler_values(value: &Value) -> Vec<Value> {
    let mut variants = vec![Value::Null];
    match value {
        Value::Null => variants.clear(),
        Value::Number(number) => {
            variants.extend((0..number.as_u64().unwrap_or(0)).map(Value::from))
        }
        Value::Array(items) => {
            variants.extend(
                (0..items.len())
                    .map(|index| [&items[..index], &items[index + 1..]].concat().into()),
            );
            for (index, item) in items.iter().enumerate() {
                variants.extend(simpler_values(item).into_iter().map(|item| {
                    [&items[..index], &[item], &items[index + 1..]]
                        .concat()
                        .into()
                }));
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let with = |field| {
                    fields
                        .clone()
                        .into_iter()
                        .chain([(key.clone(), field)])
                        .collect::<Value>()
                };
                variants.extend(simpler_values(field).into_iter().map(with));
            }
        }
        _ => {}
    }
    variants
}

impl LayoutSketch {
    fn layout(&self, tensors: &[Tensor]) -> Layout {
        let axes = if self.axes.is_empty() {
            &[[0; 4]][..]
        } else {
            &self.axes
        };
        let world: u64 = axes.iter().map(|axis| axis[0] + 1).product();
        if let Some([scheme, alignment]) = self.flat {
            let scheme =
                [Scheme::Zero3, Scheme::Fsdp1, Scheme::Zero2, Scheme::Zero1][scheme as usize];
            return flat(scheme, world).aligned(alignment + 1).into();
        }
        if let Some(cuts) = &self.tiling {
            return self.tiled(tensors, cuts, world);
        }
        let empty = mesh(
            ["tp", "dp", "pp"]
                .into_iter()
                .zip(axes.iter().map(|axis| axis[0] + 1)),
            Placement::Replicate,
        );
        let placed = (0..).zip(tensors).fold(empty, |mesh, (number, tensor)| {
            let placements: Vec<Placement> = axes
                .iter()
                .map(|&axis| placement(axis, number, &tensor.shape, axes.len() == 1))
                .collect();
            let (mut stored, rank) = (rule(placements), tensor.shape.len());
            if let Some([before, after]) = self.padding(rank) {
                stored = stored.pad(before, after);
            }
            if let Some(rotation) = self.rotation {
                stored = stored.permute(
                    (0..rank)
                        .map(|axis| (axis + rotation) % rank)
                        .collect::<Vec<_>>(),
                );
            }
            mesh.place(&tensor.name, stored)
        });
        placed.into()
    }

    fn padding(&self, axes: usize) -> Option<[Vec<u64>; 2]> {
        let pad = self.pad.as_ref()?;
        Some([0, 1].map(|side| {
            (0..axes)
                .map(|axis| pad.get(axis).map_or(0, |amounts| amounts[side]))
                .collect()
        }))
    }

    fn tiled(&self, tensors: &[Tensor], cuts: &[[u64; 4]], world: u64) -> Layout {
        let mut layout = boxes(world);
        for Tensor { name, shape, .. } in tensors {
            let mut tiles = vec![(0, vec![0; shape.len()], shape.clone())];
            for &[which, axis, position, rank] in cuts.iter().filter(|_| !shape.is_empty()) {
                let (which, axis) = (which as usize % tiles.len(), axis as usize % shape.len());
                let (_, mut offset, mut extent) = tiles[which].clone();
                let kept = (position + 1) % (extent[axis] + 1);
                (tiles[which].2[axis], offset[axis], extent[axis]) =
                    (kept, offset[axis] + kept, extent[axis] - kept);
                tiles.push(((rank + 1) % world, offset, extent));
            }
            for (rank, offset, extent) in tiles {
                layout = self.padding(shape.len()).into_iter().fold(
                    layout.add(name, rank, offset, extent),
                    |layout, [before, after]| layout.pad(before, after),
                );
            }
        }
        layout.into()
    }
}

/// Later tensors take later kinds and axes, so that the tensors of a case are not all cut alike.
fn placement(
    [size, kind, axis, number]: [u64; 4],
    tensor: u64,
    shape: &[u64],
    is_alone: bool,
) -> Placement {
    let (ranks, dim) = (size + 1, (axis + tensor) as usize % shape.len().max(1));
    let half = shape
        .get(dim)
        .filter(|&&len| is_alone && len > 0 && len.is_multiple_of(2 * ranks))
        .map(|len| len / 2);
    match ((kind + tensor * number) % 9, half) {
        (1 | 8, _) => Placement::Replicate,
        (2, _) => split(dim),
        (3, _) => padded(dim),
        (4, _) => only((number + tensor) % ranks),
        (5, _) => strided(dim, number % 2 + 2),
        (6, _) if is_alone => Placement::Vocab {
            dim,
            multiple: number + 1,
        },
        (7, Some(half)) => fused(dim, &[(half, half), (half, half)], false),
        _ => chunk(dim),
    }
}
