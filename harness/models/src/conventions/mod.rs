//! Each convention's table of rules. Of several rules for a module, the first that applies is written.

mod megatron;
mod meta;
mod vllm;

use crate::Convention;
use crate::config::ModelConfig;
use crate::rule::{KeyAddress, KeyRule};

/// A convention's rules.
#[derive(Clone, Debug)]
pub struct KeyRules {
    pub(crate) rules: Vec<KeyRule>,
    /// Whether the rotary pairs of a head are stored side by side.
    pub pairs_rotary_rows: bool,
}

impl KeyRules {
    pub fn of(config: &ModelConfig, convention: Convention) -> Self {
        let architecture = config.architecture;
        let rules = match convention {
            Convention::Hf => architecture.rules(),
            Convention::Megatron => megatron::rules(),
            Convention::Vllm => vllm::rules(config),
            Convention::Torchtitan => meta::torchtitan_rules(),
            Convention::Meta => meta::meta_rules(),
        };
        let descends_from_meta = matches!(convention, Convention::Torchtitan | Convention::Meta);
        Self {
            rules,
            pairs_rotary_rows: descends_from_meta && architecture.pairs_rotary_rows,
        }
    }

    /// Megatron's rules, whose keys are the same for every architecture.
    pub fn megatron() -> Self {
        Self {
            rules: megatron::rules(),
            pairs_rotary_rows: false,
        }
    }

    pub fn meta() -> Self {
        Self {
            rules: meta::meta_rules(),
            pairs_rotary_rows: true,
        }
    }

    /// The rules that have this key, in any variant.
    pub fn matching(&self, key: &str) -> impl Iterator<Item = (&KeyRule, KeyAddress)> {
        let rules = self.rules.iter();
        rules.filter_map(move |rule| Some((rule, rule.address_of(key)?)))
    }
}
