//! Finds the weights that a converter wrote, and what is wrong with the files around them. It only locates
//! the bytes of tensors; the judge compares them.

mod config;
mod model;
mod nesting;
mod pretrained;
mod sizes;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use reshardcheck_case::Case;
use reshardcheck_core::{Checkpoint, Digest, Hasher, Limits};
use reshardcheck_formats::stage::is_from_earlier_export;
use reshardcheck_formats::{
    self as formats, OpenError, Opened, Part, PartKind, ReadOptions, Survey,
};
use reshardcheck_runner::{OutputFault, OutputWeights, TestCase, WEIGHT_EXTENSIONS};
use reshardcheck_support::files::open_regular;
use walkdir::WalkDir;

use self::config::config_faults;
use self::model::{as_model, tied_head_by_config};
pub(crate) use self::nesting::Nesting;

/// An output of up to this size is read, however small the case.
const ANY_CASE_BYTES: u64 = 64 << 20;

/// Returns every set of weights in the output. The first is the one that a loader would choose.
pub(crate) fn read_output(
    case: &Case,
    source: &Path,
    output: &Path,
    nesting: Option<&Nesting>,
) -> Result<Vec<OutputWeights>, OutputFault> {
    refuse_links(output)?;
    settle_earlier_export(output)?;
    let survey = formats::survey(output, Limits::default()).map_err(OutputFault::unreadable)?;
    let main = survey.model().map_err(OutputFault::unreadable)?;
    let config = case.model.is_some().then(|| source.join("config.json"));
    let options = ReadOptions {
        config,
        ..ReadOptions::default()
    };
    // Beside a config.json the weights are meant for transformers, which does not look under the key.
    let nesting = nesting.filter(|_| !output.join("config.json").exists());
    let convention = case.model.as_ref().map(|model| model.target.convention);
    let open = |part: &Part| {
        let mut opened = part.open_as(convention, &options)?;
        if let Some(nesting) = nesting {
            nesting.remove_from(&mut opened.checkpoint, case);
        }
        Ok::<_, OpenError>(opened)
    };
    let opened = open(main).map_err(OutputFault::unreadable)?;
    let mut of_configs = Vec::new();
    if let Some(model) = &case.model {
        of_configs = config_faults(model, output, main, &opened)?;
    }
    let mut all = vec![weights_of(case, source, main, opened)?];
    all[0].faults.extend(of_configs);
    let mut junk = junk_files(&survey);
    for part in survey.unread(main) {
        match open(part) {
            Ok(opened) if part.kind == PartKind::Model => {
                all.push(weights_of(case, source, part, opened)?)
            }
            Ok(_) => {}
            Err(OpenError::Unsupported(_)) if part.kind != PartKind::Model => {}
            Err(_) => junk.push(part.name.clone()),
        }
    }
    all[0]
        .faults
        .extend(junk.into_iter().map(OutputFault::Junk));
    Ok(all)
}

/// Deals with the files of an earlier export that are still there. A converter that writes a whole model
/// folder answers for all that is in it. One that writes only weights does not, so they are removed.
fn settle_earlier_export(output: &Path) -> Result<(), OutputFault> {
    let entries = WalkDir::new(output).into_iter().flatten();
    let files = entries.filter(|entry| entry.file_type().is_file());
    let (earlier, written): (Vec<PathBuf>, Vec<PathBuf>) = files
        .map(|entry| entry.into_path())
        .partition(|path| is_from_earlier_export(path));
    if earlier.is_empty() {
        return Ok(());
    }
    if !written.iter().any(|path| is_named_like_weights(path)) {
        return Err(OutputFault::EarlierExportKept);
    }
    let is_index = |path: &Path| {
        path.to_string_lossy().ends_with(".index.json") || path.ends_with(".metadata")
    };
    if written
        .iter()
        .all(|path| is_named_like_weights(path) || is_index(path))
    {
        earlier
            .iter()
            .try_for_each(std::fs::remove_file)
            .map_err(OutputFault::unreadable)?;
    }
    Ok(())
}

