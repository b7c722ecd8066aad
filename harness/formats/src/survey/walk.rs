//! Goes through a folder and those below it, and chooses the model on the way back.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use reshardcheck_core::{Detail, Error, Limits};
use reshardcheck_support::text::quoted;

use super::config::{config_above, config_in, shares_config};
use super::listing::{ModelChoice, Survey};
use super::optimizers::link_optimizers;
use super::steps::{POINTER_FILES, StepName, hub_revision, pointed_to};
use super::trainer::{unfinished_last_step, unfinished_save};
use super::verl::{VerlContents, kind_at};
use crate::error::OpenError;
use crate::folder::{Folder, NamedFile};
use crate::format::{Detected, Precedence, Unclaimed};
use crate::part::Part;
use crate::part_kind::{DATA_LOADER_STEM, PartKind, is_model_folder};
use crate::readers::FORMATS;

/// Parts are looked for in no more folders than this.
const MOST_FOLDERS: usize = 10_000;
/// The file that marks a pipeline of diffusers, in which no model takes precedence.
const PIPELINE_FILE: &str = "model_index.json";

/// What a folder gets from those above it.
#[derive(Clone)]
struct FolderContext {
    /// The folder's name relative to the root, whose own name is empty.
    name: String,
    depth_left: usize,
    kind: PartKind,
    step: Option<String>,
    config: Option<PathBuf>,
}

struct FolderWalk {
    survey: Survey,
    limits: Limits,
    /// The choice of each folder that was visited, by its real path, so that a link such as `last`
    /// lists nothing twice.
    visited: HashMap<PathBuf, ModelChoice>,
}

/// Lists a folder. `depth` is how far below it parts are looked for.
pub(super) fn walk(root: &Path, depth: usize, limits: Limits) -> Result<Survey, OpenError> {
    let mut walk = FolderWalk {
        survey: Survey::of(root),
        limits,
        visited: HashMap::new(),
    };
    let context = FolderContext {
        name: String::new(),
        depth_left: depth,
        kind: PartKind::Model,
        step: None,
        config: config_above(root),
    };
    let choice = walk.visit(Folder::list(root)?, context)?;
    link_optimizers(&mut walk.survey.parts);
    Ok(Survey {
        choice,
        ..walk.survey
    })
}

fn joined(folder: &str, name: &str) -> String {
    match (folder, name) {
        ("", "") => ".".to_owned(),
        ("", only) | (only, "") => only.to_owned(),
        _ => format!("{folder}/{name}"),
    }
}

impl FolderWalk {
    fn visit(
        &mut self,
        folder: Folder,
        mut context: FolderContext,
    ) -> Result<ModelChoice, OpenError> {
        let real = fs::canonicalize(&folder.path).map_err(Error::io("read", &folder.path))?;
        if let Some(choice) = self.visited.get(&real) {
            return Ok(choice.clone());
        }
        self.visited.insert(real.clone(), ModelChoice::Nothing);
        context.config = config_in(&folder.path).or(context.config);
        self.survey.faults.extend(unfinished_save(&folder, &real));
        let folder = Arc::new(folder);
        let mut choice = match hub_revision(&folder) {
            Some(revision) => self.visit_snapshot(&folder, &revision, &context)?,
            None => self.visit_ordinary(&folder, &context)?,
        };
        // The parts that verl lists are two folders down.
        if context.depth_left >= 2 {
            choice = self.listed_by_verl(&folder)?.unwrap_or(choice);
        }
        self.visited.insert(real, choice.clone());
        Ok(choice)
    }

    /// Visits only the current snapshot of a hub cache folder. The cache keeps the same bytes under
    /// `blobs`, and its other snapshots are often partial.
    fn visit_snapshot(
        &mut self,
        folder: &Folder,
        revision: &NamedFile,
        context: &FolderContext,
    ) -> Result<ModelChoice, OpenError> {
        let snapshots = Folder::list(&folder.path.join("snapshots"))?;
        let name = match pointed_to(revision, &snapshots) {
            Ok(name) => name,
            Err(error) => return self.survey.broken(error),
        };
        let others = snapshots.folders.iter().filter(|&other| *other != name);
        self.survey
            .others
            .extend(others.map(|other| snapshots.path.join(other)));
        self.enter(folder, &format!("snapshots/{name}"), context, false)
    }

