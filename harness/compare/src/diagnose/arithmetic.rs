//! Mistakes that change each element by itself, whatever its position.

use half::{bf16, f16};
use reshardcheck_core::Dtype;

#[derive(Debug)]
pub struct Mistake {
    pub(super) cause: &'static str,
    /// Whether wrong zeros are a sign of it. They show no rounding, though small values round to zero.
    pub(super) shows_as_zeros: bool,
    /// Whether it would turn the first bits into the second. It is asked of right elements too.
    pub(super) explains: fn(Dtype, u64, u64) -> bool,
}

/// The most telling first: when several explain every element, that one is named.
const MISTAKES: &[Mistake] = &[
    Mistake {
        cause: "the sign of zero was lost",
        shows_as_zeros: true,
        explains: |dtype, from, to| {
            from == to || dtype.is_float() && dtype.number(from) == 0.0 && to == 0
        },
    },
    Mistake {
        cause: "NaN payloads were changed",
        shows_as_zeros: false,
        explains: |dtype, from, to| from == to || are_nan(dtype, from, to),
    },
    Mistake {
        cause: "the sign of zero and NaN payloads were changed, as by arithmetic",
        shows_as_zeros: true,
        explains: |dtype, from, to| {
            from == to
                || are_nan(dtype, from, to)
                || dtype.is_float() && dtype.number(from) == dtype.number(to)
        },
    },
    Mistake {
        cause: "subnormal values were flushed to zero",
        shows_as_zeros: true,
        explains: flushed,
    },
    Mistake {
        cause: "values were clamped to the largest finite or signed one",
        shows_as_zeros: false,
        explains: clamped,
    },
    Mistake {
        cause: "rounded through float64",
        shows_as_zeros: false,
        explains: |dtype, from, to| through(dtype, from, to, |value| value),
    },
    Mistake {
        cause: "rounded through float32",
        shows_as_zeros: false,
        explains: |dtype, from, to| through(dtype, from, to, |value| f64::from(value as f32)),
    },
    Mistake {
        cause: "rounded through bfloat16",
        shows_as_zeros: false,
        explains: |dtype, from, to| {
            through(dtype, from, to, |value| {
                bf16::from_f32(value as f32).to_f64()
            })
        },
    },
    Mistake {
        cause: "rounded through float16",
        shows_as_zeros: false,
        explains: |dtype, from, to| {
            through(dtype, from, to, |value| {
                f16::from_f32(value as f32).to_f64()
            })
        },
    },
    Mistake {
        cause: "truncated to bfloat16",
        shows_as_zeros: false,
        explains: |dtype, from, to| dtype == Dtype::Float32 && to == from & 0xffff_0000,
    },
    Mistake {
        cause: "the bytes of each element are in reverse order",
        shows_as_zeros: false,
        explains: |dtype, from, to| to == from.swap_bytes() >> (64 - 8 * dtype.width()),
    },
    Mistake {
        cause: "every value is negated",
        shows_as_zeros: false,
        explains: |dtype, from, to| dtype.is_float() && dtype.number(to) == -dtype.number(from),
    },
    Mistake {
        cause: "values are doubled, as if two copies were added",
        shows_as_zeros: false,
        explains: |dtype, from, to| {
            from == to || dtype.width() > 1 && dtype.number(to) == 2.0 * dtype.number(from)
        },
    },
    Mistake {
        cause: "the imaginary parts were dropped",
        shows_as_zeros: false,
        explains: |dtype, from, to| dtype == Dtype::Complex64 && to == from & 0xffff_ffff,
    },
];

/// A packed element is no one number, so arithmetic explains nothing about it.
pub(super) fn mistakes_in(dtype: Dtype) -> &'static [Mistake] {
    match dtype {
        Dtype::Float4E2m1fnX2 => &[],
        _ => MISTAKES,
    }
}

fn are_nan(dtype: Dtype, from: u64, to: u64) -> bool {
    dtype.is_float() && dtype.number(from).is_nan() && dtype.number(to).is_nan()
}

fn flushed(dtype: Dtype, from: u64, to: u64) -> bool {
    let smallest_normal = match dtype {
        Dtype::Float16 => f16::MIN_POSITIVE.to_f64(),
        Dtype::Float32 | Dtype::Bfloat16 => f64::from(f32::MIN_POSITIVE),
        Dtype::Float64 => f64::MIN_POSITIVE,
        _ => return false,
    };
    if dtype.number(from).abs() < smallest_normal {
        dtype.number(to) == 0.0
    } else {
        from == to
    }
}

fn clamped(dtype: Dtype, from: u64, to: u64) -> bool {
    if dtype.is_integer() && !dtype.is_signed_integer() {
        return to == from.min(u64::MAX >> (65 - 8 * dtype.width()));
    }
    // The largest finite float comes right before infinity.
    to == from - u64::from(dtype.is_float() && dtype.number(from).is_infinite())
}

fn through(dtype: Dtype, from: u64, to: u64, round: fn(f64) -> f64) -> bool {
    if dtype == Dtype::Complex64 {
        return [0, 32].iter().all(|shift| {
            through(
                Dtype::Float32,
                from >> shift & 0xffff_ffff,
                to >> shift & 0xffff_ffff,
                round,
            )
        });
    }
    let rounded = round(dtype.number(from));
    let value_bits = 8 * dtype.width() as i32 - i32::from(dtype.is_signed_integer());
    match dtype.integer(to) {
        // What a cast makes of a value that was rounded up past the type's range is anyone's guess.
        Some(actual) => actual == rounded as i128 || rounded == 2f64.powi(value_bits),
        None => rounded.to_bits() == dtype.number(to).to_bits() || are_nan(dtype, from, to),
    }
}
