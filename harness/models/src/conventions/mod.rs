//! Each convention's table of rules. Of several rules for a module, the first that applies is written.

mod megatron;
mod meta;

use reshardcheck_format::Convention;

use crate::config::ModelConfig;
use crate::rule::{Address, Rule, spelled_out};

/// A convention's rules.
#[derive(Clone, Debug)]
pub struct Rules {
    pub(crate) rules: Vec<Rule>,
    /// Whether the rotary pairs of a head are stored side by side.
    pub pairs_rotary_rows: bool,
}

impl Rules {
    pub fn of(config: &ModelConfig, convention: Convention) -> Self {
        let architecture = config.architecture;
        let rules = match convention {
            Convention::Hf => architecture.rules(),
            Convention::Megatron => megatron::rules(),
            Convention::Vllm => vllm_rules(config),
            Convention::Torchtitan => meta::torchtitan_rules(),
            Convention::Meta => meta::meta_rules(),
        };
        let descends_from_meta = matches!(convention, Convention::Torchtitan | Convention::Meta);
        Self {
            rules,
            pairs_rotary_rows: descends_from_meta && architecture.pairs_rotary_rows,
        }
    }

    /// The rules of a convention whose names are the same for every architecture.
    pub fn of_any_model(convention: Convention) -> Option<Self> {
        let rules = match convention {
            Convention::Hf | Convention::Vllm => return None,
            Convention::Megatron => megatron::rules(),
            Convention::Torchtitan => meta::torchtitan_rules(),
            Convention::Meta => meta::meta_rules(),
        };
        Some(Self {
            rules,
            pairs_rotary_rows: false,
        })
    }

    /// The rules that have this key, in any variant.
    pub fn matching(&self, key: &str) -> impl Iterator<Item = (&Rule, Address)> {
        let rules = self.rules.iter();
        rules.filter_map(move |rule| Some((rule, rule.address_of(key)?)))
    }
}

/// vLLM keeps the names of transformers but for what it fuses, and holds every linear as [out, in].
fn vllm_rules(config: &ModelConfig) -> Vec<Rule> {
    let architecture = config.architecture;
    let mut rules = spelled_out(architecture.vllm, architecture.layer);
    rules.extend(architecture.rules());
    for rule in &mut rules {
        rule.is_transposed = false;
    }
    rules
}
