//! Defines the whole tensors of a recipe.

use std::collections::BTreeMap;

use reshardcheck_core::{Dtype, Role, element_count};

use crate::values::{ValueGenerator, Values};

#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    pub(crate) name: String,
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<u64>,
    pub(crate) values: Values,
    pub(crate) role: Role,
    pub(crate) is_adapter: bool,
    /// The earlier tensor that this one is declared to be tied to.
    pub(crate) tied_to: Option<String>,
}

/// Returns a float32 parameter whose values reveal their positions.
pub(crate) fn tensor(name: impl Into<String>, shape: impl Into<Vec<u64>>) -> Tensor {
    Tensor {
        name: name.into(),
        dtype: Dtype::Float32,
        shape: shape.into(),
        values: Values::Position,
        role: Role::Parameter,
        is_adapter: false,
        tied_to: None,
    }
}

impl Tensor {
    pub(crate) fn of(self, dtype: Dtype) -> Self {
        Self { dtype, ..self }
    }

    pub(crate) fn holding(self, values: Values) -> Self {
        Self { values, ..self }
    }

    pub(crate) fn buffer(self) -> Self {
        Self {
            role: Role::PersistentBuffer,
            ..self
        }
    }

    pub(crate) fn adapter(self) -> Self {
        Self {
            is_adapter: true,
            ..self
        }
    }

    pub(crate) fn tied_to(self, name: &str) -> Self {
        Self {
            values: Values::SameAs(name.to_owned()),
            tied_to: Some(name.to_owned()),
            ..self
        }
    }

    pub(crate) fn elements(&self) -> u64 {
        element_count(&self.shape).unwrap_or(u64::MAX)
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.elements().saturating_mul(self.dtype.width() as u64)
    }
}

pub(crate) fn by_name(tensors: &[Tensor]) -> BTreeMap<&str, &Tensor> {
    tensors
        .iter()
        .map(|tensor| (&*tensor.name, tensor))
        .collect()
}

/// Returns the value generator of each tensor. Positions continue from one tensor to the next, so a
/// value also reveals its tensor.
pub(crate) fn value_generators(tensors: &[Tensor], salt: u64) -> Vec<ValueGenerator> {
    let mut value_generators: Vec<ValueGenerator> = Vec::new();
    let mut index_of: BTreeMap<&str, usize> = BTreeMap::new();
    let mut used = 0u64;
    for (index, tensor) in tensors.iter().enumerate() {
        if let Values::SameAs(name) = &tensor.values
            && let Some(&earlier) = index_of.get(name.as_str())
        {
            value_generators.push(value_generators[earlier].clone());
        } else {
            // Round numbers are easier to read, where the type has room to spare.
            let first = if tensor.dtype.width() > 2 {
                (used + 1).next_multiple_of(100)
            } else {
                used
            };
            used = first + tensor.elements();
            value_generators.push(ValueGenerator {
                dtype: tensor.dtype,
                values: tensor.values.clone(),
                first,
                salt,
            });
        }
        index_of.insert(&tensor.name, index);
    }
    value_generators
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_run_on_and_a_tied_tensor_repeats_its_original() {
        let tensors = [
            tensor("a", [150]),
            tensor("b", [150]).tied_to("a"),
            tensor("c", [3]),
        ];
        let firsts: Vec<u64> = value_generators(&tensors, 0)
            .iter()
            .map(|s| s.first)
            .collect();
        assert_eq!(firsts, [100, 100, 300]);
    }
}
