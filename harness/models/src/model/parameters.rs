//! The parameters of a model in transformers, in the order in which an optimizer is given them. A safetensors
//! file sorts its tensors by name, so it does not show this order.

use crate::model::config::ModelConfig;
use crate::{Arrangement, Convention, Variant, arrange};

/// One parameter of a model in memory.
#[derive(Clone, Debug)]
pub struct NamedParameter {
    pub name: String,
    pub shape: Vec<u64>,
}

impl ModelConfig {
    /// Lists the parameters as `named_parameters()` does, or gives `None` if the description lacks their order.
    pub fn named_parameters(&self) -> Option<Vec<NamedParameter>> {
        let in_memory = self.description().in_memory.as_ref()?;
        let mut stacked = Arrangement::whole(Convention::Hf);
        stacked.variants.insert(Variant::Stacked);
        let files =
            arrange(self, &stacked).or_else(|_| arrange(self, &Arrangement::whole(Convention::Hf)));
        let mut parameters = Vec::new();
        for tensor in files.ok()?.into_iter().next()?.tensors {
            let weight = &self.weights()[tensor.weight];
            if weight.is_buffer() || weight.is_prediction {
                continue;
            }
            let place = place_in(&in_memory.order, &tensor.key)?;
            let parameter = NamedParameter {
                name: tensor.key,
                shape: tensor.shape,
            };
            parameters.push((place, parameter));
        }
        parameters.sort_by(|a, b| a.0.cmp(&b.0));
        Some(parameters.into_iter().map(|(_, it)| it).collect())
    }

    /// Whether `Trainer` applies weight decay to a parameter. It exempts biases and norms, which it tells by their
    /// names or by the class `LayerNorm`.
    pub fn has_weight_decay(&self, name: &str) -> bool {
        let in_memory = self.description().in_memory.as_ref();
        let layer_norms = in_memory.map_or(&[][..], |it| &it.layer_norms);
        let lowercase = name.to_ascii_lowercase();
        let mut marks = ["bias", "layernorm", "rmsnorm"].into_iter();
        !marks.any(|mark| lowercase.contains(mark))
            && !(lowercase.split('.')).any(|word| word == "norm" || word.ends_with("_norm"))
            && !name
                .split('.')
                .any(|word| layer_norms.iter().any(|it| it == word))
    }
}

/// Returns a key by which the names sort as `order` says, or `None` if a word of `name` is not listed.
fn place_in(order: &[String], name: &str) -> Option<Vec<usize>> {
    let position = |word: &str| {
        let is_for_word = |entry: &str| match entry.split_once('.') {
            Some((outer, inner)) => inner == word && name.split('.').any(|it| it == outer),
            None => entry == word,
        };
        let mut entries = order.iter().map(String::as_str).chain(["weight", "bias"]);
        word.parse().ok().or_else(|| entries.position(is_for_word))
    };
    name.split('.').map(position).collect()
}