fn is_named_like_weights(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    WEIGHT_EXTENSIONS.iter().any(|known| extension == *known)
}

/// Refuses a link that leaves the output. Readers follow links, as the hub cache needs, but a link to the
/// source is no output.
fn refuse_links(output: &Path) -> Result<(), OutputFault> {
    let entries = WalkDir::new(output)
        .follow_root_links(false)
        .into_iter()
        .flatten();
    let mut links = entries
        .filter(|entry| entry.path_is_symlink())
        .map(|entry| entry.into_path());
    let leaves = |link: &PathBuf| {
        link.canonicalize()
            .is_ok_and(|real| !real.starts_with(output))
    };
    links
        .find(leaves)
        .map_or(Ok(()), |link| Err(OutputFault::Link(link)))
}

fn junk_files(survey: &Survey) -> Vec<String> {
    let name = |path: &PathBuf| {
        path.strip_prefix(&survey.root)
            .unwrap_or(path)
            .display()
            .to_string()
    };
    survey
        .others
        .iter()
        .filter(|path| is_named_like_weights(path))
        .map(name)
        .collect()
}

fn weights_of(
    case: &Case,
    source: &Path,
    part: &Part,
    opened: Opened,
) -> Result<OutputWeights, OutputFault> {
    refuse_bulk(&opened.checkpoint, TestCase::tensor_bytes_of(case))?;
    if let Some(entry) = opened.unreadable.first() {
        return Err(OutputFault::unreadable(entry.refusal.clone()));
    }
    let is_copy_of_source = !is_merged(part) && is_copy(&opened.checkpoint, source);
    let weights = match &case.model {
        Some(model) => as_model(opened, model)?,
        None => OutputWeights {
            checkpoint: opened.checkpoint,
            tied_head: tied_head_by_config(case),
            ..OutputWeights::default()
        },
    };
    Ok(OutputWeights {
        is_copy_of_source,
        ..weights
    })
}

/// Refuses an output that is far larger than the case. A sparse file can declare more than could be read in any
/// useful time.
fn refuse_bulk(checkpoint: &Checkpoint, expected: u64) -> Result<(), OutputFault> {
    let checksummed = checkpoint
        .checksums
        .iter()
        .map(|checksum| checksum.len)
        .max();
    let bytes = checkpoint.bytes().max(checksummed.unwrap_or(0));
    if bytes > expected.saturating_mul(8).max(ANY_CASE_BYTES) {
        return Err(OutputFault::TooLarge { bytes, expected });
    }
    Ok(())
}

/// Whether the part is stored as transformers saves, which a right merger may do byte for byte as the source
/// does.
fn is_merged(part: &Part) -> bool {
    let is_named_so = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("model") || name.starts_with("pytorch_model")
    };
    part.is_weight_files() && part.files.iter().all(is_named_so)
}

/// Whether the source has a file of the same name and bytes for each of the checkpoint's.
fn is_copy(checkpoint: &Checkpoint, source: &Path) -> bool {
    let mut originals: HashMap<_, Vec<PathBuf>> = HashMap::new();
    for entry in WalkDir::new(source).into_iter().flatten() {
        originals
            .entry(entry.file_name().to_owned())
            .or_default()
            .push(entry.into_path());
    }
    checkpoint.files.iter().all(|file| {
        let namesakes = file.file_name().and_then(|name| originals.get(name));
        let own = namesakes.and_then(|_| file_digest(file));
        own.is_some()
            && namesakes
                .into_iter()
                .flatten()
                .any(|original| file_digest(original) == own)
    })
}

fn file_digest(path: &Path) -> Option<Digest> {
    let mut hasher = Hasher::default();
    std::io::copy(&mut open_regular(path).ok()?, &mut hasher).ok()?;
    Some(hasher.finish())
}