    fn visit_ordinary(
        &mut self,
        folder: &Arc<Folder>,
        context: &FolderContext,
    ) -> Result<ModelChoice, OpenError> {
        let mut unclaimed = Unclaimed::all_of(folder, context.kind, self.limits);
        let mut own: BTreeMap<Option<Precedence>, Vec<ModelChoice>> = BTreeMap::new();
        for part in FORMATS
            .iter()
            .flat_map(|format| (format.detect)(&mut unclaimed))
        {
            if part.kind == PartKind::Model {
                let choice = ModelChoice::One(self.survey.parts.len());
                own.entry(part.precedence).or_default().push(choice);
            }
            self.add_part(part, folder, context);
        }
        let left = unclaimed.files.iter().map(|name| folder.path.join(name));
        self.survey.others.extend(left);
        let mut candidates = own.remove(&None).unwrap_or_default();
        let mut known = own
            .pop_first()
            .map(|(_, equals)| ModelChoice::among(equals));
        for fault in unclaimed.faults {
            known = Some(self.survey.note(fault));
        }
        let pointed = self.follow_pointers(folder, context)?;

        // Real folders come first, so that parts get their names and not those of links.
        let mut names: Vec<&str> = unclaimed.folders.into_iter().collect();
        names.retain(|name| {
            !name.starts_with('.') && (*name != "blobs" || !folder.folders.contains("snapshots"))
        });
        names.sort_by_key(|name| folder.path.join(name).is_symlink());
        let mut steps = BTreeMap::new();
        let mut in_model_folder = None;
        for name in names {
            let step = StepName::parse(name);
            let first_part = self.survey.parts.len();
            let choice = self.enter(folder, name, context, step.is_some())?;
            match step {
                Some(step) => drop(steps.insert(step, (name, choice))),
                // A link to a folder that is listed already is no further candidate.
                None if self.survey.parts.len() == first_part
                    && !matches!(choice, ModelChoice::Broken(_)) => {}
                None if is_model_folder(name) && !choice.is_nothing() => {
                    in_model_folder = Some(choice)
                }
                None => candidates.push(choice),
            }
        }
        candidates.extend(self.latest_steps(folder, steps, context));
        let mut preferred = known.into_iter().chain(pointed).chain(in_model_folder);
        if folder.has(PIPELINE_FILE) {
            candidates.extend(&mut preferred);
        }
        Ok(preferred
            .next()
            .unwrap_or_else(|| ModelChoice::among(candidates)))
    }

    fn add_part(&mut self, detected: Detected, folder: &Arc<Folder>, context: &FolderContext) {
        let mut part = Part::new(detected, folder);
        part.name = joined(&context.name, &part.name);
        part.step.clone_from(&context.step);
        if part.kind == PartKind::Model {
            part.config.clone_from(&context.config);
        }
        self.survey.parts.push(part);
    }

    /// Compares a visited folder with verl's list of its contents, and returns the model that the
    /// list names.
    fn listed_by_verl(&mut self, folder: &Folder) -> Result<Option<ModelChoice>, OpenError> {
        let contents = match VerlContents::read(folder, self.limits) {
            Ok(Some(contents)) => contents,
            Ok(None) => return Ok(None),
            Err(error) => return self.survey.broken(error).map(|_| None),
        };
        let model_folder = contents
            .model_folder()
            .and_then(|path| path.canonicalize().ok());
        let mut choice = model_folder.and_then(|real| self.visited.get(&real).cloned());
        for (item, fault) in contents.lost_items(&self.survey.parts) {
            let broken = self.survey.note(fault);
            if item == "model" {
                choice = Some(broken);
            }
        }
        Ok(choice)
    }

