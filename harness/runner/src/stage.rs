//! Turns a case into a job: a folder with the shards and `job.json`, and nothing that gives the answer away.

use std::fs::{self, OpenOptions};
use std::io;

#[cfg(unix)]
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use reshardcheck_case::{
    JOB_FILE, JobDocument, JobSchema, SCHEMA_VERSION, StageAction, to_ascii_json,
};
use reshardcheck_support::SystemError;
use reshardcheck_support::files::is_plain_name;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::case::TestCase;

/// Staged nesting is capped at this depth, so that a case cannot make us write a job of gigabytes.
const DEEPEST_NESTING: u32 = 10_000_000;

/// Stages a job in `source`, which must not exist. Its parent must be a scratch folder, because a staged link points
/// there.
pub fn stage_job(case: &TestCase, source: &Path) -> Result<(), SystemError> {
    write_job(case, source).map_err(SystemError::io("stage a job in", source))
}

fn write_job(case: &TestCase, source: &Path) -> io::Result<()> {
    fs::create_dir(source)?;
    let names = case.shard_names()?;
    names
        .par_iter()
        .try_for_each(|name| case.copy_file(name, &source.join(name)))?;
    let job = match &case.raw_fragments {
        Some(raw) => job_text(case, RawValue::from_string(raw.clone())?),
        None => job_text(case, &case.record().fragments),
    };
    fs::write(source.join(JOB_FILE), job)?;
    match case.stage_action() {
        Some(action) => act(action, source),
        None => Ok(()),
    }
}

fn job_text(case: &TestCase, fragments: impl Serialize) -> Vec<u8> {
    let case = case.record();
    let job = JobDocument {
        schema_id: JobSchema::Job,
        schema_version: SCHEMA_VERSION.to_owned(),
        world_size: case.world_size,
        fragments,
        manifest_digest: case.expected_manifest_digest.clone(),
        plain_merge: case.full_target().is_plain_merge(),
        target: case.full_target(),
        layout: case.layout.clone(),
        model: case.model.clone(),
    };
    // ASCII, so that a backend reads it right in any locale.
    let mut text = to_ascii_json(&job);
    text.push(b'\n');
    text
}

fn act(action: &StageAction, source: &Path) -> io::Result<()> {
    match action {
        StageAction::Symlink { file } => {
            let link = file_of_job(source, file)?;
            let elsewhere = Path::new("..").join("elsewhere");
            fs::rename(&link, source.join(&elsewhere))?;
            symlink(&elsewhere, &link)
        }
        StageAction::Fifo { file } => fifo(&vacate(source, file)?),
        StageAction::Directory { file } => fs::create_dir(vacate(source, file)?),
        StageAction::Resize { file, bytes } => {
            let path = file_of_job(source, file)?;
            OpenOptions::new().write(true).open(path)?.set_len(*bytes)
        }
        StageAction::Nest { depth } => {
            let depth = (*depth).min(DEEPEST_NESTING) as usize;
            let nested = "[".repeat(depth) + &"]".repeat(depth);
            let start = "\"fragments\":[";
            edit_job(source, start, &format!("{start}{nested},"))
        }
        StageAction::EditJob { find, replace } => edit_job(source, find, replace),
    }
}

fn file_of_job(source: &Path, name: &str) -> io::Result<PathBuf> {
    let path = source.join(name);
    if !is_plain_name(name) || !path.is_file() {
        let why = format!("expect.stage names {name:?}, which is not a file of the job");
        return Err(io::Error::other(why));
    }
    Ok(path)
}

fn vacate(source: &Path, name: &str) -> io::Result<PathBuf> {
    let path = file_of_job(source, name)?;
    fs::remove_file(&path)?;
    Ok(path)
}

fn edit_job(source: &Path, find: &str, replace: &str) -> io::Result<()> {
    let path = source.join(JOB_FILE);
    let text = fs::read_to_string(&path)?;
    if !text.contains(find) {
        let why = format!("expect.stage looks for {find:?}, which is not in {JOB_FILE}");
        return Err(io::Error::other(why));
    }
    fs::write(path, text.replacen(find, replace, 1))
}

/// Tells whether this operating system can make what the action needs.
pub(crate) fn can_act(action: &StageAction) -> bool {
    match action {
        StageAction::Symlink { .. } => cfg!(unix),
        StageAction::Fifo { .. } => cfg!(target_os = "linux"),
        _ => true,
    }
}

#[cfg(not(unix))]
fn symlink(_original: &Path, _link: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(target_os = "linux")]
fn fifo(path: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, Mode, mkfifoat};
    Ok(mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?)
}

#[cfg(not(target_os = "linux"))]
fn fifo(_path: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
