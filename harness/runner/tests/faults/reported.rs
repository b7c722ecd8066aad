//! Kinds of bug that have been reported against public projects, or seen in current libraries.

use half::bf16;
use reshardcheck_format::{Dtype, Piece, Role, row_major_strides};

use crate::model::{Array, Model, Part, SOUND, Work, global_positions};
use crate::steps::*;

pub(crate) const FAULTS: &[(&str, Model)] = &[
    (
        "rank-files-string-sorted",
        Model {
            on_parts: |parts| {
                join_by(parts, |part| {
                    part.payload_file
                        .replace("rank-", "")
                        .trim_start_matches("000")
                        .to_owned()
                })
            },
            ..SOUND
        },
    ),
    (
        "expert-ids-string-sorted",
        Model {
            on_plan: |work| {
                shared_payloads(&mut work.target)
                    .into_iter()
                    .filter(|stack| stack[0].payload_shape().len() > stack[0].local_shape.len())
                    .for_each(|stack| repack_by(stack, |piece| piece.logical_tensor_id.clone()))
            },
            ..SOUND
        },
    ),
    (
        "floor-stride-offsets",
        Model {
            on_parts: |parts| offset_by(parts, |number, _, len, total| number * (len / total)),
            ..SOUND
        },
    ),
    (
        "offset-from-own-size",
        Model {
            on_parts: |parts| offset_by(parts, |number, own, _, _| number * own),
            ..SOUND
        },
    ),
    (
        "global-shape-from-local",
        Model {
            on_parts: |parts| {
                if let Some(axis) = single_cut(parts) {
                    let len = parts[0].element_extent[axis] * parts.len() as u64;
                    resize_axis(parts, axis, len)
                }
            },
            ..SOUND
        },
    ),
    (
        "global-shape-from-max-extent",
        Model {
            on_load: shape_from_furthest_end,
            ..SOUND
        },
    ),
    (
        "empty-shard-shadows-real",
        Model {
            on_parts: |parts| dedup_by(parts, |part| part.element_offset.clone()),
            ..SOUND
        },
    ),
    (
        "nested-shard-order-swapped",
        Model {
            on_parts: |parts| {
                if parts
                    .iter()
                    .all(|part| part.topology_coordinates.len() == 3)
                {
                    join_by(parts, |part| rank(part))
                }
            },
            ..SOUND
        },
    ),
    (
        "replicas-concatenated",
        Model {
            on_parts: concatenate_replicas,
            ..SOUND
        },
    ),
    (
        "scalar-treated-as-vector",
        Model {
            on_tensors: |_, tensors| {
                tensors
                    .values_mut()
                    .filter(|array| array.shape.is_empty())
                    .for_each(|array| array.shape = vec![1])
            },
            ..SOUND
        },
    ),
    (
        "equal-shards-taken-as-replicas",
        Model {
            on_parts: keep_one_of_equal_shards,
            ..SOUND
        },
    ),
    (
        "first-shard-only",
        Model {
            on_parts: |parts| parts.truncate(1),
            ..SOUND
        },
    ),
    (
        "divergent-replicas-ignored",
        Model {
            replicas_agree: |_| true,
            ..SOUND
        },
    ),
    (
        "padding-kept",
        Model {
            on_plan: keep_padding,
            ..SOUND
        },
    ),
    (
        "padded-size-as-source-stride",
        Model {
            on_plan: |work| {
                targets(work, |piece| {
                    if piece.padding.after.first() > Some(&0) && piece.element_offset[0] > 0 {
                        piece.element_offset[0] = rank(piece) * piece.local_shape[0]
                    }
                })
            },
            ..SOUND
        },
    ),
    (
        "flat-offset-ignores-padding",
        Model {
            on_plan: |work| {
                shared_payloads(source_pieces(work))
                    .into_iter()
                    .for_each(close_up)
            },
            ..SOUND
        },
    ),
    (
        "padding-only-on-last-rank",
        Model {
            on_parts: keep_all_but_the_last_padding,
            ..SOUND
        },
    ),
    (
        "fused-split-as-one-block",
        Model {
            on_parts: |parts| {
                if parts.iter().all(|part| part.view.is_some()) {
                    join_by(parts, |part| (rank(part), part.stored_at().0))
                }
            },
            ..SOUND
        },
    ),
    (
        "qkv-group-interleave-ignored",
        Model {
            on_plan: |work| {
                shared_payloads(source_pieces(work))
                    .into_iter()
                    .filter(|parts| is_one_tensor(parts))
                    .for_each(|parts| repack_by(parts, |piece| piece.element_offset.clone()))
            },
            ..SOUND
        },
    ),
    (
        "kv-replica-wrong-head",
        Model {
            on_plan: deal_heads_in_turn,
            ..SOUND
        },
    ),
    (
        "shard-axis-assumed",
        Model {
            on_parts: |parts| {
                if single_cut(parts).is_some() {
                    parts.sort_by_key(|part| part.element_offset.clone());
                    join_flat(parts)
                }
            },
            ..SOUND
        },
    ),
    (
        "transpose-guessed-from-shape",
        Model {
            on_plan: |work| {
                views(source_pieces(work), |view, local, _| {
                    if view.payload_shape == local && view.offset == 0 {
                        view.strides = row_major_strides(local)
                    }
                })
            },
            ..SOUND
        },
    ),
    (
        "local-index-as-global",
        Model {
            on_tensors: |work, tensors| {
                alias_by(work, tensors, |f| {
                    Some(f.piece.payload_key.clone()).filter(|_| f.piece.view.is_none())
                })
            },
            ..SOUND
        },
    ),
    (
        "keys-from-rank-zero-only",
        Model {
            on_tensors: |work, tensors| {
                tensors.retain(|name, _| {
                    any_source(work, |f| {
                        f.piece.logical_tensor_id == *name && rank(&f.piece) == 0
                    })
                })
            },
            ..SOUND
        },
    ),
    (
        "tied-alias-dropped",
        Model {
            on_tensors: |work, tensors| {
                drop_tensors(work, tensors, |f| {
                    f.tie_group_id.is_some()
                        && any_source(work, |other| {
                            other.tie_group_id == f.tie_group_id && other.fqn < f.fqn
                        })
                })
            },
            ..SOUND
        },
    ),
    (
        "false-tie",
        Model {
            on_tensors: |work, tensors| alias_by(work, tensors, |f| f.shared_storage_id.clone()),
            ..SOUND
        },
    ),
    (
        "unlisted-tensors-dropped",
        Model {
            on_tensors: |work, tensors| {
                if any_source(work, |f| is_flat(&f.piece)) {
                    drop_tensors(work, tensors, |f| f.piece.view.is_none())
                } else {
                    drop_tensors(work, tensors, |f| f.role != Role::Parameter)
                }
            },
            ..SOUND
        },
    ),
    (
        "blanket-dtype-cast",
        Model {
            on_tensors: |_, tensors| {
                map_bits(
                    tensors,
                    |_| true,
                    |dtype, bits| {
                        round_trip(dtype, bits, |value| bf16::from_f32(value as f32).to_f64())
                    },
                )
            },
            ..SOUND
        },
    ),
    (
        "float-only-item-size",
        Model {
            raises: |work| any_source(work, |f| !f.piece.dtype.is_float()),
            ..SOUND
        },
    ),
    (
        "strides-ignored",
        Model {
            on_plan: |work| {
                views(source_pieces(work), |view, local, _| {
                    view.strides = row_major_strides(local)
                })
            },
            ..SOUND
        },
    ),
    (
        "block-scale-misaligned",
        Model {
            on_plan: round_shared_rows_up,
            ..SOUND
        },
    ),
    (
        "missing-data-filled",
        Model {
            payload_is_sound: |piece, array| {
                array.is_none_or(|array| {
                    (array.dtype, &*array.shape) == (piece.dtype, piece.payload_shape())
                })
            },
            ..SOUND
        },
    ),
    (
        "stale-files-globbed",
        Model {
            on_load: glob_files,
            ..SOUND
        },
    ),
    (
        "scalar-zeroed",
        Model {
            on_parts: |parts| {
                parts
                    .iter_mut()
                    .filter(|part| part.global_shape.is_empty())
                    .for_each(|part| part.values.clear())
            },
            ..SOUND
        },
    ),
    (
        "last-box-per-rank",
        Model {
            on_parts: |parts| {
                parts.reverse();
                dedup_by(parts, |part| rank(part))
            },
            ..SOUND
        },
    ),
    (
        "complex-half-width",
        Model {
            on_parts: |parts| {
                parts
                    .iter_mut()
                    .filter(|part| part.dtype == Dtype::Complex64)
                    .for_each(|part| part.values.truncate(part.values.len() / 2))
            },
            ..SOUND
        },
    ),
    (
        "replicas-compared-as-numbers",
        Model {
            replicas_agree: |members| {
                members[1..].iter().all(|member| {
                    equal_by(&member.values, &members[0].values, |a, b| {
                        member.dtype.number(a) == member.dtype.number(b)
                    })
                })
            },
            ..SOUND
        },
    ),
    (
        "replicas-blended",
        Model {
            replicas_agree: |_| true,
            on_parts: blend_replicas,
            ..SOUND
        },
    ),
    (
        "short-shard-shifts",
        Model {
            payload_is_sound: |piece, array| {
                array.is_some_and(|array| {
                    array.is_whole()
                        && array.dtype == piece.dtype
                        && (is_flat(piece) || array.shape == piece.payload_shape())
                })
            },
            ..SOUND
        },
    ),
    (
        "empty-tensors-tied",
        Model {
            on_tensors: |work, tensors| {
                alias_by(work, tensors, |f| {
                    f.piece.global_shape.contains(&0).then_some(())
                })
            },
            ..SOUND
        },
    ),
];

