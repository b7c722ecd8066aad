//! Which convention a checkpoint's names are in, what wraps them, and which name no weight.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use reshardcheck_models::name_guesses::{is_ignored_buffer, is_training_state};
use reshardcheck_models::settings::GgufSettings;
use reshardcheck_models::{Convention, KeyRules, ModelConfig};

/// torchtitan saves its moving averages of the weights under this prefix.
const MOVING_AVERAGES: &str = "ema.state.";

/// Only Megatron's `HybridModel` has this name for its last norm.
const HYBRID_FINAL_NORM: &str = "decoder.final_norm.weight";

/// Prefixes are sought among so many leading parts of a name.
pub(super) const DEEPEST_PREFIX: usize = 5;

/// So many names, evenly spread, are enough to tell the convention and the prefix.
pub(super) const SAMPLE: usize = 1000;

pub(super) fn is_no_weight(name: &str) -> bool {
    is_ignored_buffer(name)
        || is_training_state(name)
        || name.starts_with(MOVING_AVERAGES)
        || name == GgufSettings::ROTARY_FACTORS
}

/// The rules of a convention, in the form that these names show.
pub(super) fn rules_for(
    config: &ModelConfig,
    convention: Convention,
    names: &[String],
) -> KeyRules {
    let is_hybrid = || names.iter().any(|name| name.ends_with(HYBRID_FINAL_NORM));
    match convention == Convention::Megatron && is_hybrid() {
        true => KeyRules::hybrid_megatron(config),
        false => KeyRules::of(config, convention),
    }
}

/// How the names of a checkpoint become a convention's keys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Naming {
    pub(super) convention: Convention,
    /// What wraps the model, such as `module.`. One prefix serves all names, so that a second model is not taken for the first.
    pub(super) prefix: String,
    /// What a model that was saved without its head's class lacks, such as `transformer.`.
    base: String,
}

impl Naming {
    /// The naming that accounts for most names. `conventions` is not empty, and the earlier win a draw.
    pub(super) fn guess(
        config: &ModelConfig,
        names: &[String],
        conventions: &[Convention],
    ) -> Self {
        let mut scores: BTreeMap<Self, usize> = BTreeMap::new();
        for &convention in conventions {
            let rules = rules_for(config, convention, names);
            for name in names.iter().step_by(names.len() / SAMPLE + 1) {
                for naming in Self::that_explain(name, config, convention, &rules) {
                    *scores.entry(naming).or_default() += 1;
                }
            }
        }
        let best = scores.into_iter().min_by_key(|(naming, score)| {
            let position = conventions
                .iter()
                .position(|&other| other == naming.convention);
            // Of two whole models, `model.` or `module.` is the one that is trained, and `ema.` is not.
            let is_other_model = !naming.prefix.is_empty() && !naming.prefix.starts_with("mod");
            (
                Reverse(*score),
                position,
                naming.base.len(),
                is_other_model,
                naming.prefix.len(),
            )
        });
        best.map_or_else(|| Self::new(conventions[0], "", ""), |(naming, _)| naming)
    }

    fn new(convention: Convention, prefix: &str, base: &str) -> Self {
        Self {
            convention,
            prefix: prefix.to_owned(),
            base: base.to_owned(),
        }
    }

    fn that_explain(
        name: &str,
        config: &ModelConfig,
        convention: Convention,
        rules: &KeyRules,
    ) -> Vec<Self> {
        let is_key = |key: &str| rules.matching(key).next().is_some();
        let embedding = config.embedding_name();
        let base = embedding.split_inclusive('.').next().unwrap_or_default();
        let ends = name.match_indices('.').map(|(dot, _)| dot + 1);
        let mut namings = Vec::new();
        for end in [0].into_iter().chain(ends).take(DEEPEST_PREFIX) {
            let (prefix, key) = name.split_at(end);
            if is_key(key) {
                namings.push(Self::new(convention, prefix, ""));
            } else if convention == Convention::Hf && is_key(&format!("{base}{key}")) {
                namings.push(Self::new(convention, prefix, base));
            }
        }
        namings
    }

    /// The keys that an unwrapped name may stand for.
    pub(super) fn keys(&self, name: &str) -> Vec<String> {
        match name.strip_prefix(&self.prefix) {
            Some(key) if self.base.is_empty() => vec![key.to_owned()],
            Some(key) => vec![format!("{}{key}", self.base), key.to_owned()],
            None => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use reshardcheck_models::name_guesses::unwrapped;
    use serde_json::json;

    use super::*;

    fn guess(names: &[&str]) -> Naming {
        let json = json!({
            "model_type": "llama", "num_hidden_layers": 1, "hidden_size": 4, "num_attention_heads": 2,
            "intermediate_size": 6, "vocab_size": 5,
        });
        let config = ModelConfig::parse(json.as_object().unwrap()).unwrap();
        let names: Vec<String> = names.iter().map(|name| unwrapped(name)).collect();
        Naming::guess(&config, &names, config.conventions())
    }

    #[test]
    fn one_prefix_serves_every_name() {
        let naming = guess(&[
            "ema.model.norm.weight",
            "module.model._orig_mod.norm.weight",
            "module.lm_head.weight",
        ]);
        assert_eq!(
            (naming.convention, &*naming.prefix),
            (Convention::Hf, "module.")
        );
        assert!(naming.keys("ema.model.norm.weight").is_empty());
    }

    #[test]
    fn of_two_whole_models_the_average_is_the_other() {
        let prefix = |own| guess(&["ema.lm_head.weight", own]).prefix;
        assert_eq!(prefix("lm_head.weight"), "");
        assert_eq!(prefix("module.lm_head.weight"), "module.");
    }

    #[test]
    fn a_base_model_gets_its_prefix_back() {
        let naming = guess(&[
            "embed_tokens.weight",
            "layers.0.input_layernorm.weight",
            "norm.weight",
        ]);
        assert_eq!(naming.keys("norm.weight")[0], "model.norm.weight");
    }

    #[test]
    fn fused_names_tell_the_convention() {
        let convention = |name| guess(&[name]).convention;
        assert_eq!(
            convention("model.layers.0.mlp.gate_up_proj.weight"),
            Convention::Vllm
        );
        assert_eq!(
            convention("model.layers.0.feed_forward.w13.weight"),
            Convention::Torchtitan
        );
        assert_eq!(
            convention("decoder.layers.mlp.linear_fc1.weight"),
            Convention::Megatron
        );
    }
}
