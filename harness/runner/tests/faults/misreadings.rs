//! Our own kinds: each field of the format, misread or trusted too far.

use half::f16;
use reshardcheck_format::{Dtype, PaddingSemantic, Role, row_major_strides};

use crate::model::{Model, Output, Part, SOUND, Work, index_in};
use crate::steps::*;

pub(crate) const FAULTS: &[(&str, Model)] = &[
    // dtype
    (
        "cast-through-float32",
        Model {
            on_tensors: |_, all| {
                map_bits(
                    all,
                    |_| true,
                    |dtype, bits| round_trip(dtype, bits, |value| f64::from(value as f32)),
                )
            },
            ..SOUND
        },
    ),
    (
        "cast-through-float64",
        Model {
            on_tensors: |_, all| {
                map_bits(all, Dtype::is_integer, |dtype, bits| {
                    round_trip(dtype, bits, |value| value)
                })
            },
            ..SOUND
        },
    ),
    (
        "bfloat16-through-float16",
        Model {
            on_tensors: |_, all| {
                map_bits(
                    all,
                    |dtype| dtype == Dtype::Bfloat16,
                    |dtype, bits| {
                        half::bf16::from_f64(f16::from_f64(dtype.number(bits)).to_f64())
                            .to_bits()
                            .into()
                    },
                )
            },
            ..SOUND
        },
    ),
    (
        "nan-made-canonical",
        Model {
            on_tensors: |_, all| {
                map_bits(
                    all,
                    |dtype| dtype == Dtype::Float32,
                    |dtype, bits| {
                        if dtype.number(bits).is_nan() {
                            0x7fc0_0000
                        } else {
                            bits
                        }
                    },
                )
            },
            ..SOUND
        },
    ),
    (
        "signalling-nan-made-quiet",
        Model {
            on_tensors: |_, all| {
                map_bits(
                    all,
                    |dtype| dtype == Dtype::Float16,
                    |dtype, bits| {
                        if dtype.number(bits).is_nan() {
                            bits | 0x200
                        } else {
                            bits
                        }
                    },
                )
            },
            ..SOUND
        },
    ),
    (
        "float8-nan-made-canonical",
        Model {
            on_tensors: |_, all| {
                map_bits(
                    all,
                    |dtype| dtype == Dtype::Float8E4m3fn,
                    |_, bits| if bits == 0xff { 0x7f } else { bits },
                )
            },
            ..SOUND
        },
    ),
    (
        "shards-added-into-zeros",
        Model {
            on_tensors: |_, all| {
                map_bits(
                    all,
                    |dtype| dtype == Dtype::Float32,
                    |_, bits| if bits == 1 << 31 { 0 } else { bits },
                )
            },
            ..SOUND
        },
    ),
    (
        "subnormals-flushed",
        Model {
            on_tensors: |_, all| {
                map_bits(
                    all,
                    |dtype| dtype == Dtype::Float32,
                    |_, bits| {
                        if bits & 0x7f80_0000 == 0 {
                            bits & 1 << 31
                        } else {
                            bits
                        }
                    },
                )
            },
            ..SOUND
        },
    ),
    (
        "infinities-clamped",
        Model {
            on_tensors: |_, all| {
                map_bits(
                    all,
                    |dtype| dtype == Dtype::Float64,
                    |dtype, bits| bits - u64::from(dtype.number(bits).is_infinite()),
                )
            },
            ..SOUND
        },
    ),
    (
        "uint64-clamped-to-signed",
        Model {
            on_tensors: |_, all| {
                map_bits(
                    all,
                    |dtype| dtype == Dtype::Uint64,
                    |_, bits| bits.min(i64::MAX as u64),
                )
            },
            ..SOUND
        },
    ),
    (
        "int16-byte-swapped",
        Model {
            on_tensors: |_, all| {
                map_bits(
                    all,
                    |dtype| dtype == Dtype::Int16,
                    |_, bits| (bits as u16).swap_bytes().into(),
                )
            },
            ..SOUND
        },
    ),
    (
        "imaginary-part-dropped",
        Model {
            on_tensors: |_, all| {
                map_bits(
                    all,
                    |dtype| dtype == Dtype::Complex64,
                    |_, bits| bits & 0xffff_ffff,
                )
            },
            ..SOUND
        },
    ),
    (
        "bool-written-as-uint8",
        Model {
            on_tensors: |_, all| relabel(all, Dtype::Bool, Dtype::Uint8),
            ..SOUND
        },
    ),
    (
        "uint32-written-as-signed",
        Model {
            on_tensors: |_, all| relabel(all, Dtype::Uint32, Dtype::Int32),
            ..SOUND
        },
    ),
    (
        "fnuz-matched-by-prefix",
        Model {
            on_tensors: |_, all| relabel(all, Dtype::Float8E4m3fnuz, Dtype::Float8E4m3fn),
            ..SOUND
        },
    ),
    (
        "dtype-of-first-tensor",
        Model {
            on_tensors: |work, all| {
                all.values_mut()
                    .for_each(|array| array.dtype = work.source[0].piece.dtype)
            },
            ..SOUND
        },
    ),
    (
        "non-finite-refused",
        Model {
            raises: |work| {
                work.files.values().flatten().any(|(_, array)| {
                    array.dtype.is_float()
                        && array
                            .values
                            .iter()
                            .take(64)
                            .any(|&bits| array.dtype.number(bits).is_nan())
                })
            },
            ..SOUND
        },
    ),
    (
        "zero-shard-taken-as-missing",
        Model {
            raises: |work| {
                work.files.values().flatten().any(|(_, array)| {
                    array.values.len() > 1 && array.values.iter().all(|&bits| bits == 0)
                })
            },
            ..SOUND
        },
    ),
    // global_shape, element_offset, element_extent
    (
        "unit-axes-squeezed",
        Model {
            on_output: |_, output| {
                output
                    .values_mut()
                    .flatten()
                    .for_each(|(_, array)| array.shape.retain(|&size| size != 1))
            },
            ..SOUND
        },
    ),
    (
        "at-most-four-axes",
        Model {
            raises: |work| any_source(work, |f| f.piece.global_shape.len() > 4),
            ..SOUND
        },
    ),
    (
        "third-axis-offset-ignored",
        Model {
            on_plan: |work| {
                sources(work, |piece| {
                    piece
                        .element_offset
                        .iter_mut()
                        .skip(2)
                        .for_each(|offset| *offset = 0)
                })
            },
            ..SOUND
        },
    ),
    (
        "zero-size-tensors-dropped",
        Model {
            on_tensors: |_, all| all.retain(|_, array| !array.values.is_empty()),
            ..SOUND
        },
    ),
    (
        "empty-shard-refused",
        Model {
            raises: |work| {
                any_source(work, |f| {
                    f.piece.is_empty() && !f.piece.global_shape.contains(&0)
                })
            },
            ..SOUND
        },
    ),
    (
        "empty-box-taken-as-overlap",
        Model {
            raises: |work| {
                any_source(work, |empty| {
                    empty.piece.is_empty()
                        && any_source(work, |other| {
                            (0..empty.piece.global_shape.len()).all(|k| {
                                other.fqn == empty.fqn
                                    && other.piece.element_offset[k]
                                        < empty.piece.element_offset[k]
                                            + empty.piece.element_extent[k]
                                    && empty.piece.element_offset[k]
                                        < other.piece.element_offset[k]
                                            + other.piece.element_extent[k]
                            })
                        })
                })
            },
            ..SOUND
        },
    ),
    (
        "last-box-at-an-offset-wins",
        Model {
            on_parts: |parts| {
                parts.reverse();
                dedup_by(parts, |part| part.element_offset.clone())
            },
            ..SOUND
        },
    ),
    (
        "offsets-in-8-bits",
        Model {
            on_plan: |work| {
                sources(work, |piece| {
                    piece
                        .element_offset
                        .iter_mut()
                        .for_each(|offset| *offset &= 0xff)
                })
            },
            ..SOUND
        },
    ),
    (
        "offsets-in-16-bits",
        Model {
            on_plan: |work| {
                sources(work, |piece| {
                    piece
                        .element_offset
                        .iter_mut()
                        .for_each(|offset| *offset &= 0xffff)
                })
            },
            ..SOUND
        },
    ),
    (
        "copy-stops-at-64-kib",
        Model {
            on_parts: |parts| {
                parts
                    .iter_mut()
                    .for_each(|part| part.values.truncate((1 << 16) / part.dtype.width()))
            },
            ..SOUND
        },
    ),
    (
        "copy-stops-at-1-mib",
        Model {
            on_parts: |parts| {
                parts
                    .iter_mut()
                    .for_each(|part| part.values.truncate((1 << 20) / part.dtype.width()))
            },
            ..SOUND
        },
    ),
    (
        "at-most-64-fragments",
        Model {
            on_parts: |parts| parts.truncate(64),
            ..SOUND
        },
    ),
    (
        "offsets-as-torch-chunk",
        Model {
            on_parts: |parts| {
                offset_by(parts, |number, _, len, total| number * len.div_ceil(total))
            },
            ..SOUND
        },
    ),
    (
        "offsets-sorted-as-text",
        Model {
            on_parts: |parts| join_by(parts, |part| format!("{:?}", part.element_offset)),
            ..SOUND
        },
    ),
    (
        "only-grids",
        Model {
            raises: |work| {
                any_source(work, |a| {
                    any_source(work, |b| {
                        a.fqn == b.fqn
                            && a.piece.view.is_none()
                            && !a.piece.is_empty()
                            && !b.piece.is_empty()
                            && (0..a.piece.global_shape.len()).any(|k| {
                                a.piece.element_offset[k] == b.piece.element_offset[k]
                                    && a.piece.element_extent[k] != b.piece.element_extent[k]
                            })
                    })
                })
            },
            ..SOUND
        },
    ),
    // padding
    (
        "padding-before-ignored",
        Model {
            on_plan: |work| sources(work, |piece| piece.padding.before.fill(0)),
            ..SOUND
        },
    ),
    (
        "padding-sides-swapped",
        Model {
            on_plan: |work| {
                sources(work, |piece| {
                    if piece.padding.before.iter().any(|&amount| amount > 0) {
                        piece.padding.before = piece.padding.after.clone()
                    }
                })
            },
            ..SOUND
        },
    ),
    (
        "padding-on-first-axis-only",
        Model {
            on_plan: |work| {
                sources(work, |piece| {
                    (1..piece.local_shape.len()).for_each(|k| {
                        (piece.local_shape[k], piece.padding.before[k]) =
                            (piece.element_extent[k], 0)
                    })
                })
            },
            ..SOUND
        },
    ),
    (
        "model-mapping-padding-refused",
        Model {
            raises: |work| {
                any_source(work, |f| {
                    f.piece.padding.semantic == PaddingSemantic::ModelMappingDeclared
                })
            },
            ..SOUND
        },
    ),
    (
        "padding-told-by-value",
        Model {
            on_parts: |parts| {
                parts
                    .iter_mut()
                    .flat_map(|part| &mut part.values)
                    .filter(|bits| **bits == 0xa5a5_a5a5)
                    .for_each(|bits| *bits = 0)
            },
            ..SOUND
        },
    ),
    (
        "padding-inside-view-ignored",
        Model {
            on_plan: |work| {
                sources(work, |piece| {
                    if piece.view.is_some() {
                        piece.padding.before.fill(0)
                    }
                })
            },
            ..SOUND
        },
    ),
    // view
    (
        "view-offset-ignored",
        Model {
            on_plan: |work| views(source_pieces(work), |view, _, _| view.offset = 0),
            ..SOUND
        },
    ),
    (
        "view-offset-in-floats",
        Model {
            on_plan: |work| {
                views(source_pieces(work), |view, _, dtype| {
                    view.offset = view.offset * 4 / dtype.width() as u64
                })
            },
            ..SOUND
        },
    ),
    (
        "last-stride-taken-as-one",
        Model {
            on_plan: |work| {
                views(source_pieces(work), |view, _, _| {
                    view.strides
                        .iter_mut()
                        .rev()
                        .take(1)
                        .for_each(|stride| *stride = 1)
                })
            },
            ..SOUND
        },
    ),
    (
        "zero-stride-taken-as-one",
        Model {
            on_plan: |work| {
                views(source_pieces(work), |view, _, _| {
                    view.strides
                        .iter_mut()
                        .for_each(|stride| *stride = 1.max(*stride))
                })
            },
            ..SOUND
        },
    ),
    (
        "permutation-inverted",
        Model {
            on_plan: |work| {
                views(source_pieces(work), |view, _, _| {
                    if matches!(view.strides[..], [a, b, c] if a < c && c < b) {
                        view.strides.rotate_left(1)
                    }
                })
            },
            ..SOUND
        },
    ),
    // payload_file, payload_key and the names
    (
        "file-from-shard-file-id",
        Model {
            on_plan: |work| {
                work.source
                    .iter_mut()
                    .for_each(|f| f.piece.payload_file = f.shard_file_id.clone())
            },
            ..SOUND
        },
    ),
    (
        "file-from-rank",
        Model {
            raises: |work| {
                any_source(work, |f| {
                    f.piece.payload_file != format!("rank-{:05}.safetensors", rank(&f.piece))
                })
            },
            ..SOUND
        },
    ),
    (
        "every-rank-needs-a-file",
        Model {
            raises: |work| work.files.len() as u64 != work.world_size,
            ..SOUND
        },
    ),
    (
        "one-file-per-rank",
        Model {
            on_plan: |work| {
                let all = work.source.clone();
                sources(work, |piece| {
                    piece.payload_file = all
                        .iter()
                        .rfind(|f| rank(&f.piece) == rank(piece))
                        .unwrap()
                        .piece
                        .payload_file
                        .clone()
                })
            },
            ..SOUND
        },
    ),
    (
        "hidden-files-skipped",
        Model {
            on_plan: |work| work.files.retain(|name, _| !name.starts_with('.')),
            ..SOUND
        },
    ),
    (
        "tensor-name-tried-as-key",
        Model {
            on_plan: try_the_name_as_key,
            ..SOUND
        },
    ),
    (
        "keys-pooled-across-files",
        Model {
            on_plan: pool_keys,
            ..SOUND
        },
    ),
    (
        "grouped-by-fqn",
        Model {
            on_tensors: |work, all| alias_by(work, all, |f| Some(f.fqn.clone())),
            ..SOUND
        },
    ),
    (
        "written-under-fqn",
        Model {
            on_output: |work, output| {
                rename_keys(output, |key| {
                    work.source
                        .iter()
                        .find(|f| f.piece.logical_tensor_id == key)
                        .map_or(key, |f| &f.fqn)
                        .to_owned()
                })
            },
            ..SOUND
        },
    ),
    (
        "names-lower-cased",
        Model {
            on_tensors: |work, all| {
                alias_by(work, all, |f| {
                    Some(f.fqn.to_lowercase()).filter(|_| f.fqn == f.piece.logical_tensor_id)
                })
            },
            ..SOUND
        },
    ),
    (
        "names-trimmed",
        Model {
            on_output: |_, output| rename_keys(output, |key| key.trim().to_owned()),
            ..SOUND
        },
    ),
    (
        "names-made-file-safe",
        Model {
            on_output: |_, output| rename_keys(output, |key| key.replace('/', "_")),
            ..SOUND
        },
    ),
    (
        "names-read-as-latin-1",
        Model {
            on_output: |_, output| rename_keys(output, |key| key.bytes().map(char::from).collect()),
            ..SOUND
        },
    ),
    (
        "names-cut-at-255",
        Model {
            on_output: |_, output| rename_keys(output, |key| key.chars().take(255).collect()),
            ..SOUND
        },
    ),
    (
        "module-prefix-stripped",
        Model {
            on_output: |_, output| {
                rename_keys(output, |key| key.trim_start_matches("module.").to_owned())
            },
            ..SOUND
        },
    ),
    (
        "optimizer-state-dropped",
        Model {
            on_tensors: |_, all| all.retain(|name, _| !name.starts_with("optimizer")),
            ..SOUND
        },
    ),
    (
        "head-tied-by-name",
        Model {
            on_tensors: |work, all| {
                alias_by(work, all, |f| {
                    (f.fqn.contains("embed") || f.fqn.contains("lm_head"))
                        .then_some(())
                        .filter(|()| f.fqn.ends_with("weight"))
                })
            },
            ..SOUND
        },
    ),
    (
        "fused-by-name",
        Model {
            on_parts: unfuse_by_name,
            ..SOUND
        },
    ),
    // the descriptive fields
    (
        "joined-in-record-order",
        Model {
            on_parts: |parts| join_by(parts, |part| part.fragment.fragment_id.clone()),
            ..SOUND
        },
    ),
    (
        "joined-in-rank-order",
        Model {
            on_parts: |parts| join_by(parts, |part| rank(part)),
            ..SOUND
        },
    ),
    (
        "joined-by-tp-coordinate",
        Model {
            on_parts: |parts| {
                if parts[0].topology_coordinates[0].0 == "tp" {
                    join_by(parts, |part| part.topology_coordinates[0].1)
                }
            },
            ..SOUND
        },
    ),
    (
        "partition-axes-trusted",
        Model {
            on_plan: |work| {
                work.source.iter_mut().for_each(|f| {
                    (0..f.piece.local_shape.len())
                        .filter(|&k| !f.partition_axes.contains(&(k as u64)))
                        .for_each(|k| f.piece.element_offset[k] = 0)
                })
            },
            ..SOUND
        },
    ),
    (
        "buffers-taken-from-one-rank",
        Model {
            on_parts: |parts| {
                if parts[0].fragment.role == Role::PersistentBuffer {
                    parts.truncate(1)
                }
            },
            ..SOUND
        },
    ),
    (
        "adapter-component-dropped",
        Model {
            on_tensors: |work, all| drop_tensors(work, all, |f| f.component_id != "model"),
            ..SOUND
        },
    ),
    (
        "grouped-by-component",
        Model {
            on_parts: |parts| {
                let first = parts[0].fragment.component_id.clone();
                parts.retain(|part| part.fragment.component_id == first)
            },
            ..SOUND
        },
    ),
    (
        "null-digest-refused",
        Model {
            raises: |work| any_source(work, |f| f.fragment_digest.is_none()),
            ..SOUND
        },
    ),
    (
        "shards-deduplicated-by-digest",
        Model {
            on_parts: |parts| {
                dedup_by(parts, |part| {
                    part.fragment
                        .fragment_digest
                        .ok_or(part.fragment.fragment_id.clone())
                })
            },
            ..SOUND
        },
    ),
    // replica and tie_group_id
    (
        "one-box-per-replica-group-id",
        Model {
            on_parts: |parts| {
                dedup_by(parts, |part| {
                    part.fragment
                        .replica
                        .group_id
                        .clone()
                        .ok_or(part.fragment.fragment_id.clone())
                })
            },
            ..SOUND
        },
    ),
    (
        "replicas-summed",
        Model {
            on_parts: |parts| {
                parts
                    .iter_mut()
                    .filter(|part| part.dtype == Dtype::Float32)
                    .for_each(|Part { fragment, values }| {
                        if fragment.replica.member_count > 1 {
                            values.iter_mut().for_each(|bits| {
                                *bits = (f32::from_bits(*bits as u32)
                                    * fragment.replica.member_count as f32)
                                    .to_bits()
                                    .into()
                            })
                        }
                    })
            },
            ..SOUND
        },
    ),
    (
        "replica-padding-compared",
        Model {
            raises: |work| {
                any_source(work, |a| {
                    a.replica.group_id.is_some()
                        && a.piece.view.is_none()
                        && any_source(work, |b| {
                            (&a.fqn, &a.replica.group_id, &a.piece.element_offset)
                                == (&b.fqn, &b.replica.group_id, &b.piece.element_offset)
                                && work.payload(&a.piece) != work.payload(&b.piece)
                        })
                })
            },
            ..SOUND
        },
    ),
    (
        "shared-payload-refused",
        Model {
            raises: |work| {
                any_source(work, |a| {
                    a.piece.view.is_none()
                        && any_source(work, |b| {
                            a.fragment_id != b.fragment_id
                                && (&a.piece.payload_file, &a.piece.payload_key)
                                    == (&b.piece.payload_file, &b.piece.payload_key)
                        })
                })
            },
            ..SOUND
        },
    ),
    (
        "all-ties-are-one",
        Model {
            on_tensors: |work, all| alias_by(work, all, |f| f.tie_group_id.as_ref().map(|_| ())),
            ..SOUND
        },
    ),
    (
        "ties-must-be-cut-alike",
        Model {
            raises: |work| {
                any_source(work, |a| {
                    a.tie_group_id.is_some()
                        && any_source(work, |b| {
                            a.tie_group_id == b.tie_group_id && a.partition_axes != b.partition_axes
                        })
                })
            },
            ..SOUND
        },
    ),
    (
        "equal-tensors-written-once",
        Model {
            on_tensors: |_, all| {
                let mut seen = Vec::new();
                all.retain(|_, array| {
                    array.values.len() > 64
                        || !seen.contains(array) && {
                            seen.push(array.clone());
                            true
                        }
                })
            },
            ..SOUND
        },
    ),
    // target
    (
        "target-padding-uninitialised",
        Model {
            on_output: |work, output| fill_padding(work, output, |_, _| 1),
            ..SOUND
        },
    ),
    (
        "target-padding-repeats-the-edge",
        Model {
            on_output: |work, output| {
                fill_padding(work, output, |array, at| array.values[at.saturating_sub(1)])
            },
            ..SOUND
        },
    ),
    (
        "target-padding-is-a-number",
        Model {
            on_output: |work, output| {
                fill_padding(work, output, |array, _| {
                    if array.dtype == Dtype::Float8E8m0fnu {
                        0x7f
                    } else {
                        0
                    }
                })
            },
            ..SOUND
        },
    ),
    (
        "target-padding-left-out",
        Model {
            on_plan: |work| {
                targets(work, |piece| {
                    if piece.view.is_none() {
                        *piece = piece
                            .clone()
                            .with_box(&piece.element_offset, &piece.element_extent)
                    }
                })
            },
            ..SOUND
        },
    ),
    (
        "target-padding-before-ignored",
        Model {
            on_plan: |work| targets(work, |piece| piece.padding.before.fill(0)),
            ..SOUND
        },
    ),
    (
        "target-strides-ignored",
        Model {
            on_plan: |work| {
                views(&mut work.target, |view, local, _| {
                    view.strides = row_major_strides(local)
                })
            },
            ..SOUND
        },
    ),
    (
        "target-view-offset-ignored",
        Model {
            on_plan: |work| views(&mut work.target, |view, _, _| view.offset = 0),
            ..SOUND
        },
    ),
    (
        "target-gets-the-first-piece",
        Model {
            on_plan: |work| targets(work, |piece| piece.element_offset.fill(0)),
            ..SOUND
        },
    ),
    (
        "target-replicas-written-once",
        Model {
            on_plan: |work| {
                dedup_by(&mut work.target, |piece| {
                    (
                        piece.logical_tensor_id.clone(),
                        piece.element_offset.clone(),
                        piece.element_extent.clone(),
                    )
                })
            },
            ..SOUND
        },
    ),
    (
        "target-slices-cached-by-offset",
        Model {
            on_plan: |work| {
                let all = work.target.clone();
                targets(work, |piece| {
                    piece.element_extent = all
                        .iter()
                        .rfind(|other| {
                            !other.is_empty()
                                && !piece.is_empty()
                                && (&other.logical_tensor_id, &other.element_offset)
                                    == (&piece.logical_tensor_id, &piece.element_offset)
                        })
                        .unwrap_or(piece)
                        .element_extent
                        .clone()
                })
            },
            ..SOUND
        },
    ),
    (
        "target-empty-boxes-skipped",
        Model {
            on_plan: |work| {
                work.target
                    .retain(|piece| !piece.is_empty() || piece.global_shape.contains(&0))
            },
            ..SOUND
        },
    ),
    (
        "target-payload-made-anew-per-box",
        Model {
            on_plan: |work| {
                work.target.reverse();
                dedup_by(&mut work.target, |piece| {
                    (piece.payload_file.clone(), piece.payload_key.clone())
                })
            },
            ..SOUND
        },
    ),
    (
        "target-keyed-by-tensor",
        Model {
            on_plan: |work| {
                targets(work, |piece| {
                    if piece.view.is_none() {
                        piece.payload_key = piece.logical_tensor_id.clone()
                    }
                })
            },
            ..SOUND
        },
    ),
    (
        "target-file-from-rank",
        Model {
            on_plan: |work| {
                targets(work, |piece| {
                    if piece.payload_file != "model.safetensors" {
                        piece.payload_file = format!("rank-{:05}.safetensors", rank(piece))
                    }
                })
            },
            ..SOUND
        },
    ),
    (
        "files-copied-when-boxes-match",
        Model {
            on_output: |work, output| copy_matching_payloads(work, output, true),
            ..SOUND
        },
    ),
    (
        "files-copied-when-shapes-match",
        Model {
            on_output: |work, output| copy_matching_payloads(work, output, false),
            ..SOUND
        },
    ),
    (
        "last-row-of-each-shard-lost",
        Model {
            on_parts: |parts| {
                parts
                    .iter_mut()
                    .filter(|part| part.element_extent.first() > Some(&3))
                    .for_each(lose_last_row)
            },
            ..SOUND
        },
    ),
];

