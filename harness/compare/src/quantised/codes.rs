//! Describes the codes and scales of quantised values, and converts stored numbers to `f32`.

use half::f16;
use half::slice::HalfFloatSliceExt;
use reshardcheck_core::Dtype;

/// The values of the sixteen 4-bit floats, which have two bits of exponent and one of mantissa.
pub(super) const FLOAT4_VALUES: [f32; 16] = [
    0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0,
];

/// The range and the spacing of a quantised format's codes.
#[derive(Clone, Copy, Debug)]
pub(super) struct CodeSpacing {
    /// The largest magnitude of a code.
    pub(super) largest: f32,
    /// The step between codes from 1 to 2. It doubles with each power of two, and is 0 for integers.
    relative_step: f32,
    /// The step between the codes nearest to zero.
    smallest_step: f32,
    /// The range that quantisers give to a block however small its values are.
    pub(super) least_range: f32,
}

impl CodeSpacing {
    pub(super) const FLOAT4: Self = Self {
        largest: 6.0,
        relative_step: 0.5,
        smallest_step: 0.5,
        least_range: 0.0,
    };

    pub(super) fn integers(largest: f32) -> Self {
        Self {
            largest,
            relative_step: 0.0,
            smallest_step: 1.0,
            least_range: 0.0,
        }
    }

    /// Returns the spacing of an 8-bit float dtype, or `None` for any other dtype.
    pub(super) fn of_float8(dtype: Dtype) -> Option<Self> {
        let (largest, relative_step) = match dtype {
            Dtype::Float8E4m3fn => (448.0, 0.125),
            Dtype::Float8E4m3fnuz => (240.0, 0.125),
            Dtype::Float8E5m2 | Dtype::Float8E5m2fnuz => (57344.0, 0.25),
            _ => return None,
        };
        Some(Self {
            largest,
            relative_step,
            smallest_step: dtype.number(1) as f32,
            // vLLM's FP8 quantisers keep the scale at or above 1 / (512 * largest).
            least_range: 1.0 / 512.0,
        })
    }

    /// Returns the distance from `code` to the next code away from zero.
    #[inline]
    pub(super) fn step_at(self, code: f32) -> f32 {
        let step = power_of_two_below(code) * self.relative_step;
        // Unlike `f32::max`, this comparison compiles to one vector instruction.
        if step > self.smallest_step {
            step
        } else {
            self.smallest_step
        }
    }
}

/// The numbers that turn one block's codes into values, as `code * factor + offset`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct BlockScale {
    pub(super) factor: f32,
    pub(super) offset: f32,
    /// The most that storing `factor` can have changed it. The codes were computed before that.
    pub(super) factor_error: f32,
    /// The most that storing `offset` can have changed it.
    pub(super) offset_error: f32,
}

impl BlockScale {
    /// Makes a scale without an offset, whose `factor` was stored as `dtype`.
    pub(super) fn new(factor: f32, dtype: Dtype) -> Self {
        Self {
            factor,
            factor_error: rounding_error(factor, dtype),
            ..Self::default()
        }
    }
}

/// Returns the most that rounding to `dtype` can have changed a number that became `rounded`.
pub(super) fn rounding_error(rounded: f32, dtype: Dtype) -> f32 {
    let power = power_of_two_below(rounded);
    match dtype {
        Dtype::Float16 => power.max(f16::MIN_POSITIVE.to_f32()) / 2048.0,
        Dtype::Bfloat16 => power / 256.0,
        // This also covers our own arithmetic, which is in `f32`.
        _ => power * 4.0 * f32::EPSILON,
    }
}

/// Returns the largest power of two that does not exceed the magnitude of `value`.
#[inline]
pub fn power_of_two_below(value: f32) -> f32 {
    f32::from_bits(value.to_bits() & 0x7f80_0000)
}

/// Replaces the content of `out` with the elements in `bytes`, which have a float dtype.
pub fn to_floats(dtype: Dtype, bytes: &[u8], out: &mut Vec<f32>) {
    out.clear();
    match dtype {
        Dtype::Float32 => out.extend(bytes.as_chunks().0.iter().map(|&it| f32::from_le_bytes(it))),
        Dtype::Bfloat16 => {
            let widen = |&it| f32::from_bits(u32::from(u16::from_le_bytes(it)) << 16);
            out.extend(bytes.as_chunks().0.iter().map(widen));
        }
        Dtype::Float16 => {
            let halves: Vec<f16> = bytes
                .as_chunks()
                .0
                .iter()
                .map(|&it| f16::from_le_bytes(it))
                .collect();
            out.resize(halves.len(), 0.0);
            halves.convert_to_f32_slice(out);
        }
        _ => {
            let elements = bytes.chunks_exact(dtype.width());
            out.extend(elements.map(|element| dtype.number(Dtype::bits(element)) as f32));
        }
    }
}
