//! What can be wrong with an adapter.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use reshardcheck_support::text::quoted;

use super::keys::PREFIX;
use crate::wording::name_patterns;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ProblemKind {
    Misprefixed,
    Misnamed,
    NoMatrices,
    Empty,
    Flat,
    OneRanksRows,
    OtherRank,
    Unpaired,
    NotTargeted,
    NotInBase,
    OtherShapeThanBase,
    TargetWithoutMatrices,
    SavedModuleAbsent,
    ZeroScale,
    ZeroUpdate,
    /// The config names a module for which the file has nothing, and which the model may not have.
    PerhapsAbsent,
    /// The adapter has an embedding or a head for another vocabulary than the base's.
    Resized,
}

/// The keys or modules that are wrong in one way.
#[derive(Debug)]
pub(crate) struct AdapterProblem {
    pub(crate) kind: ProblemKind,
    pub(crate) names: Vec<String>,
    /// The shape that the first of them has, and the one that it should have.
    shapes: Option<[Vec<u64>; 2]>,
}

/// Gathers problems by their kind.
#[derive(Default)]
pub(super) struct Problems(BTreeMap<ProblemKind, AdapterProblem>);

impl ProblemKind {
    /// Whether a healthy adapter can show it too.
    pub(crate) fn is_doubtful(self) -> bool {
        matches!(self, Self::PerhapsAbsent | Self::Resized)
    }
}

impl Problems {
    pub(super) fn add(&mut self, kind: ProblemKind, name: &str) -> &mut AdapterProblem {
        let problem = self.0.entry(kind).or_insert(AdapterProblem {
            kind,
            names: Vec::new(),
            shapes: None,
        });
        problem.names.push(name.to_owned());
        problem
    }

    pub(super) fn add_misshapen(
        &mut self,
        kind: ProblemKind,
        name: &str,
        found: &[u64],
        expected: &[u64],
    ) {
        self.add(kind, name)
            .shapes
            .get_or_insert([found.to_vec(), expected.to_vec()]);
    }

    pub(super) fn into_vec(self) -> Vec<AdapterProblem> {
        self.0.into_values().collect()
    }
}

impl fmt::Display for AdapterProblem {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        use ProblemKind::*;
        let misprefixed =
            format!("PEFT loads no key that is not {PREFIX:?} and then a name of the model");
        let what = match self.kind {
            Misprefixed => &misprefixed,
            Misnamed => {
                "PEFT loads no key that still has the adapter's name in it, or another spelling of LoRA"
            }
            NoMatrices => "the file has no LoRA matrices, but only other tensors",
            Empty => "LoRA matrices have no elements, as when sharded parameters are not gathered",
            Flat => "LoRA matrices are flat, as when FSDP's parameters are not gathered",
            OneRanksRows => "LoRA matrices hold only one rank's rows",
            OtherRank => "LoRA matrices have another rank than adapter_config.json gives",
            Unpaired => "modules lack one of their LoRA tensors",
            NotTargeted => {
                "adapter_config.json does not target modules that have matrices, so PEFT ignores those"
            }
            NotInBase => "keys match no weight of the base",
            OtherShapeThanBase => "tensors do not fit the base's weights",
            TargetWithoutMatrices => "adapter_config.json targets modules that have no matrices",
            SavedModuleAbsent => "the file lacks modules that modules_to_save lists",
            ZeroScale => "lora_alpha is 0 for every module, so the adapter can have no effect",
            ZeroUpdate => {
                "every module has a LoRA matrix that is all zeros, so the adapter has no effect"
            }
            PerhapsAbsent => {
                "adapter_config.json names modules that the file lacks, which is right only if the model lacks them too"
            }
            Resized => {
                "the base must be resized to the adapter's vocabulary before PEFT can load it"
            }
        };
        write!(formatter, "{what}: {}", quoted(&self.names[0]))?;
        if let Some([found, expected]) = &self.shapes {
            write!(formatter, " is {found:?}")?;
            if !expected.is_empty() {
                write!(formatter, " and should be {expected:?}")?;
            }
        }
        if self.names.len() == 1 {
            return Ok(());
        }
        let modules = self.names.iter().map(|name| {
            let name = name.strip_prefix(PREFIX).unwrap_or(name);
            name.split_once(".lora_").map_or(name, |(module, _)| module)
        });
        let modules = Vec::from_iter(modules.collect::<BTreeSet<&str>>());
        write!(formatter, "; in all, {}", name_patterns(&modules))
    }
}
