//! Finds the modules that an adapter's config names and its file lacks.

use std::collections::HashSet;

use reshardcheck_models::name_guesses::{is_embedding, is_head, is_task_head, last_component};

use super::adapter::Adapter;
use super::base::BaseModel;
use super::patterns::{ends_with_parts, lies_in};
use super::problem::{AdapterProblem, ProblemKind, Problems};

/// A model that has the first module of a row has the others beside it. Configs often list the names of several
/// architectures, so without the base only such a neighbour shows that a module exists.
const NEIGHBOURS: [(&str, &[&str]); 5] = [
    ("q_proj", &["k_proj", "v_proj"]),
    ("k_proj", &["q_proj"]),
    ("v_proj", &["q_proj", "k_proj"]),
    ("gate_proj", &["up_proj", "down_proj"]),
    ("up_proj", &["down_proj"]),
];

impl Adapter<'_> {
    /// Everything that the names and shapes show to be wrong, the likeliest cause first.
    pub(crate) fn problems(&self, base: Option<&BaseModel>) -> Vec<AdapterProblem> {
        let mut problems = Problems::default();
        self.add_own_problems(&mut problems);
        if let Some(base) = base {
            base.add_problems(self, &mut problems);
        }
        if !self.has_ignored_keys() && !self.modules.is_empty() {
            self.add_absent_saved_modules(base, &mut problems);
            if base.is_none() {
                self.add_absent_targets(&mut problems);
            }
        }
        problems.into_vec()
    }

    fn add_absent_targets(&self, problems: &mut Problems) {
        let held: HashSet<&str> = self
            .modules
            .keys()
            .map(|module| last_component(module))
            .collect();
        let mut absent = HashSet::new();
        for module in self.modules.keys() {
            let own = last_component(module);
            let parent = &module[..module.len() - own.len()];
            let neighbours = NEIGHBOURS
                .iter()
                .filter(|(name, _)| *name == own)
                .flat_map(|(_, others)| *others);
            for &other in neighbours {
                let name = format!("{parent}{other}");
                if self.modules.contains_key(&*name) || self.config.targets(&name) != Some(true) {
                    continue;
                }
                // Some layers of Gemma 3n take their keys and values from an earlier layer.
                let may_share = own == "q_proj" && held.contains(other);
                let kind = if may_share {
                    ProblemKind::PerhapsAbsent
                } else {
                    ProblemKind::TargetWithoutMatrices
                };
                if absent.insert(name.clone()) {
                    problems.add(kind, &name);
                }
            }
        }
        for target in self.config.target_names() {
            let mut named = self
                .modules
                .keys()
                .copied()
                .chain(absent.iter().map(String::as_str));
            if !named.any(|module| ends_with_parts(module, target)) {
                problems.add(ProblemKind::PerhapsAbsent, target);
            }
        }
    }

    fn add_absent_saved_modules(&self, base: Option<&BaseModel>, problems: &mut Problems) {
        for module in &self.config.modules_to_save {
            let weight = format!("{module}.weight");
            let is_held = self.replacements.keys().any(|name| lies_in(name, module));
            // PEFT lists every name that a task's head can have.
            if is_held || is_task_head(&weight) || self.config.ties_head && is_head(&weight) {
                continue;
            }
            match base.map(|base| base.has_module(module)) {
                _ if matches!(&**module, "lm_head" | "embed_tokens")
                    || base.is_none() && is_embedding(&weight) =>
                {
                    problems.add(ProblemKind::SavedModuleAbsent, module)
                }
                Some(true) => problems.add(ProblemKind::SavedModuleAbsent, module),
                Some(false) => continue,
                None => problems.add(ProblemKind::PerhapsAbsent, module),
            };
        }
    }
}
