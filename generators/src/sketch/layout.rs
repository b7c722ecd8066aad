//! Draws the layouts of a sketch.

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use reshardcheck_case::layout_hint::Cut;
use reshardcheck_core::Region;
use serde::{Deserialize, Serialize};

use crate::layout::{
    Layout, Mesh, Placement, Scheme, TensorRule, boxes, chunk, flat, fused, mesh, only, padded,
    rule, split, strided,
};
use crate::tensor::Tensor;

const SCHEMES: [Scheme; 4] = [Scheme::Zero3, Scheme::Fsdp1, Scheme::Zero2, Scheme::Zero1];
const PLACEMENT_KINDS: u64 = 11;

/// The numbers that describe a random layout. It is flat if `flat` is set, otherwise a tiling if
/// `tiling` is set, and otherwise a mesh.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LayoutSketch {
    axes: Vec<AxisSketch>,
    /// The padding before and after, for each axis of a tensor in turn.
    pad: Option<Vec<[u64; 2]>>,
    rotation: Option<usize>,
    /// The fused parts of the first tensor, which the first mesh axis cuts one by one.
    parts: Option<PartsSketch>,
    /// How tensors are stacked. 0 unstacks them, and `k` above 0 puts every `k`-th of the equal
    /// tensors in one stack.
    stacking: Option<usize>,
    flat: Option<FlatSketch>,
    tiling: Option<Vec<TileCut>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct AxisSketch {
    more_ranks: u64,
    kind: u64,
    dim: u64,
    /// The value from which the placement's other parameters are derived.
    number: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct PartsSketch {
    /// The number of heads that each rank has of each part. 0 means one head that all ranks share.
    heads: Vec<u64>,
    /// Whether the parts are stored group by group.
    grouped: Option<u8>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct FlatSketch {
    scheme: usize,
    more_alignment: u64,
}

/// A step that cuts one of the existing tiles in two, and gives the new tile to a rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct TileCut {
    tile: usize,
    dim: usize,
    position: u64,
    rank: u64,
}

fn axes(more_ranks: std::ops::Range<u64>) -> impl Strategy<Value = AxisSketch> {
    (more_ranks, 0..PLACEMENT_KINDS, 0..4u64, 0..4u64).prop_map(
        |(more_ranks, kind, dim, number)| AxisSketch {
            more_ranks,
            kind,
            dim,
            number,
        },
    )
}

pub(super) fn layouts() -> impl Strategy<Value = LayoutSketch> {
    let parts = (vec(0..3u64, 2..6), weighted(0.4, Just(0)))
        .prop_map(|(heads, grouped)| PartsSketch { heads, grouped });
    let flat = (0..SCHEMES.len(), 0..4u64).prop_map(|(scheme, more_alignment)| FlatSketch {
        scheme,
        more_alignment,
    });
    let cut =
        (0..8usize, 0..4usize, 0..8u64, 0..8u64).prop_map(|(tile, dim, position, rank)| TileCut {
            tile,
            dim,
            position,
            rank,
        });
    let fields = (
        prop_oneof![6 => vec(axes(0..3), 1..3), 1 => vec(axes(0..2), 3), 1 => vec(axes(3..13), 1)],
        weighted(0.25, vec([0..3u64, 0..3], 1..3)),
        weighted(0.15, 1..3usize),
        weighted(0.12, parts),
        weighted(0.15, 0..3usize),
        weighted(0.15, flat),
        weighted(0.15, vec(cut, 0..6)),
    );
    fields.prop_map(
        |(axes, pad, rotation, parts, stacking, flat, tiling)| LayoutSketch {
            axes,
            pad,
            rotation,
            parts,
            stacking,
            flat,
            tiling,
        },
    )
}

impl LayoutSketch {
    pub(super) fn set_ranks(&mut self, ranks: u64) {
        let more_ranks = ranks.saturating_sub(1);
        self.axes = vec![AxisSketch {
            more_ranks,
            ..self.first_axis()
        }];
        self.parts = None;
    }

    /// Reduces the layout to a few ranks, and turns off unstacking, which would multiply the
    /// payloads.
    pub(super) fn keep_few_ranks(&mut self) {
        self.set_ranks(self.first_axis().more_ranks % 3 + 1);
        self.stacking = self.stacking.filter(|&period| period > 0);
    }

    fn first_axis(&self) -> AxisSketch {
        self.axes.first().copied().unwrap_or_default()
    }

    /// Returns the fused axis and the heads of each part, if there are parts and the tensor has an
    /// axis for them.
    fn heads(&self, tensor: &Tensor) -> Option<(usize, Vec<u64>)> {
        let parts = self
            .parts
            .as_ref()
            .filter(|parts| !parts.heads.is_empty())?;
        let axis = self.first_axis();
        let dim = (axis.dim as usize).checked_rem(tensor.shape.len())?;
        let heads = parts
            .heads
            .iter()
            .map(|each| (each * (axis.more_ranks + 1)).max(1));
        Some((dim, heads.collect()))
    }

    /// Lengthens an axis of the first tensor, and of those of its shape, until the fused parts divide it.
    pub(super) fn fit(&self, tensors: &mut [Tensor]) {
        let Some((dim, heads)) = self.heads(&tensors[0]) else {
            return;
        };
        let shape = tensors[0].shape.clone();
        for tensor in tensors.iter_mut().filter(|tensor| tensor.shape == shape) {
            tensor.shape[dim] = shape[dim].max(1).next_multiple_of(heads.iter().sum());
        }
    }

    fn fused_placement(&self, tensor: &Tensor) -> Option<Placement> {
        let (dim, heads) = self.heads(tensor)?;
        let all_heads: u64 = heads.iter().sum();
        let head_len = tensor.shape[dim] / all_heads;
        let parts: Vec<(u64, u64)> = heads
            .iter()
            .map(|&heads| (heads * head_len, heads))
            .collect();
        let is_grouped = self.parts.as_ref()?.grouped.is_some();
        (head_len > 0 && head_len * all_heads == tensor.shape[dim])
            .then(|| fused(dim, &parts, is_grouped))
    }

    pub(super) fn layout(&self, tensors: &[Tensor]) -> Layout {
        let axes = if self.axes.is_empty() {
            &[AxisSketch::default()][..]
        } else {
            &self.axes
        };
        let sizes = axes.iter().map(|axis| axis.more_ranks + 1);
        if let Some(FlatSketch {
            scheme,
            more_alignment,
        }) = self.flat
        {
            return flat(SCHEMES[scheme], sizes.product())
                .aligned(more_alignment + 1)
                .into();
        }
        if let Some(cuts) = &self.tiling {
            return self.tiled(tensors, cuts, sizes.product());
        }
        let mut mesh = mesh(
            ["tp", "dp", "pp"].into_iter().zip(sizes),
            Placement::Replicate,
        );
        let mut rules = Vec::new();
        for (number, tensor) in (0..).zip(tensors) {
            let mut placements: Vec<Placement> = axes
                .iter()
                .map(|axis| axis.placement(number, &tensor.shape, axes.len() == 1))
                .collect();
            if let Some(fused) = self.fused_placement(tensor) {
                placements[0] = fused;
            }
            let rule = self.stored(rule(placements), tensor);
            mesh = mesh.place(&tensor.name, rule.clone());
            rules.push(rule);
        }
        match self.stacking {
            Some(period @ 1..) => stacked(mesh, tensors, &rules[0], period).into(),
            _ => mesh.into(),
        }
    }

    fn stored(&self, mut rule: TensorRule, tensor: &Tensor) -> TensorRule {
        let axes = tensor.shape.len();
        if self.stacking == Some(0) && axes > 0 && tensor.elements() > 0 && cuts_plainly(&rule) {
            return rule.unstack(&format!("{}.{{}}.slice", tensor.name));
        }
        // Replicas must be padded alike, which shared scales at different places of their payloads cannot be.
        let shares_scales = matches!(rule.placements[0], Placement::BlockScale { .. });
        if let Some([before, after]) = self.padding(axes).filter(|_| !shares_scales) {
            rule = rule.pad(before, after);
        }
        if let Some(rotation) = self.rotation.filter(|_| self.stacking.is_none()) {
            rule = rule.permute(Vec::from_iter(
                (0..axes).map(|axis| (axis + rotation) % axes),
            ));
        }
        rule
    }

    fn padding(&self, axes: usize) -> Option<[Vec<u64>; 2]> {
        let pad = self.pad.as_ref()?;
        let amount = |axis: usize, side: usize| pad.get(axis).map_or(0, |amounts| amounts[side]);
        Some([0, 1].map(|side| (0..axes).map(|axis| amount(axis, side)).collect()))
    }

    fn tiled(&self, tensors: &[Tensor], cuts: &[TileCut], world: u64) -> Layout {
        let mut layout = boxes(world);
        for Tensor { name, shape, .. } in tensors {
            let mut tiles = vec![Region::whole(shape)];
            let mut ranks = vec![0];
            for cut in cuts.iter().filter(|_| !shape.is_empty()) {
                let tile = cut.tile % tiles.len();
                let dim = cut.dim % shape.len();
                let mut rest = tiles[tile].clone();
                let kept = (cut.position + 1) % (rest.extent[dim] + 1);
                tiles[tile].extent[dim] = kept;
                rest.offset[dim] += kept;
                rest.extent[dim] -= kept;
                tiles.push(rest);
                ranks.push((cut.rank + 1) % world);
            }
            for (tile, rank) in tiles.iter().zip(ranks) {
                layout = layout.add(name, rank, &tile.offset[..], &tile.extent[..]);
                if let Some([before, after]) = self.padding(shape.len()) {
                    layout = layout.pad(before, after);
                }
            }
        }
        layout.into()
    }
}

/// Cuts the tensors of the first one's dtype and shape as it is cut, and puts every `period`-th of
/// them in one stack.
fn stacked(mut mesh: Mesh, tensors: &[Tensor], first_rule: &TensorRule, period: usize) -> Mesh {
    let is_alike =
        |tensor: &&Tensor| tensor.dtype == tensors[0].dtype && tensor.shape == tensors[0].shape;
    let names: Vec<&String> = tensors
        .iter()
        .filter(is_alike)
        .map(|tensor| &tensor.name)
        .collect();
    for &name in &names {
        mesh = mesh.place(name, first_rule.clone());
    }
    for first in 0..period.min(names.len()) {
        let members = names[first..].iter().copied().step_by(period);
        mesh = mesh.join(&format!("stack.{first}"), members, None);
    }
    mesh
}

impl AxisSketch {
    /// Returns the placement of tensor number `tensor`. Later tensors take later kinds and axes, so
    /// that a case's tensors are not all cut alike.
    fn placement(self, tensor: u64, shape: &[u64], is_alone: bool) -> Placement {
        let Self { number, .. } = self;
        let dim = (self.dim + tensor) as usize % shape.len().max(1);
        let len = shape.get(dim).copied().unwrap_or(0);
        match (self.kind + tensor * number) % PLACEMENT_KINDS {
            1 | 8 => Placement::Replicate,
            2 => split(dim),
            3 => padded(dim),
            4 => only((number + tensor) % (self.more_ranks + 1)),
            5 => strided(dim, number % 2 + 2),
            6 if is_alone => Placement::Vocab {
                dim,
                multiple: number + 1,
            },
            7 if is_alone && len > 1 => Placement::PaddedFused {
                dim,
                sizes: vec![len / 2, len - len / 2],
                multiple: number + 1,
            },
            9 if is_alone && len > 0 => Placement::BlockScale {
                dim,
                block: 4,
                rows: 4 * len - number,
            },
            _ => chunk(dim),
        }
    }
}

/// Returns whether each rank gets one unpadded region, so that the tensor can be unstacked.
fn cuts_plainly(rule: &TensorRule) -> bool {
    rule.placements.iter().all(|placement| match placement {
        Placement::Shard { cut, .. } => *cut != Cut::PaddedChunk,
        Placement::Replicate | Placement::Only { .. } => true,
        _ => false,
    })
}
