//! Looks through every tensor's bytes once, for values that are not finite and for tensors of zeros.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use reshardcheck_core::{Dtype, LogicalTensor};
use reshardcheck_models::name_guesses;
use reshardcheck_support::text::counted;

use super::finding::{CheckCause, CheckFinding};
use crate::wording::name_patterns;

/// The facts about one tensor's values that have been seen so far. Several threads add to it.
#[derive(Default)]
pub(super) struct ValueSummary {
    is_read: AtomicBool,
    has_nonzero: AtomicBool,
    nans: AtomicU64,
    infinities: AtomicU64,
}

impl ValueSummary {
    pub(super) fn add(&self, dtype: Dtype, bytes: &[u8]) {
        self.is_read.store(true, Relaxed);
        if !self.has_nonzero.load(Relaxed) && !is_zero(bytes) {
            self.has_nonzero.store(true, Relaxed);
        }
        let dtype = if dtype == Dtype::Complex64 {
            Dtype::Float32
        } else {
            dtype
        };
        if !has_non_finite(dtype, bytes) {
            return;
        }
        let mut nans = 0;
        let mut infinities = 0;
        for element in bytes.chunks_exact(dtype.width()) {
            let number = dtype.number(Dtype::bits(element));
            nans += u64::from(number.is_nan());
            infinities += u64::from(number.is_infinite());
        }
        self.nans.fetch_add(nans, Relaxed);
        self.infinities.fetch_add(infinities, Relaxed);
    }

    /// Returns whether any of the tensor was read. One that its chunks do not cover never is.
    pub(super) fn is_read(&self) -> bool {
        self.is_read.load(Relaxed)
    }

    pub(super) fn is_zero(&self) -> bool {
        self.is_read() && !self.has_nonzero.load(Relaxed)
    }
}

pub(super) fn is_zero(bytes: &[u8]) -> bool {
    // Without a branch inside a block, the compiler uses vector instructions.
    let mut blocks = bytes.chunks(4096);
    blocks.all(|block| block.iter().fold(0, |all, byte| all | byte) == 0)
}

/// Returns whether any element is NaN or infinite. It looks only at the bits that mark NaN and infinity,
/// so it is as fast as memory is read.
fn has_non_finite(dtype: Dtype, bytes: &[u8]) -> bool {
    match dtype {
        Dtype::Float16 => any_element(bytes, |it| !u16::from_le_bytes(it) & 0x7c00 == 0),
        Dtype::Bfloat16 => any_element(bytes, |it| !u16::from_le_bytes(it) & 0x7f80 == 0),
        Dtype::Float32 => any_element(bytes, |it| !f32::from_le_bytes(it).is_finite()),
        Dtype::Float64 => any_element(bytes, |it| !f64::from_le_bytes(it).is_finite()),
        Dtype::Float8E4m3fn => any_element(bytes, |[it]| !it & 0x7f == 0),
        Dtype::Float8E5m2 => any_element(bytes, |[it]| !it & 0x7c == 0),
        Dtype::Float8E4m3fnuz | Dtype::Float8E5m2fnuz => any_element(bytes, |[it]| it == 0x80),
        Dtype::Float8E8m0fnu => any_element(bytes, |[it]| it == 0xff),
        _ => false,
    }
}

fn any_element<const WIDTH: usize>(bytes: &[u8], is_wanted: impl Fn([u8; WIDTH]) -> bool) -> bool {
    let (elements, _) = bytes.as_chunks::<WIDTH>();
    elements
        .iter()
        .fold(false, |any, &element| any | is_wanted(element))
}

/// Returns one finding for the tensors with NaN, and one for those with infinities.
pub(super) fn non_finite(
    tensors: &[LogicalTensor],
    summaries: &[ValueSummary],
) -> Vec<CheckFinding> {
    let mut nans = AffectedTensors::default();
    let mut infinities = AffectedTensors::default();
    for (tensor, summary) in tensors.iter().zip(summaries) {
        let name = &tensor.name;
        let is_trainers =
            name_guesses::is_training_state(name) && !name_guesses::is_optimizer_state(name);
        if is_trainers || name_guesses::is_buffer(name) || name_guesses::may_hold_garbage(name) {
            continue;
        }
        nans.add(name, summary.nans.load(Relaxed));
        // A lone infinity is how a best loss or a bound starts out.
        if !tensor.shape.is_empty() || name.contains("scale") {
            infinities.add(name, summary.infinities.load(Relaxed));
        }
    }
    let findings = [
        nans.finding("NaN value"),
        infinities.finding("infinite value"),
    ];
    findings.into_iter().flatten().collect()
}

#[derive(Default)]
struct AffectedTensors<'a> {
    names: Vec<&'a str>,
    values: u64,
}

impl<'a> AffectedTensors<'a> {
    fn add(&mut self, name: &'a str, values: u64) {
        if values > 0 {
            self.names.push(name);
            self.values += values;
        }
    }

    fn finding(&self, noun: &str) -> Option<CheckFinding> {
        if self.names.is_empty() {
            return None;
        }
        let message = format!(
            "{} in {}: {}",
            counted(self.values, noun),
            counted(self.names.len(), "tensor"),
            name_patterns(&self.names)
        );
        Some(
            CheckCause::NotFinite
                .because(message)
                .of_tensors(&self.names),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_test_agrees_with_the_value_of_every_narrow_float() {
        for &dtype in Dtype::UNPACKED.iter().filter(|it| it.width() <= 2) {
            for bits in 0..1u64 << (8 * dtype.width()) {
                let bytes = &bits.to_le_bytes()[..dtype.width()];
                let is_finite = dtype.number(bits).is_finite();
                assert_eq!(has_non_finite(dtype, bytes), !is_finite, "{dtype} {bits:x}");
            }
        }
    }

    #[test]
    fn windows_add_up() {
        let summary = ValueSummary::default();
        assert!(!summary.is_zero());
        summary.add(Dtype::Complex64, &[0; 16]);
        assert!(summary.is_zero());
        let values = [1.0, f32::NAN, f32::NEG_INFINITY, f32::NAN].map(f32::to_le_bytes);
        summary.add(Dtype::Complex64, values.as_flattened());
        assert!(!summary.is_zero());
        assert_eq!(
            [summary.nans.into_inner(), summary.infinities.into_inner()],
            [2, 1]
        );
    }
}
