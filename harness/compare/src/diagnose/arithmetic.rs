//! Recognises mistakes that change each element on its own, wherever the element is.

use half::{bf16, f16};
use reshardcheck_core::Dtype;

/// A way of changing values that can be recognised from each expected and actual element.
#[derive(Debug)]
pub struct ArithmeticMistake {
    pub(super) cause: &'static str,
    /// Whether wrong zeros are evidence of this mistake. They are no evidence of rounding, even
    /// though small values round to zero.
    pub(super) shows_as_zeros: bool,
    /// Returns whether this mistake would turn the expected bits into the actual bits. It is called
    /// for right elements too.
    pub(super) explains: fn(Dtype, u64, u64) -> bool,
}

/// The known mistakes, most specific first. When several explain every element, the first is named.
const MISTAKES: &[ArithmeticMistake] = &[
    ArithmeticMistake {
        cause: "the sign of zero was lost",
        shows_as_zeros: true,
        explains: |dtype, from, to| {
            from == to || dtype.is_float() && dtype.number(from) == 0.0 && to == 0
        },
    },
    ArithmeticMistake {
        cause: "NaN payloads were changed",
        shows_as_zeros: false,
        explains: |dtype, from, to| from == to || are_nan(dtype, from, to),
    },
    ArithmeticMistake {
        cause: "the sign of zero and NaN payloads were changed, as by arithmetic",
        shows_as_zeros: true,
        explains: |dtype, from, to| {
            from == to
                || are_nan(dtype, from, to)
                || dtype.is_float() && dtype.number(from) == dtype.number(to)
        },
    },
    ArithmeticMistake {
        cause: "subnormal values were flushed to zero",
        shows_as_zeros: true,
        explains: is_flushed,
    },
    ArithmeticMistake {
        cause: "values were clamped to the largest finite or signed one",
        shows_as_zeros: false,
        explains: is_clamped,
    },
    ArithmeticMistake {
        cause: "rounded through float64",
        shows_as_zeros: false,
        explains: |dtype, from, to| is_rounded_through(dtype, from, to, |value| value),
    },
    ArithmeticMistake {
        cause: "rounded through float32",
        shows_as_zeros: false,
        explains: |dtype, from, to| {
            is_rounded_through(dtype, from, to, |value| f64::from(value as f32))
        },
    },
    ArithmeticMistake {
        cause: "rounded through bfloat16",
        shows_as_zeros: false,
        explains: |dtype, from, to| {
            is_rounded_through(dtype, from, to, |value| {
                bf16::from_f32(value as f32).to_f64()
            })
        },
    },
    ArithmeticMistake {
        cause: "rounded through float16",
        shows_as_zeros: false,
        explains: |dtype, from, to| {
            is_rounded_through(dtype, from, to, |value| {
                f16::from_f32(value as f32).to_f64()
            })
        },
    },
    ArithmeticMistake {
        cause: "truncated to bfloat16",
        shows_as_zeros: false,
        explains: |dtype, from, to| dtype == Dtype::Float32 && to == from & 0xffff_0000,
    },
    ArithmeticMistake {
        cause: "the bytes of each element are in reverse order",
        shows_as_zeros: false,
        explains: |dtype, from, to| to == from.swap_bytes() >> (64 - 8 * dtype.width()),
    },
    ArithmeticMistake {
        cause: "every value is negated",
        shows_as_zeros: false,
        explains: |dtype, from, to| dtype.is_float() && dtype.number(to) == -dtype.number(from),
    },
    ArithmeticMistake {
        cause: "values are doubled, as if two copies were added",
        shows_as_zeros: false,
        explains: |dtype, from, to| {
            from == to || dtype.width() > 1 && dtype.number(to) == 2.0 * dtype.number(from)
        },
    },
    ArithmeticMistake {
        cause: "the imaginary parts were dropped",
        shows_as_zeros: false,
        explains: |dtype, from, to| dtype == Dtype::Complex64 && to == from & 0xffff_ffff,
    },
];

/// Returns the mistakes that are possible in `dtype`. A packed element is not a single number, so
/// none applies to it.
pub(super) fn mistakes_in(dtype: Dtype) -> &'static [ArithmeticMistake] {
    match dtype {
        Dtype::Float4E2m1fnX2 => &[],
        _ => MISTAKES,
    }
}

fn are_nan(dtype: Dtype, from: u64, to: u64) -> bool {
    dtype.is_float() && dtype.number(from).is_nan() && dtype.number(to).is_nan()
}

fn is_flushed(dtype: Dtype, from: u64, to: u64) -> bool {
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

fn is_clamped(dtype: Dtype, from: u64, to: u64) -> bool {
    if dtype.is_integer() && !dtype.is_signed_integer() {
        return to == from.min(u64::MAX >> (65 - 8 * dtype.width()));
    }
    // The bit pattern of the largest finite float is one less than that of infinity.
    to == from - u64::from(dtype.is_float() && dtype.number(from).is_infinite())
}

fn is_rounded_through(dtype: Dtype, from: u64, to: u64, round: fn(f64) -> f64) -> bool {
    if dtype == Dtype::Complex64 {
        return [0, 32].iter().all(|shift| {
            is_rounded_through(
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
        // A value that was rounded up past the integer type's range may be cast to anything.
        Some(actual) => actual == rounded as i128 || rounded == 2f64.powi(value_bits),
        None => rounded.to_bits() == dtype.number(to).to_bits() || are_nan(dtype, from, to),
    }
}
