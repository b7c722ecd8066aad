//! What a path stands for: a folder, a file of weights, a file that leads to more, or a part's name.

use std::fs;
use std::path::Path;

use reshardcheck_core::{Detail, Error, Limits};
use reshardcheck_support::files::folder_of;

use super::config::config_in;
use super::listing::{ModelChoice, Survey};
use super::steps::{POINTER_FILES, pointed_to};
use super::verl::kind_at;
use super::walk::walk;
use crate::error::OpenError;
use crate::folder::{Folder, NamedFile};
use crate::format::{FileRole, Precedence};
use crate::megatron;
use crate::part::Part;
use crate::readers::FORMATS;

/// How far below the given folder parts are looked for.
const DEPTH: usize = 5;

/// Lists the parts at `path`, and reads no tensor. A path that has no part and no fault is an error.
pub fn survey(path: &Path, limits: Limits) -> Result<Survey, OpenError> {
    let survey = match fs::metadata(path) {
        Ok(found) if found.is_dir() => of_folder(path, limits)?,
        Ok(found) if found.is_file() => of_file(&NamedFile::at(path), limits)?,
        Ok(_) => Survey::of(path),
        Err(cause) => {
            let siblings = walk(folder_of(path), 0, limits).ok();
            let named =
                siblings.and_then(|all| only(all, |part| part.name == NamedFile::at(path).name));
            named.ok_or_else(|| Error::io("read", path)(cause))?
        }
    };
    if survey.parts.is_empty() && survey.faults.is_empty() {
        return Err(OpenError::NotACheckpoint {
            path: path.to_owned(),
        });
    }
    Ok(survey)
}

/// Narrows a survey to the part that its user named.
fn only(all: Survey, is_named: impl Fn(&Part) -> bool) -> Option<Survey> {
    Some(of_part(
        &all.root,
        all.parts.iter().find(|part| is_named(part))?.clone(),
    ))
}

fn of_part(root: &Path, part: Part) -> Survey {
    Survey {
        parts: vec![part],
        choice: ModelChoice::One(0),
        ..Survey::of(root)
    }
}

fn real_name(path: &Path) -> Result<NamedFile, Error> {
    Ok(NamedFile::at(
        &fs::canonicalize(path).map_err(Error::io("read", path))?,
    ))
}

fn of_folder(path: &Path, limits: Limits) -> Result<Survey, OpenError> {
    let real = real_name(path)?;
    if megatron::is_rank_folder(&real.name) {
        return of_rank_folder(&real, limits);
    }
    let mut survey = walk(path, DEPTH, limits)?;
    if let Some(kind) = kind_at(&real.path) {
        for part in survey
            .parts
            .iter_mut()
            .filter(|it| it.name == "." && it.precedence == Some(Precedence::Dcp))
        {
            part.kind = kind;
        }
    }
    if survey.choice.is_nothing() && !survey.parts.is_empty() {
        let why = "the folder has the state of a training run, but no weights";
        survey
            .faults
            .push(Detail::MissingShard.because(why).in_file(path));
    }
    Ok(survey)
}

/// Surveys the folder of one of Megatron's ranks, which is the model only if there are no other
/// ranks.
fn of_rank_folder(real: &NamedFile, limits: Limits) -> Result<Survey, OpenError> {
    let step = folder_of(&real.path);
    let ranks = Folder::list(step)?.folders;
    if ranks
        .iter()
        .filter(|name| megatron::is_rank_folder(name))
        .count()
        > 1
    {
        let why = format!(
            "holds one rank's part of a Megatron checkpoint; give {}",
            step.display()
        );
        return Err(real.fault(Detail::FormatUnsupported, why).into());
    }
    walk(step, 0, limits)
}

fn of_file(file: &NamedFile, limits: Limits) -> Result<Survey, OpenError> {
    let root = folder_of(&file.path);
    let name = file.name.as_str();
    let role = FORMATS.iter().find_map(|format| (format.role_of)(file));
    if role == Some(FileRole::StandsForPart) {
        let path = root.join(name);
        let whole = only(of_folder(root, limits)?, |part| part.files.contains(&path));
        return Ok(whole.unwrap_or_else(|| Survey::of(root)));
    }
    if POINTER_FILES.contains(&name) {
        let step = pointed_to(file, &Folder::list(root)?)?;
        return of_folder(&root.join(step), limits);
    }
    for format in FORMATS {
        let Some(detected) = (format.detect_file)(file, limits)? else {
            continue;
        };
        let is_alone = detected.files == [name];
        let mut part = Part::new(detected, &Folder::unlisted(root).into());
        part.path.clone_from(&file.path);
        part.is_one_of_a_set = is_alone && role == Some(FileRole::OneOfSet);
        if !part.is_one_of_a_set {
            part.config = config_in(root);
        }
        return Ok(of_part(root, part));
    }
    Ok(Survey::of(root))
}
