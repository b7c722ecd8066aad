//! Faults that change dtypes or values.

use half::{bf16, f16};
use reshardcheck_core::Dtype::{self, *};

use crate::fault::{Fault, on_parts, on_tensors, raises};
use crate::loaded_job::{Array, Arrays, FragmentValues, LoadedJob};
use crate::steps::*;

pub(super) const FAULTS: &[Fault] = &[
    on_tensors("cast-through-float32", |_, all| {
        map_bits(all, through_float32)
    }),
    on_tensors("cast-through-float64", |_, all| {
        map_bits(all, |dtype, bits| round_trip(dtype, bits, |value| value))
    }),
    on_tensors("bfloat16-through-float16", |_, all| {
        change(all, Bfloat16, through_float16)
    }),
    on_tensors("nan-made-canonical", |_, all| {
        change_nans(all, Float32, |_| 0x7fc0_0000)
    }),
    on_tensors("signalling-nan-made-quiet", |_, all| {
        change_nans(all, Float16, |bits| bits | 0x200)
    }),
    on_tensors("float8-nan-made-canonical", |_, all| {
        change_nans(all, Float8E4m3fn, |_| 0x7f)
    }),
    on_tensors("shards-added-into-zeros", |_, all| {
        change(all, Float32, |bits| if bits == 1 << 31 { 0 } else { bits })
    }),
    on_tensors("subnormals-flushed", |_, all| {
        change(all, Float32, flush_subnormal)
    }),
    on_tensors("infinities-clamped", |_, all| {
        change(all, Float64, |bits| {
            bits - u64::from(f64::from_bits(bits).is_infinite())
        })
    }),
    on_tensors("uint64-clamped-to-signed", |_, all| {
        change(all, Uint64, |bits| bits.min(i64::MAX as u64))
    }),
    on_tensors("int16-byte-swapped", |_, all| {
        change(all, Int16, |bits| (bits as u16).swap_bytes().into())
    }),
    on_tensors("imaginary-part-dropped", |_, all| {
        change(all, Complex64, |bits| bits & 0xffff_ffff)
    }),
    on_tensors("float4-pairs-swapped", |_, all| {
        change(all, Float4E2m1fnX2, |bits| {
            (bits as u8).rotate_left(4).into()
        })
    }),
    on_tensors("bool-written-as-uint8", |_, all| relabel(all, Bool, Uint8)),
    on_tensors("uint32-written-as-signed", |_, all| {
        relabel(all, Uint32, Int32)
    }),
    on_tensors("fnuz-matched-by-prefix", |_, all| {
        relabel(all, Float8E4m3fnuz, Float8E4m3fn)
    }),
    on_tensors("dtype-of-first-tensor", label_all_like_the_first),
    on_parts("replicas-summed", sum_replicas),
    raises("non-finite-refused", |job| any_payload(job, has_nan)),
    raises("zero-shard-taken-as-missing", |job| {
        any_payload(job, is_all_zeros)
    }),
];

fn change(tensors: &mut Arrays, only: Dtype, change: fn(u64) -> u64) {
    map_bits(
        tensors,
        |dtype, bits| if dtype == only { change(bits) } else { bits },
    );
}

fn change_nans(tensors: &mut Arrays, only: Dtype, change: fn(u64) -> u64) {
    map_bits(tensors, |dtype, bits| {
        if dtype == only && dtype.number(bits).is_nan() {
            change(bits)
        } else {
            bits
        }
    });
}

fn through_float32(dtype: Dtype, bits: u64) -> u64 {
    round_trip(dtype, bits, |value| f64::from(value as f32))
}

fn through_float16(bits: u64) -> u64 {
    let rounded = f16::from_f64(Bfloat16.number(bits)).to_f64();
    bf16::from_f64(rounded).to_bits().into()
}

fn flush_subnormal(bits: u64) -> u64 {
    if bits & 0x7f80_0000 == 0 {
        bits & 1 << 31
    } else {
        bits
    }
}

fn relabel(tensors: &mut Arrays, from: Dtype, to: Dtype) {
    for array in tensors.values_mut().filter(|array| array.dtype == from) {
        array.dtype = to;
    }
}

fn label_all_like_the_first(job: &LoadedJob, tensors: &mut Arrays) {
    for array in tensors.values_mut() {
        array.dtype = job.source[0].piece.dtype;
    }
}

fn sum_replicas(parts: &mut Vec<FragmentValues>) {
    for FragmentValues { fragment, values } in parts {
        let copies = fragment.replica.member_count;
        if fragment.piece.dtype == Float32 && copies > 1 {
            for bits in values {
                *bits = (f32::from_bits(*bits as u32) * copies as f32)
                    .to_bits()
                    .into();
            }
        }
    }
}

fn any_payload(job: &LoadedJob, test: fn(&Array) -> bool) -> bool {
    job.files.values().flat_map(Arrays::values).any(test)
}

fn has_nan(array: &Array) -> bool {
    array.dtype.is_float()
        && array
            .values
            .iter()
            .any(|&bits| array.dtype.number(bits).is_nan())
}

fn is_all_zeros(array: &Array) -> bool {
    array.values.len() > 1 && array.values.iter().all(|&bits| bits == 0)
}
