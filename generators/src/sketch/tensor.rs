//! Draws the tensors of a sketch.

use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use reshardcheck_core::Dtype;
use serde::{Deserialize, Serialize};

use crate::tensor::{Tensor, tensor};
use crate::values::Values;

const NAMES: [&str; 3] = ["w", "b.10", "b.2"];
/// Tensor names from which converters infer a meaning.
const MEANINGFUL_NAMES: [&str; 3] = [
    "layers.10.weight",
    "layers.100.weight",
    "layers.10.weight_scale",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TensorSketch {
    pub(super) shape: Vec<u64>,
    /// The index of the dtype, or `None` for float32.
    dtype: Option<usize>,
    /// Selects one unusual property: special values, a constant, a buffer, a meaningful name, the
    /// first tensor's shape, or a tie to that tensor.
    oddity: Option<u64>,
}

pub(super) fn tensors() -> impl Strategy<Value = TensorSketch> {
    let size = || prop_oneof![1 => 0..2u64, 12 => 1..8u64];
    let shape = prop_oneof![
        8 => vec(size(), 1..3),
        2 => vec(size(), 0..4),
        1 => vec(1..4u64, 4..6),
        1 => vec(8..40u64, 1),
    ];
    let dtype = weighted(0.3, 0..Dtype::ALL.len());
    (shape, dtype, weighted(0.5, 0..8u64)).prop_map(|(shape, dtype, oddity)| TensorSketch {
        shape,
        dtype,
        oddity,
    })
}

pub(super) fn made(sketches: &[TensorSketch]) -> Vec<Tensor> {
    let mut tensors: Vec<Tensor> = Vec::new();
    for (number, sketch) in sketches.iter().enumerate() {
        let name = match NAMES.get(number) {
            Some(_) if sketch.oddity == Some(3) => MEANINGFUL_NAMES[number].to_owned(),
            Some(&name) => name.to_owned(),
            None => format!("model.layers.{number}.weight"),
        };
        let plain = tensor(name, sketch.shape.clone()).of(sketch.dtype());
        tensors.push(match (sketch.oddity, tensors.first()) {
            (None | Some(3), _) => plain,
            (Some(1), _) => plain.holding(Values::Repeat(vec![1])),
            (Some(2), _) => plain.buffer(),
            (Some(4..6), Some(first)) => tensor(plain.name, first.shape.clone()).of(first.dtype),
            (Some(6..), Some(first)) => Tensor {
                name: plain.name,
                ..first.clone()
            }
            .tied_to(&first.name),
            (Some(_), _) => plain.holding(Values::Special),
        });
    }
    tensors
}

impl TensorSketch {
    /// Returns the dtype. Packed values need an axis to lie along even after unstacking, so a
    /// tensor with fewer than two axes gets uint8 instead.
    fn dtype(&self) -> Dtype {
        match self.dtype.map(|index| Dtype::ALL[index]) {
            Some(Dtype::Float4E2m1fnX2) if self.shape.len() < 2 => Dtype::Uint8,
            dtype => dtype.unwrap_or(Dtype::Float32),
        }
    }
}
