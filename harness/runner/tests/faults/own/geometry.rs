//! Faults in which the source's shapes, offsets, padding or views are misread.

use reshardcheck_case::Fragment;
use reshardcheck_core::{Dtype, PaddingSemantic, Piece, View};

use crate::fault::{Fault, on_output, on_parts, on_plan, on_tensors, raises};
use crate::hints::{axis_size, coordinate, dim, placements};
use crate::loaded_job::{FragmentValues, LoadedJob, Output};
use crate::steps::*;

pub(super) const FAULTS: &[Fault] = &[
    on_output("unit-axes-squeezed", squeeze),
    raises("at-most-four-axes", |job| {
        any_source(job, |f| f.piece.global_shape.len() > 4)
    }),
    on_plan("third-axis-offset-ignored", |job| {
        sources(job, offset_two_axes_only)
    }),
    on_tensors("zero-size-tensors-dropped", |_, all| {
        all.retain(|_, array| !array.values.is_empty())
    }),
    on_tensors("empty-tensors-tied", |job, all| {
        alias_by(job, all, |f| {
            f.piece.global_shape.contains(&0).then_some(())
        })
    }),
    raises("empty-shard-refused", |job| {
        any_source(job, |f| {
            f.piece.is_empty() && !f.piece.global_shape.contains(&0)
        })
    }),
    raises("empty-box-taken-as-overlap", |job| {
        any_pair(job, is_empty_inside)
    }),
    on_parts("last-box-at-an-offset-wins", |parts| {
        last_by(parts, |part| part.element_offset.clone())
    }),
    on_parts("offsets-as-torch-chunk", |parts| {
        offset_by(parts, |shard| {
            shard.number * shard.whole_len.div_ceil(shard.shards)
        })
    }),
    on_parts("offsets-sorted-as-text", |parts| {
        join_by(parts, |part| format!("{:?}", part.element_offset))
    }),
    raises("only-grids", |job| any_pair(job, are_off_the_grid)),
    on_plan("padding-before-ignored", |job| {
        sources(job, |piece| piece.padding.before.fill(0))
    }),
    on_plan("padding-sides-swapped", |job| {
        sources(job, swap_padding_sides)
    }),
    on_plan("padding-on-first-axis-only", |job| {
        sources(job, pad_the_first_axis_only)
    }),
    raises("model-mapping-padding-refused", |job| {
        any_source(job, |f| {
            f.piece.padding.semantic == PaddingSemantic::ModelMappingDeclared
        })
    }),
    on_plan("padding-inside-view-ignored", |job| {
        sources(job, take_a_view_as_unpadded)
    }),
    on_plan("padding-between-parts-ignored", pack_fused_parts),
    on_plan("view-offset-ignored", |job| {
        source_views(job, |view| view.offset = 0)
    }),
    on_plan("view-offset-in-floats", |job| {
        sources(job, count_the_offset_in_floats)
    }),
    on_plan("last-stride-taken-as-one", |job| {
        source_views(job, step_along_rows_by_one)
    }),
    on_plan("zero-stride-taken-as-one", |job| {
        source_views(job, step_by_at_least_one)
    }),
    on_plan("permutation-inverted", |job| {
        source_views(job, invert_a_rotation)
    }),
    on_parts("fused-by-name", unfuse_by_name),
    on_plan(
        "fused-parts-cut-again-each",
        cut_each_part_on_the_second_axis,
    ),
    on_plan(
        "stacked-layers-taken-as-consecutive",
        number_stacks_consecutively,
    ),
    on_plan("float4-offsets-in-values", |job| {
        sources(job, count_packed_offsets_in_values)
    }),
    on_plan(
        "scales-cut-at-packed-offsets",
        cut_scales_where_the_packed_weight_is,
    ),
];

fn squeeze(_: &LoadedJob, output: &mut Output) {
    for array in arrays_in(output) {
        array.shape.retain(|&size| size != 1);
    }
}

fn offset_two_axes_only(piece: &mut Piece) {
    for offset in piece.element_offset.iter_mut().skip(2) {
        *offset = 0;
    }
}

/// Applies the usual overlap test of two intervals, which does not expect an empty one.
fn is_empty_inside(empty: &Fragment, other: &Fragment) -> bool {
    if !empty.piece.is_empty() || empty.piece.logical_tensor_id != other.piece.logical_tensor_id {
        return false;
    }
    let a = empty.piece.region();
    let b = other.piece.region();
    (0..a.axes()).all(|axis| a.offset[axis] < b.end(axis) && b.offset[axis] < a.end(axis))
}

fn are_off_the_grid(
    Fragment { piece: a, .. }: &Fragment,
    Fragment { piece: b, .. }: &Fragment,
) -> bool {
    let ends_differ = |axis: usize| {
        a.element_offset[axis] == b.element_offset[axis]
            && a.element_extent[axis] != b.element_extent[axis]
    };
    a.logical_tensor_id == b.logical_tensor_id
        && !a.is_empty()
        && !b.is_empty()
        && (0..a.global_shape.len()).any(ends_differ)
}

