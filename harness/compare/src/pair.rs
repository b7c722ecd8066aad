//! Brings two tensors to one dtype so that they can be compared.

use reshardcheck_core::Dtype;
use reshardcheck_support::SystemError;

use crate::{Cast, ProgressCallback, TensorValues, is_castable};

/// Two tensors that have been brought to one dtype.
pub struct TensorPair<'a> {
    pub a: TensorValues<'a>,
    pub b: TensorValues<'a>,
    /// The other pairs that a correct cast could have made from the same two tensors.
    alternatives: Vec<[TensorValues<'a>; 2]>,
}

impl<'a> TensorPair<'a> {
    /// Pairs `a` and `b` as they are, or rounds the wider of two float dtypes to the narrower. If
    /// the two are equally wide, either may have been rounded to the other. Returns `None` for any
    /// other two dtypes.
    pub fn in_one_dtype(a: &TensorValues<'a>, b: &TensorValues<'a>) -> Option<Self> {
        let mut pairs = Vec::new();
        if a.dtype() == b.dtype() {
            pairs.push([a.clone(), b.clone()]);
        }
        if let Some(cast) = narrowing(a.dtype(), b.dtype()) {
            pairs.extend(a.roundings(cast).into_iter().map(|a| [a, b.rounded(cast)]));
        }
        if let Some(cast) = narrowing(b.dtype(), a.dtype()) {
            pairs.extend(b.roundings(cast).into_iter().map(|b| [a.rounded(cast), b]));
        }
        let mut pairs = pairs.into_iter();
        let [a, b] = pairs.next()?;
        Some(Self {
            a,
            b,
            alternatives: pairs.collect(),
        })
    }

    pub fn is_equal(&self, progress: ProgressCallback) -> Result<bool, SystemError> {
        self.is_equal_visiting(&|_, block| progress(block.len() as u64))
    }

    /// Works like [`Self::is_equal`], and shows each block that is equal to `visit`, with its dtype.
    pub fn is_equal_visiting(
        &self,
        visit: &(dyn Fn(Dtype, &[u8]) + Sync),
    ) -> Result<bool, SystemError> {
        let agree =
            |a: &TensorValues<'a>, b| a.has_bytes_of_visiting(b, &|block| visit(a.dtype(), block));
        if self.a.shape() != self.b.shape() {
            return Ok(false);
        }
        let mut is_equal = agree(&self.a, &self.b)?;
        for [a, b] in &self.alternatives {
            is_equal = is_equal || agree(a, b)?;
        }
        Ok(is_equal)
    }
}

fn narrowing(from: Dtype, to: Dtype) -> Option<Cast> {
    Cast::to(to).filter(|_| from != to && is_castable(from) && from.width() >= to.width())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::read::testing::InMemoryCheckpoint;

    fn are_equal(a: (Dtype, u64), b: (Dtype, u64)) -> Option<bool> {
        let mut memory = InMemoryCheckpoint::new();
        memory.add("a", a.0, &[], &[a.1]);
        memory.add("b", b.0, &[], &[b.1]);
        let reader = memory.reader();
        let pair = TensorPair::in_one_dtype(&reader.values(0), &reader.values(1))?;
        Some(pair.is_equal(&|_| ()).unwrap())
    }

    #[test]
    fn the_wider_is_rounded_whichever_side_it_is_on() {
        let wide = (Dtype::Float32, 0x3f80_c000);
        assert_eq!(are_equal(wide, (Dtype::Bfloat16, 0x3f81)), Some(true));
        assert_eq!(are_equal((Dtype::Bfloat16, 0x3f81), wide), Some(true));
        assert_eq!(
            are_equal(wide, (Dtype::Bfloat16, 0x3f80)),
            Some(false),
            "truncated"
        );
        assert_eq!(are_equal((Dtype::Int64, 1), (Dtype::Int32, 1)), None);
    }

    #[test]
    fn any_nan_is_the_cast_of_a_nan_but_not_its_copy() {
        let nan = (Dtype::Float32, 0x7fc0_0001);
        assert_eq!(are_equal(nan, (Dtype::Bfloat16, 0xffff)), Some(true));
        assert_eq!(are_equal(nan, (Dtype::Float32, 0x7fc0_0000)), Some(false));
    }

    #[test]
    fn float64_may_be_rounded_once_or_twice() {
        let past_a_tie = (
            Dtype::Float64,
            (1.0 + 2f64.powi(-8) + 2f64.powi(-40)).to_bits(),
        );
        for (bits, is_right) in [(0x3f80, true), (0x3f81, true), (0x3f82, false)] {
            assert_eq!(
                are_equal(past_a_tie, (Dtype::Bfloat16, bits)),
                Some(is_right)
            );
        }
    }
}
