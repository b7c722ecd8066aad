//! Compares the shape of each moment with that of its parameter.

use std::collections::HashMap;

use reshardcheck_core::{Checkpoint, element_count};
use reshardcheck_models::name_guesses::{is_training_state, unwrapped};

use super::state::OptimizerState;

/// The number of moments that are tried to find the prefix of the model's names.
const SAMPLE: usize = 16;

/// A moment that has another shape than its parameter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Misfit {
    /// The moment's name, as in `model.norm.weight.exp_avg`.
    pub name: String,
    pub shape: Vec<u64>,
    pub parameter_shape: Vec<u64>,
}

impl Misfit {
    /// Whether the moment has all its parameter's elements, but was saved with other axes.
    pub fn is_flattened(&self) -> bool {
        self.shape.len() != self.parameter_shape.len()
            && element_count(&self.shape) == element_count(&self.parameter_shape)
    }
}

impl OptimizerState<'_> {
    /// Lists the moments that do not fit. A parameter that the model saves under other names, as
    /// transformers does with experts, is not compared.
    pub fn misfits(&self, model: &Checkpoint) -> Vec<Misfit> {
        // GaLore and its kin keep moments of a lower rank by design.
        let mut settings = self.source.skipped.iter();
        if settings.any(|name| name.contains("param_groups.") && name.ends_with(".rank")) {
            return Vec::new();
        }
        let weights = model
            .tensors
            .iter()
            .filter(|it| !is_training_state(&it.name));
        let shapes: HashMap<String, &Vec<u64>> =
            weights.map(|it| (unwrapped(&it.name), &it.shape)).collect();
        let prefix = self.prefix_in(&shapes);
        let mut misfits = Vec::new();
        for moment in &self.moments {
            let shape = &self.source.checkpoint.tensors[moment.tensor].shape;
            let by_name = || {
                shapes
                    .get(&format!("{prefix}{}", unwrapped(&moment.parameter)))
                    .copied()
            };
            if let Some(expected) = moment.parameter_shape.as_ref().or_else(by_name)
                && expected != shape
            {
                misfits.push(Misfit {
                    name: format!("{}.{}", moment.parameter, moment.state),
                    shape: shape.clone(),
                    parameter_shape: expected.clone(),
                });
            }
        }
        misfits
    }

    /// Finds what the model's names have before the parameters', such as the key `model.` of a DCP.
    fn prefix_in<'n>(&self, shapes: &'n HashMap<String, &Vec<u64>>) -> &'n str {
        let mut votes: HashMap<&str, usize> = HashMap::new();
        for moment in self.moments.iter().step_by(self.moments.len() / SAMPLE + 1) {
            let parameter = unwrapped(&moment.parameter);
            let prefixes = shapes
                .keys()
                .filter_map(|name| name.strip_suffix(&parameter));
            for prefix in prefixes.filter(|it| it.is_empty() || it.ends_with('.')) {
                *votes.entry(prefix).or_default() += 1;
            }
        }
        let best = votes
            .into_iter()
            .max_by_key(|&(prefix, count)| (count, usize::MAX - prefix.len(), prefix));
        best.map_or("", |(prefix, _)| prefix)
    }
}