fn swap_padding_sides(piece: &mut Piece) {
    if piece.padding.before.iter().any(|&amount| amount > 0) {
        piece.padding.before = piece.padding.after.clone();
    }
}

fn pad_the_first_axis_only(piece: &mut Piece) {
    for axis in 1..piece.local_shape.len() {
        piece.local_shape[axis] = piece.element_extent[axis];
        piece.padding.before[axis] = 0;
    }
}

fn take_a_view_as_unpadded(piece: &mut Piece) {
    if piece.view.is_some() {
        piece.padding.before.fill(0);
    }
}

/// Looks for each part of a fused matrix right after the data of the one before.
fn pack_fused_parts(job: &mut LoadedJob) {
    for sharing in shared_payloads(source_pieces(job)) {
        let has_whole_rows = sharing
            .iter()
            .all(|piece| piece.payload_shape().get(1..) == piece.element_extent.get(1..));
        if is_one_tensor(&sharing) && has_whole_rows {
            pack(sharing);
        }
    }
}

fn count_the_offset_in_floats(piece: &mut Piece) {
    let width = piece.dtype.width() as u64;
    with_view(piece, |view| view.offset = view.offset * 4 / width);
}

fn step_along_rows_by_one(view: &mut View) {
    if let Some(last) = view.strides.last_mut() {
        *last = 1;
    }
}

fn step_by_at_least_one(view: &mut View) {
    for stride in &mut view.strides {
        *stride = 1.max(*stride);
    }
}

fn invert_a_rotation(view: &mut View) {
    if matches!(view.strides[..], [a, b, c] if a < c && c < b) {
        view.strides.rotate_left(1);
    }
}

/// Assumes that each shard of a tensor named like gate/up holds half of each.
fn unfuse_by_name(parts: &mut Vec<FragmentValues>) {
    let is_plain = parts.iter().all(|part| part.view.is_none());
    if parts[0].logical_tensor_id.contains("gate_up") && single_cut(parts) == Some(0) && is_plain {
        *parts = parts
            .iter()
            .flat_map(|part| [half(part, 0), half(part, 1)])
            .collect();
    }
}

fn half(part: &FragmentValues, which: u64) -> FragmentValues {
    let mut fragment = part.fragment.clone();
    fragment.piece.element_offset[0] = (part.element_offset[0] + which * part.global_shape[0]) / 2;
    fragment.piece.element_extent[0] /= 2;
    let len = part.values.len() / 2;
    let values = part.values[which as usize * len..][..len].to_vec();
    FragmentValues { fragment, values }
}

/// Treats two mesh axes over a fused axis of two parts as one axis, so that every rank has a share
/// of both parts.
fn cut_each_part_on_the_second_axis(job: &mut LoadedJob) {
    let hint = job.source_hint.clone();
    sources(job, |piece| {
        if let [fused, second] = placements(&hint, piece)
            && fused["type"] == "fused"
            && fused["parts"][2].is_null()
            && fused["dim"] == second["dim"]
        {
            let half = piece.global_shape[dim(fused)] / 2;
            let share = half / (axis_size(&hint, 0) * axis_size(&hint, 1));
            let position =
                coordinate(&hint, piece, 0) * axis_size(&hint, 1) + coordinate(&hint, piece, 1);
            let part = piece.element_offset[dim(fused)] / half;
            piece.element_offset[dim(fused)] = part * half + position * share;
        }
    });
}

fn layer_number(piece: &Piece) -> Option<u64> {
    let (_, rest) = piece.logical_tensor_id.split_once("layers.")?;
    rest.split('.').next()?.parse().ok()
}

/// Fills slot `i` of a stack from the layer that is `i` after the stack's first.
fn number_stacks_consecutively(job: &mut LoadedJob) {
    for stack in shared_payloads(&mut job.target) {
        if let Some(first) = layer_number(stack[0])
            && is_stack(&stack)
        {
            let first_name = stack[0].logical_tensor_id.clone();
            for (number, piece) in (first..).zip(stack) {
                piece.logical_tensor_id =
                    first_name.replace(&format!("layers.{first}."), &format!("layers.{number}."));
            }
        }
    }
}

/// Halves the last offset, by confusing a safetensors header's count of 4-bit values with the
/// records' count of pairs.
fn count_packed_offsets_in_values(piece: &mut Piece) {
    if let Some(last) = piece.element_offset.last_mut()
        && piece.dtype == Dtype::Float4E2m1fnX2
    {
        *last /= 2;
    }
}

fn cut_scales_where_the_packed_weight_is(job: &mut LoadedJob) {
    let all = job.target.clone();
    targets(job, |piece| {
        let weight = all
            .iter()
            .find(|other| other.logical_tensor_id == "qweight" && rank(other) == rank(piece));
        if let Some(weight) = weight
            && piece.logical_tensor_id == "scales"
        {
            piece.element_offset[1] = weight.element_offset[1];
        }
    });
}