fn is_flat(piece: &Piece) -> bool {
    piece
        .view
        .as_ref()
        .is_some_and(|view| view.payload_shape.len() == 1)
}

fn is_one_tensor(pieces: &[&mut Piece]) -> bool {
    pieces
        .iter()
        .all(|piece| piece.logical_tensor_id == pieces[0].logical_tensor_id)
}

fn shape_from_furthest_end(work: &mut Work) {
    let all: Vec<Piece> = work
        .source
        .iter()
        .map(|fragment| fragment.piece.clone())
        .collect();
    sources(work, |piece| {
        let siblings = || {
            all.iter()
                .filter(|other| other.logical_tensor_id == piece.logical_tensor_id)
        };
        let end = |axis: usize| {
            siblings()
                .map(|other| other.element_offset[axis] + other.element_extent[axis])
                .max()
                .unwrap_or(0)
        };
        piece.global_shape = (0..piece.global_shape.len()).map(end).collect();
    });
}

fn concatenate_replicas(parts: &mut Vec<Part>) {
    if let (copies @ 2.., Some(&rows)) = (
        parts[0].fragment.replica.member_count,
        parts[0].global_shape.first(),
    ) {
        parts.iter_mut().for_each(|part| {
            part.fragment.piece.element_offset[0] += rows * part.fragment.replica.member_index
        });
        resize_axis(parts, 0, rows * copies);
    }
}

