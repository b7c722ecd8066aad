//! Where the rows of each module are among the rows of a stored tensor.

use crate::model::config::ModelConfig;
use crate::model::module::{Module, Parameter};
use crate::naming::rule::{KeyRule, Packing};

/// Rows `first..first + len` of a module are stored rows `at`, `at + step`, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowRun {
    pub(crate) module: Module,
    pub(crate) first: u64,
    pub(crate) len: u64,
    pub(crate) at: u64,
    pub(crate) step: u64,
}

/// The shape of one layer's or expert's tensor that holds these of a rule's modules.
pub(crate) fn packed_shape(
    config: &ModelConfig,
    rule: &KeyRule,
    modules: &[Module],
    parameter: Parameter,
) -> Vec<u64> {
    let mut shape = match rule.packing {
        Packing::Stacked => vec![modules.len() as u64, config.rows(modules[0])],
        _ => vec![modules.iter().map(|&module| config.rows(module)).sum()],
    };
    let other_axes = &config.module(modules[0]).shape[1..];
    match parameter {
        Parameter::Bias => {}
        Parameter::Weight if rule.is_transposed => shape.insert(shape.len() - 1, other_axes[0]),
        Parameter::Weight => shape.extend(other_axes),
    }
    shape
}

/// The runs of a tensor that holds these of a rule's modules, in the order in which they are stored.
pub(crate) fn row_runs(config: &ModelConfig, rule: &KeyRule, modules: &[Module]) -> Vec<RowRun> {
    let mut runs = Vec::new();
    let mut at = 0;
    for group in 0..rule.groups {
        for &module in modules {
            let len = config.rows(module) / rule.groups;
            let (step, advance) = match rule.packing {
                Packing::Interleaved => (modules.len() as u64, 1),
                Packing::Stacked => (1, 0),
                _ => (1, len),
            };
            let run = RowRun {
                module,
                first: group * len,
                len,
                at,
                step,
            };
            let sized = config.module(module);
            match sized.heads.filter(|&heads| heads >= rule.groups) {
                Some(heads) if sized.is_gated && rule.packing == Packing::Grouped => {
                    runs.extend(with_gates_last(run, heads / rule.groups));
                }
                _ => runs.push(run),
            }
            at += advance;
        }
    }
    runs
}

/// In a group, the queries of all heads come before their gates. The module has each gate after its query.
fn with_gates_last(group: RowRun, heads: u64) -> Vec<RowRun> {
    let len = group.len / heads / 2;
    let mut runs = Vec::new();
    for half in 0..2 {
        runs.extend((0..heads).map(|head| RowRun {
            first: group.first + (2 * head + half) * len,
            len,
            at: group.at + (half * heads + head) * len,
            ..group
        }));
    }
    runs
}

/// The same rows where a framework stores the halves of each rotated head in turn, row by row.
pub(crate) fn with_rotary_pairs(runs: Vec<RowRun>, head_dim: u64) -> Vec<RowRun> {
    const ROTATED: [Module; 4] = [
        Module::QUERY,
        Module::KEY,
        Module::QUERY_NORM,
        Module::KEY_NORM,
    ];
    let half = head_dim / 2;
    let mut paired = Vec::new();
    for run in runs {
        if !ROTATED.contains(&run.module) {
            paired.push(run);
            continue;
        }
        for head in (0..run.len).step_by(head_dim as usize) {
            paired.extend([0, 1].map(|side| RowRun {
                first: run.first + head + side * half,
                len: half,
                at: run.at + head + side,
                step: 2,
                ..run
            }));
        }
    }
    paired
}

#[cfg(test)]
mod tests {
    use serde_json::Map;

    use super::*;
    use crate::{Convention, KeyRules, Size, Sizes};

    /// The stored rows of Megatron's `linear_qkv`, each as the first letter of its module and its row there.
    fn stored_rows(model_type: &str, sizes: [u64; 3], is_paired: bool) -> String {
        let [heads, kv_heads, head_dim] = sizes;
        let sizes = (Sizes::from_fn(|_| 4).with(Size::Heads, heads))
            .with(Size::KvHeads, kv_heads)
            .with(Size::HeadDim, head_dim);
        let config = ModelConfig::new(model_type, &sizes, &Map::new()).unwrap();
        let rules = KeyRules::of(&config, Convention::Megatron);
        let key = "decoder.layers.0.self_attention.linear_qkv.weight";
        let (rule, _) = rules.matching(key).next().unwrap();
        let mut runs = row_runs(&config, rule, &rule.modules);
        if is_paired {
            runs = with_rotary_pairs(runs, head_dim);
        }
        let mut stored = vec![String::new(); runs.iter().map(|run| run.len as usize).sum()];
        for run in runs {
            let letter = &run.module.role()["attention.".len()..][..1];
            for row in 0..run.len {
                stored[(run.at + row * run.step) as usize] = format!("{letter}{}", run.first + row);
            }
        }
        stored.join(" ")
    }

    #[test]
    fn grouped_rotary_rows_alternate_within_each_head() {
        assert_eq!(
            stored_rows("llama", [2, 2, 4], true),
            "q0 q2 q1 q3 k0 k2 k1 k3 v0 v1 v2 v3 q4 q6 q5 q7 k4 k6 k5 k7 v4 v5 v6 v7"
        );
    }

    #[test]
    fn a_group_has_its_queries_before_their_gates() {
        assert_eq!(
            stored_rows("qwen3_next", [4, 2, 1], false),
            "q0 q2 q1 q3 k0 v0 q4 q6 q5 q7 k1 v1"
        );
    }
}
