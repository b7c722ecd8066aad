//! vLLM keeps the names of transformers but for what it fuses, and holds every linear as [out, in].

use crate::config::ModelConfig;
use crate::module::Module;
use crate::rule::{KeyRule, Packing, spelled_out};

pub(super) fn rules(config: &ModelConfig) -> Vec<KeyRule> {
    let mut rules = Vec::new();
    let mut of_other_releases = Vec::new();
    for mut rule in plain_rules(config) {
        rule.is_transposed = false;
        let mut spelled = rule.clone();
        for [plain, saved] in config.architecture.vllm_spellings {
            spelled.key = spelled.key.replace(plain, saved).into();
        }
        if spelled.key != rule.key {
            // Before a model went through the Transformers backend, its loader ungrouped q, k and v.
            if rule.packing == Packing::Grouped {
                rule.packing = Packing::Joined;
            }
            of_other_releases.push(rule);
        }
        rules.push(spelled);
    }
    rules.extend(of_other_releases);
    rules
}

fn plain_rules(config: &ModelConfig) -> Vec<KeyRule> {
    let architecture = config.architecture;
    let mut rules = spelled_out(architecture.vllm, architecture.layer);
    rules.retain(|rule| rule.modules.iter().all(|&module| config.has_module(module)));
    let own: Vec<Module> = rules
        .iter()
        .flat_map(|rule| rule.modules)
        .copied()
        .collect();
    let is_kept = |rule: &KeyRule| rule.variant.is_none() && !own.contains(&rule.modules[0]);
    rules.extend(architecture.rules().into_iter().filter(is_kept));
    rules
}