fn try_the_name_as_key(work: &mut Work) {
    let files = work.files.clone();
    sources(work, |piece| {
        if piece.view.is_none() && files[&piece.payload_file].contains_key(&piece.logical_tensor_id)
        {
            piece.payload_key = piece.logical_tensor_id.clone();
        }
    });
}

/// A tensor that is stored whole is looked up in one table of every file's keys.
fn pool_keys(work: &mut Work) {
    let files = work.files.clone();
    sources(work, |piece| {
        let holder = files
            .iter()
            .rfind(|(_, arrays)| arrays.contains_key(&piece.payload_key));
        if let Some((file, _)) = holder.filter(|_| {
            piece.view.is_none()
                && piece.element_extent == piece.global_shape
                && piece.payload_key == piece.logical_tensor_id
        }) {
            piece.payload_file = file.clone();
        }
    });
}

/// Each shard of a tensor named like gate/up is taken to hold half of each.
fn unfuse_by_name(parts: &mut Vec<Part>) {
    let halves = |part: Part| {
        [0, 1].map(|half| {
            let (mut part, len) = (part.clone(), part.values.len() / 2);
            let piece = &mut part.fragment.piece;
            piece.element_offset[0] = (piece.element_offset[0] + half * piece.global_shape[0]) / 2;
            piece.element_extent[0] /= 2;
            part.values = part.values[half as usize * len..][..len].to_vec();
            part
        })
    };
    if parts[0].logical_tensor_id.contains("gate_up")
        && single_cut(parts) == Some(0)
        && parts.iter().all(|part| part.view.is_none())
    {
        *parts = std::mem::take(parts).into_iter().flat_map(halves).collect();
    }
}

fn copy_matching_payloads(work: &Work, output: &mut Output, compares_boxes: bool) {
    for piece in &work.target {
        let has_the_box = any_source(work, |f| {
            let place = |piece: &reshardcheck_format::Piece| {
                (
                    piece.payload_file.clone(),
                    piece.element_offset.clone(),
                    piece.element_extent.clone(),
                )
            };
            f.fqn == piece.logical_tensor_id && place(&f.piece) == place(piece)
        });
        if let Some(stored) = work.payload(piece).filter(|stored| {
            stored.shape == piece.payload_shape() && (has_the_box || !compares_boxes)
        }) {
            output
                .entry(piece.payload_file.clone())
                .or_default()
                .insert(piece.payload_key.clone(), stored.clone());
        }
    }
}

fn lose_last_row(part: &mut Part) {
    let kept = (0..part.values.len())
        .rfind(|&number| index_in(part, number)[0] + 1 < part.element_extent[0]);
    part.values.truncate(kept.map_or(0, |number| number + 1));
}