fn keep_one_of_equal_shards(parts: &mut Vec<Part>) {
    if parts
        .iter()
        .all(|part| part.values == parts[0].values && !part.is_empty())
    {
        parts.truncate(1);
        let piece = &mut parts[0].fragment.piece;
        piece.global_shape = piece.element_extent.clone();
        piece.element_offset.fill(0);
    }
}

/// Joins the padded shards along rows, and trims only the result.
fn keep_padding(work: &mut Work) {
    let mut ends = std::collections::BTreeMap::new();
    work.source
        .sort_by_key(|fragment| fragment.piece.element_offset.clone());
    let is_row_shard = |piece: &Piece| {
        piece.view.is_none()
            && !piece.local_shape.is_empty()
            && piece.local_shape[1..] == piece.global_shape[1..]
    };
    for fragment in work
        .source
        .iter_mut()
        .filter(|fragment| is_row_shard(&fragment.piece) && fragment.replica.member_count == 1)
    {
        let piece = &mut fragment.piece;
        let kept = ends.entry(piece.logical_tensor_id.clone()).or_insert(0);
        piece.element_offset[0] += *kept;
        *kept += piece.local_shape[0] - piece.element_extent[0];
        (piece.element_extent[0], piece.padding.before[0]) = (piece.local_shape[0], 0);
    }
}