    fn enter(
        &mut self,
        folder: &Folder,
        name: &str,
        context: &FolderContext,
        is_step: bool,
    ) -> Result<ModelChoice, OpenError> {
        let path = folder.path.join(name);
        let is_in_reach = context.depth_left > 0 && self.visited.len() < MOST_FOLDERS;
        let Some(inner) = is_in_reach.then(|| Folder::list(&path).ok()).flatten() else {
            self.survey.others.push(path);
            return Ok(ModelChoice::Nothing);
        };
        let inner_name = joined(&context.name, name);
        let context = FolderContext {
            step: context.step.clone().or(is_step.then(|| inner_name.clone())),
            name: inner_name,
            depth_left: context.depth_left - 1,
            kind: kind_at(&path).unwrap_or(context.kind),
            config: context
                .config
                .clone()
                .filter(|_| is_step || shares_config(name)),
        };
        self.visit(inner, context)
    }

    /// Returns the step that the first of the folder's pointers names. A fault in any of them is
    /// noted.
    fn follow_pointers(
        &mut self,
        folder: &Folder,
        context: &FolderContext,
    ) -> Result<Option<ModelChoice>, OpenError> {
        let mut first = None;
        for name in POINTER_FILES.into_iter().filter(|name| folder.has(name)) {
            let choice = self.follow(folder, &folder.file(name), context)?;
            // The ZeRO step is often deleted once it has been made universal.
            if matches!(first, None | Some(ModelChoice::Broken(_))) {
                first = Some(choice);
            }
        }
        Ok(first)
    }

    fn follow(
        &mut self,
        folder: &Folder,
        pointer: &NamedFile,
        context: &FolderContext,
    ) -> Result<ModelChoice, OpenError> {
        match pointed_to(pointer, folder) {
            Ok(name) => match self.enter(folder, &name, context, true)? {
                ModelChoice::Nothing => Ok(self.step_without_weights(folder, &name, context)),
                choice => Ok(choice),
            },
            Err(error) => self.survey.broken(error),
        }
    }

    /// Returns the last step of each series, from which a trainer would resume. Folders that are
    /// only named like steps do not count.
    fn latest_steps(
        &mut self,
        folder: &Folder,
        steps: BTreeMap<StepName, (&str, ModelChoice)>,
        context: &FolderContext,
    ) -> Vec<ModelChoice> {
        let steps = Vec::from_iter(steps);
        let mut latest = Vec::new();
        for series in steps.chunk_by(|(a, _), (b, _)| a.word == b.word) {
            let has_weights = series.iter().any(|(_, (_, choice))| !choice.is_nothing());
            let mut last = ModelChoice::Nothing;
            for (_, (name, choice)) in series {
                let path = folder.path.join(name);
                let has_state = context.kind == PartKind::Model && self.has_training_state(&path);
                last = match choice {
                    ModelChoice::Nothing
                        if has_weights || has_state || config_in(&path).is_some() =>
                    {
                        self.step_without_weights(folder, name, context)
                    }
                    choice => choice.clone(),
                };
            }
            if let [.., (_, (previous, _)), (_, (name, choice))] = series
                && !choice.is_nothing()
            {
                let fault =
                    unfinished_last_step(&folder.path.join(previous), &folder.path.join(name));
                self.survey.faults.extend(fault);
            }
            latest.push(last);
        }
        latest
    }

    /// Whether a step has state that is saved together with weights. Megatron keeps a data loader's
    /// state in steps of its own.
    fn has_training_state(&self, step: &Path) -> bool {
        self.survey.parts.iter().any(|part| {
            let is_data_loader = NamedFile::at(&part.path).name.starts_with(DATA_LOADER_STEM);
            part.path.starts_with(step) && !is_data_loader
        })
    }

    fn step_without_weights(
        &mut self,
        folder: &Folder,
        name: &str,
        context: &FolderContext,
    ) -> ModelChoice {
        let why = format!(
            "the step {} has no weights",
            quoted(&joined(&context.name, name))
        );
        self.survey.note(
            Detail::MissingShard
                .because(why)
                .in_file(folder.path.join(name)),
        )
    }
}
