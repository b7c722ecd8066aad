//! A module of a description, with its formulas worked out for one config.

use crate::description::{Expression, ModuleEntry, Variables};
use crate::error::ModelError;

/// A module at the sizes of one config.
#[derive(Clone, Debug)]
pub(crate) struct SizedModule {
    /// The shape of its weight. The first axis is its rows, which are also the length of its bias.
    pub(crate) shape: Vec<u64>,
    /// The kind of layer that has it. Without one, every layer does.
    pub(crate) layer_kind: Option<String>,
    /// How many there are, if it is in a numbered list other than the decoder's layers.
    pub(crate) count: Option<u64>,
    pub(crate) has_bias: bool,
    pub(crate) heads: Option<u64>,
    pub(crate) copies_heads: bool,
    pub(crate) is_gated: bool,
    pub(crate) is_buffer: bool,
    pub(crate) is_zero_centered: bool,
    pub(crate) is_for_prediction: bool,
}

impl SizedModule {
    /// Returns `None` if a model with these dimensions lacks the module.
    pub(crate) fn of(entry: &ModuleEntry, values: &Variables) -> Result<Option<Self>, ModelError> {
        let count = |formula: &Expression| formula.count(values);
        let optional = |formula: &Option<Expression>| formula.as_ref().map(count).transpose();
        if let Some(condition) = &entry.when
            && !condition.holds(values)?
        {
            return Ok(None);
        }
        let shape: Result<Vec<u64>, _> = entry.shape.iter().flatten().map(count).collect();
        let module = Self {
            shape: shape?,
            layer_kind: entry.on.clone(),
            count: optional(&entry.count)?,
            has_bias: optional(&entry.bias)?.is_some_and(|bias| bias > 0),
            heads: optional(&entry.heads)?,
            copies_heads: entry.copies_heads == Some(true),
            is_gated: entry.gated == Some(true),
            is_buffer: entry.buffer == Some(true),
            is_zero_centered: entry.zero_centered == Some(true),
            is_for_prediction: entry.prediction == Some(true),
        };
        // A config leaves a module out by giving it a size of 0, as with `q_lora_rank`.
        Ok((!module.shape.contains(&0)).then_some(module))
    }

    pub(crate) fn rows(&self) -> u64 {
        self.shape[0]
    }
}
