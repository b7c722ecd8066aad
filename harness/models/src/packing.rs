//! Where the rows of each module are among the rows of a stored tensor.

use crate::module::{Module, Parameter};
use crate::rule::{KeyRule, Packing};
use crate::size::{Size, Sizes};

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
    rule: &KeyRule,
    modules: &[Module],
    parameter: Parameter,
    sizes: &Sizes,
) -> Vec<u64> {
    let mut shape = match rule.packing {
        Packing::Stacked => vec![modules.len() as u64, modules[0].rows(sizes)],
        _ => vec![modules.iter().map(|module| module.rows(sizes)).sum()],
    };
    match modules[0].columns(sizes) {
        Some(_) if parameter == Parameter::Bias => {}
        Some(columns) if rule.is_transposed => shape.insert(shape.len() - 1, columns),
        Some(columns) => shape.push(columns),
        None => {}
    }
    shape
}

pub(crate) fn row_runs(packing: Packing, modules: &[Module], sizes: &Sizes) -> Vec<RowRun> {
    let groups = match packing {
        Packing::Grouped => sizes[Size::KvHeads],
        _ => 1,
    };
    let mut runs = Vec::new();
    let mut at = 0;
    for group in 0..groups {
        for &module in modules {
            let len = module.rows(sizes) / groups;
            runs.push(RowRun {
                module,
                first: group * len,
                len,
                at,
                step: 1,
            });
            if packing != Packing::Stacked {
                at += len;
            }
        }
    }
    runs
}

/// The same rows where a framework stores the halves of each rotated head in turn, row by row.
pub(crate) fn with_rotary_pairs(runs: Vec<RowRun>, head_dim: u64) -> Vec<RowRun> {
    use Module::{Key, KeyNorm, Query, QueryNorm};
    let half = head_dim / 2;
    let mut paired = Vec::new();
    for run in runs {
        if !matches!(run.module, Query | Key | QueryNorm | KeyNorm) {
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
    use super::*;

    #[test]
    fn grouped_rotary_rows_alternate_within_each_head() {
        let sizes = (Sizes::default().with(Size::Heads, 2))
            .with(Size::KvHeads, 2)
            .with(Size::HeadDim, 4);
        let modules = [Module::Query, Module::Key, Module::Value];
        let mut stored = vec![String::new(); 24];
        for run in with_rotary_pairs(row_runs(Packing::Grouped, &modules, &sizes), 4) {
            let letter = format!("{:?}", run.module).remove(0);
            for row in 0..run.len {
                stored[(run.at + row * run.step) as usize] = format!("{letter}{}", run.first + row);
            }
        }
        assert_eq!(
            stored.join(" "),
            "Q0 Q2 Q1 Q3 K0 K2 K1 K3 V0 V1 V2 V3 Q4 Q6 Q5 Q7 K4 K6 K5 K7 V4 V5 V6 V7"
        );
    }
}
