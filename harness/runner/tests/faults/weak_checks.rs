//! Our own kinds: checks that look sufficient and are not.

use std::collections::BTreeSet;

use reshardcheck_format::{Piece, Role};

use crate::model::{Array, Model, Part, SOUND, Work, count, holders};
use crate::steps::*;

pub(crate) const FAULTS: &[(&str, Model)] = &[
    (
        "coverage-by-count",
        Model {
            is_tiled: |boxes| {
                boxes.iter().map(|piece| piece.elements()).sum::<u64>()
                    == count(&boxes[0].global_shape) as u64
            },
            ..SOUND
        },
    ),
    (
        "coverage-by-count-of-distinct-boxes",
        Model {
            is_tiled: |boxes| {
                distinct(boxes)
                    && boxes.iter().map(|piece| piece.elements()).sum::<u64>()
                        == count(&boxes[0].global_shape) as u64
            },
            ..SOUND
        },
    ),
    (
        "overlaps-allowed",
        Model {
            is_tiled: |boxes| holders(boxes).iter().all(|&count| count > 0),
            ..SOUND
        },
    ),
    (
        "gaps-allowed",
        Model {
            is_tiled: |boxes| holders(boxes).iter().all(|&count| count < 2),
            ..SOUND
        },
    ),
    (
        "gaps-seen-only-at-the-ends",
        Model {
            is_tiled: |boxes| {
                let held = holders(boxes);
                held.iter().all(|&count| count < 2)
                    && held.first() != Some(&0)
                    && held.last() != Some(&0)
            },
            ..SOUND
        },
    ),
    (
        "leading-gap-allowed",
        Model {
            is_tiled: |boxes| {
                let held = holders(boxes);
                held.iter()
                    .skip_while(|&&count| count == 0)
                    .all(|&count| count == 1)
                    && held.last() != Some(&0)
            },
            ..SOUND
        },
    ),
    (
        "coverage-by-axis-projections",
        Model {
            is_tiled: |boxes| {
                holders(boxes).iter().all(|&count| count < 2)
                    && (0..boxes[0].global_shape.len()).all(|axis| covers_axis(boxes, axis))
            },
            ..SOUND
        },
    ),
    (
        "equal-boxes-taken-as-replicas",
        Model {
            is_tiled: |boxes| {
                let mut boxes = boxes.to_vec();
                dedup_by(&mut boxes, |piece| {
                    (piece.element_offset.clone(), piece.element_extent.clone())
                });
                (SOUND.is_tiled)(&boxes)
            },
            ..SOUND
        },
    ),
    (
        "lone-box-not-checked",
        Model {
            is_tiled: |boxes| boxes.len() == 1 || (SOUND.is_tiled)(boxes),
            ..SOUND
        },
    ),
    (
        "views-not-checked-for-coverage",
        Model {
            is_tiled: |boxes| boxes[0].view.is_some() || (SOUND.is_tiled)(boxes),
            ..SOUND
        },
    ),
    (
        "gaps-found-by-nan-fill",
        Model {
            is_tiled: |boxes| {
                holders(boxes)
                    .iter()
                    .all(|&count| count == 1 || count == 0 && !boxes[0].dtype.is_float())
            },
            ..SOUND
        },
    ),
    (
        "third-axis-not-checked",
        Model {
            is_tiled: |boxes| boxes[0].global_shape.len() > 2 || (SOUND.is_tiled)(boxes),
            ..SOUND
        },
    ),
    (
        "many-boxes-not-checked",
        Model {
            is_tiled: |boxes| boxes.len() > 8 || (SOUND.is_tiled)(boxes),
            ..SOUND
        },
    ),
    (
        "padding-counted-as-cover",
        Model {
            is_tiled: |boxes| {
                boxes.iter().any(|piece| !piece.padding.is_zero())
                    && holders(boxes).iter().all(|&count| count < 2)
                    || (SOUND.is_tiled)(boxes)
            },
            ..SOUND
        },
    ),
    (
        "payload-shape-by-count",
        Model {
            payload_is_sound: |piece, array| {
                sound_but(array, |array| {
                    array.dtype == piece.dtype
                        && count(&array.shape) == count(piece.payload_shape())
                })
            },
            ..SOUND
        },
    ),
    (
        "long-payload-trimmed",
        Model {
            payload_is_sound: |piece, array| {
                sound_but(array, |array| {
                    array.dtype == piece.dtype
                        && array.shape.len() == piece.payload_shape().len()
                        && array
                            .shape
                            .iter()
                            .zip(piece.payload_shape())
                            .all(|(got, declared)| got >= declared)
                })
            },
            ..SOUND
        },
    ),
    (
        "payload-squeezed",
        Model {
            payload_is_sound: |piece, array| {
                sound_but(array, |array| {
                    array.dtype == piece.dtype
                        && array
                            .shape
                            .iter()
                            .filter(|&&size| size != 1)
                            .eq(piece.payload_shape().iter().filter(|&&size| size != 1))
                })
            },
            ..SOUND
        },
    ),
    (
        "payload-dtype-by-width",
        Model {
            payload_is_sound: |piece, array| {
                sound_but(array, |array| {
                    array.dtype.width() == piece.dtype.width()
                        && array.shape == piece.payload_shape()
                })
            },
            ..SOUND
        },
    ),
    (
        "float-payloads-cast",
        Model {
            payload_is_sound: |piece, array| {
                sound_but(array, |array| {
                    (array.dtype == piece.dtype || array.dtype.is_float() && piece.dtype.is_float())
                        && array.shape == piece.payload_shape()
                })
            },
            ..SOUND
        },
    ),
    (
        "only-needed-bytes-read",
        Model {
            payload_is_sound: |piece, array| {
                array.is_some_and(|array| {
                    (array.dtype, &*array.shape) == (piece.dtype, piece.payload_shape())
                        && crate::model::stored_positions(piece)
                            .iter()
                            .all(|&at| at < array.values.len())
                })
            },
            ..SOUND
        },
    ),
    (
        "missing-key-skipped",
        Model {
            on_load: fill_missing_keys,
            ..SOUND
        },
    ),
    (
        "missing-replica-file-skipped",
        Model {
            on_load: |work| {
                let files: BTreeSet<String> = work.files.keys().cloned().collect();
                work.source.retain(|f| {
                    f.replica.member_index == 0 || files.contains(&f.piece.payload_file)
                })
            },
            ..SOUND
        },
    ),
    (
        "only-two-replicas-compared",
        Model {
            replicas_agree: |members| (SOUND.replicas_agree)(&members[..members.len().min(2)]),
            ..SOUND
        },
    ),
    (
        "only-outer-replicas-compared",
        Model {
            replicas_agree: |members| members[0].values == members[members.len() - 1].values,
            ..SOUND
        },
    ),
    (
        "replicas-settled-by-majority",
        Model {
            replicas_agree: |members| {
                members.iter().any(|one| {
                    2 * members
                        .iter()
                        .filter(|other| other.values == one.values)
                        .count()
                        > members.len()
                })
            },
            ..SOUND
        },
    ),
    (
        "replicas-compared-with-tolerance",
        Model {
            replicas_agree: |members| {
                agree_by(members, |a, b| {
                    equal_by(&a.values, &b.values, |x, y| is_close(a.dtype, x, y))
                })
            },
            ..SOUND
        },
    ),
    (
        "replicas-equal-as-bits-or-numbers",
        Model {
            replicas_agree: |members| {
                agree_by(members, |a, b| {
                    equal_by(&a.values, &b.values, |x, y| {
                        x == y || a.dtype.is_float() && a.dtype.number(x) == a.dtype.number(y)
                    })
                })
            },
            ..SOUND
        },
    ),
    (
        "replica-nans-all-equal",
        Model {
            replicas_agree: |members| {
                agree_by(members, |a, b| {
                    equal_by(&a.values, &b.values, |x, y| {
                        x == y || a.dtype.number(x).is_nan() && a.dtype.number(y).is_nan()
                    })
                })
            },
            ..SOUND
        },
    ),
    (
        "replicas-compared-by-sum",
        Model {
            replicas_agree: |members| {
                agree_by(members, |a, b| checksum(&a.values) == checksum(&b.values))
            },
            ..SOUND
        },
    ),
    (
        "replicas-compared-by-first-64-kib",
        Model {
            replicas_agree: |members| {
                agree_by(members, |a, b| {
                    a.values
                        .iter()
                        .take(1 << 14)
                        .eq(b.values.iter().take(1 << 14))
                })
            },
            ..SOUND
        },
    ),
    (
        "replicas-compared-by-declared-digest",
        Model {
            replicas_agree: |members| {
                agree_by(members, |a, b| {
                    a.fragment.fragment_digest == b.fragment.fragment_digest
                })
            },
            ..SOUND
        },
    ),
    (
        "integer-replicas-not-compared",
        Model {
            replicas_agree: |members| {
                !members[0].dtype.is_float() || (SOUND.replicas_agree)(members)
            },
            ..SOUND
        },
    ),
    (
        "buffer-replicas-not-compared",
        Model {
            replicas_agree: |members| {
                members[0].fragment.role != Role::Parameter || (SOUND.replicas_agree)(members)
            },
            ..SOUND
        },
    ),
    (
        "scalar-replicas-not-compared",
        Model {
            replicas_agree: |members| {
                members[0].global_shape.is_empty() || (SOUND.replicas_agree)(members)
            },
            ..SOUND
        },
    ),
    (
        "only-whole-replicas-compared",
        Model {
            replicas_agree: |members| {
                members[0].element_extent != members[0].global_shape
                    || (SOUND.replicas_agree)(members)
            },
            ..SOUND
        },
    ),
    (
        "replica-views-not-compared",
        Model {
            replicas_agree: |members| members[0].view.is_some() || (SOUND.replicas_agree)(members),
            ..SOUND
        },
    ),
    (
        "ties-not-compared",
        Model {
            ties_agree: |_| true,
            ..SOUND
        },
    ),
    (
        "only-two-tied-tensors-compared",
        Model {
            ties_agree: |members| members[0] == members[1],
            ..SOUND
        },
    ),
    (
        "ties-compared-as-numbers",
        Model {
            ties_agree: |members| {
                members[1..].iter().all(|other| {
                    equal_by(&other.values, &members[0].values, |a, b| {
                        other.dtype.number(a) == other.dtype.number(b)
                    })
                })
            },
            ..SOUND
        },
    ),
    (
        "ties-compared-with-tolerance",
        Model {
            ties_agree: |members| {
                members.iter().all(|other| {
                    equal_by(&other.values, &members[0].values, |a, b| {
                        is_close(other.dtype, a, b)
                    })
                })
            },
            ..SOUND
        },
    ),
    (
        "ties-compared-by-sum",
        Model {
            ties_agree: |members| {
                members
                    .iter()
                    .all(|other| checksum(&other.values) == checksum(&members[0].values))
            },
            ..SOUND
        },
    ),
    (
        "ties-compared-by-first-element",
        Model {
            ties_agree: |members| {
                members
                    .iter()
                    .all(|other| other.values.first() == members[0].values.first())
            },
            ..SOUND
        },
    ),
];