fn close_up(sharing: Vec<&mut Piece>) {
    let (mut at, mut last_start) = (0, None);
    for piece in sharing.into_iter().filter(|piece| is_flat(piece)) {
        let (start, elements) = (piece.stored_at().0, piece.elements());
        // An alias has the place of the tensor before it.
        at -= if last_start.replace(start) == Some(start) {
            elements
        } else {
            0
        };
        piece.view.iter_mut().for_each(|view| view.offset = at);
        at += elements;
    }
}

/// Every shard but the last is taken at its stored length.
fn keep_all_but_the_last_padding(parts: &mut Vec<Part>) {
    if parts[0].global_shape.len() == 1
        && single_cut(parts).is_some()
        && parts
            .iter()
            .all(|part| part.payload_shape() == parts[0].payload_shape())
    {
        let (stored, last) = (
            parts[0].payload_shape()[0],
            parts
                .iter()
                .max_by_key(|part| rank(part))
                .map_or(0, |part| part.elements()),
        );
        if parts.iter().any(|part| part.is_empty()) {
            let len = stored * (parts.len() as u64 - 1) + last;
            resize_axis(parts, 0, len);
        }
    }
}

/// Rank r gets head r mod heads, where it should get r / (ranks / heads).
fn deal_heads_in_turn(work: &mut Work) {
    let ranks = work.target.iter().map(rank).max().unwrap_or(0) + 1;
    targets(work, |piece| {
        let is_row_shard = piece.view.is_none()
            && piece.topology_coordinates.len() == 2
            && piece.element_extent.first() > Some(&0);
        let heads = if is_row_shard {
            piece.global_shape[0] / piece.element_extent[0]
        } else {
            0
        };
        if (2..ranks).contains(&heads)
            && heads * piece.element_extent[0] == piece.global_shape[0]
            && ranks.is_multiple_of(heads)
        {
            piece.element_offset[0] = rank(piece) % heads * piece.element_extent[0];
        }
    });
}

fn join_flat(parts: &mut Vec<Part>) {
    let (values, first) = (
        parts.iter().flat_map(|part| part.values.clone()).collect(),
        parts[0].clone(),
    );
    let piece = first
        .fragment
        .piece
        .clone()
        .with_box(&vec![0; first.global_shape.len()], &first.global_shape);
    *parts = vec![Part {
        fragment: reshardcheck_format::Fragment {
            piece,
            ..first.fragment
        },
        values,
    }];
}

/// A shard that starts in a block that its neighbour also has is given the scales from the next block on.
fn round_shared_rows_up(work: &mut Work) {
    let all = work.target.clone();
    targets(work, |piece| {
        let starts_inside = |other: &Piece| {
            let is_earlier = other.logical_tensor_id == piece.logical_tensor_id
                && other.element_offset < piece.element_offset;
            is_earlier
                && !piece.is_empty()
                && global_positions(other).contains(&global_positions(piece)[0])
        };
        if piece.elements() < 1000 && all.iter().any(starts_inside) {
            piece.element_offset[0] += 1;
        }
    });
}

fn glob_files(work: &mut Work) {
    let unlisted: Vec<String> = work
        .files
        .keys()
        .filter(|name| !any_source(work, |f| f.piece.payload_file == **name))
        .cloned()
        .collect();
    for stale in unlisted
        .iter()
        .filter_map(|name| work.files.remove(name))
        .collect::<Vec<_>>()
    {
        let overwritten = |(key, array): (&String, &mut Array)| {
            stale
                .get(key)
                .into_iter()
                .for_each(|stale| *array = stale.clone())
        };
        work.files.values_mut().flatten().for_each(overwritten);
    }
}

fn blend_replicas(parts: &mut Vec<Part>) {
    // Later replicas are placed last, and each gives less than the one before.
    parts.sort_by_key(|part| part.fragment.replica.member_index);
    for Part { fragment, values } in parts {
        let (index, members) = (
            fragment.replica.member_index as usize,
            fragment.replica.member_count as usize,
        );
        values.truncate(values.len() - values.len() * index / members);
    }
}