fn distinct(boxes: &[&Piece]) -> bool {
    let filled = || boxes.iter().filter(|piece| !piece.is_empty());
    filled()
        .map(|piece| &piece.element_offset)
        .collect::<BTreeSet<_>>()
        .len()
        == filled().count()
}

fn covers_axis(boxes: &[&Piece], axis: usize) -> bool {
    let holds = |piece: &&Piece, index: u64| {
        index.wrapping_sub(piece.element_offset[axis]) < piece.element_extent[axis]
    };
    (0..boxes[0].global_shape[axis]).all(|index| boxes.iter().any(|piece| holds(piece, index)))
}

fn sound_but(array: Option<&Array>, matches: impl Fn(&Array) -> bool) -> bool {
    array.is_some_and(|array| array.is_whole() && matches(array))
}

fn agree_by(members: &[&Part], agree: impl Fn(&Part, &Part) -> bool) -> bool {
    members[1..].iter().all(|member| agree(member, members[0]))
}

fn checksum(values: &[u64]) -> u64 {
    values.iter().fold(0, |sum, &bits| sum.wrapping_add(bits))
}

fn fill_missing_keys(Work { source, files, .. }: &mut Work) {
    for piece in source.iter().map(|fragment| &fragment.piece) {
        if let Some(arrays) = files.get_mut(&piece.payload_file) {
            arrays
                .entry(piece.payload_key.clone())
                .or_insert_with(|| Array::zeros(piece.dtype, piece.payload_shape()));
        }
    }
}
