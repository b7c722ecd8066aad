//! Finds the weights that a converter wrote, for the judge. It locates bytes, and checks none.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use reshardcheck_case::{Case, Model};
use reshardcheck_core::{Checkpoint, Digest, Hasher, Limits};
use reshardcheck_formats::model_view::{ModelView, wrong_sizes};
use reshardcheck_formats::{
    self as formats, FlawKind, OpenError, Opened, Part, PartKind, ReadOptions, Survey,
};
use reshardcheck_models::{Convention, ModelConfig};
use reshardcheck_runner::{OutputFault, OutputWeights, TestCase, TiedHead, WEIGHT_EXTENSIONS};
use reshardcheck_support::files::open_regular;
use walkdir::WalkDir;

/// An output of up to this size is read, however small the case.
const ANY_CASE_BYTES: u64 = 64 << 20;

fn unreadable(error: impl std::error::Error + Send + Sync + 'static) -> OutputFault {
    OutputFault::Unreadable(Arc::new(error))
}

/// Every model part, the one that a loader would choose first.
pub(crate) fn read_output(
    case: &Case,
    source: &Path,
    output: &Path,
) -> Result<Vec<OutputWeights>, OutputFault> {
    refuse_links(output)?;
    let survey = formats::survey(output, Limits::default()).map_err(unreadable)?;
    let main = survey.model().map_err(unreadable)?;
    let config = Some(source.join("config.json")).filter(|_| case.model.is_some());
    let options = ReadOptions {
        config,
        ..ReadOptions::default()
    };
    let mut all = vec![weights_of(
        case,
        source,
        main,
        main.open(&options).map_err(unreadable)?,
    )?];
    let mut junk = junk_files(&survey);
    for part in survey.unread(main) {
        match part.open(&options) {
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

/// Readers follow links, as the hub cache needs, but a link to the source is no output.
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
    let is_named_like_weights = |path: &&PathBuf| {
        path.extension()
            .is_some_and(|end| WEIGHT_EXTENSIONS.iter().any(|known| end == *known))
    };
    let name = |path: &PathBuf| {
        path.strip_prefix(&survey.root)
            .unwrap_or(path)
            .display()
            .to_string()
    };
    survey
        .others
        .iter()
        .filter(is_named_like_weights)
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
        return Err(unreadable(entry.refusal.clone()));
    }
    let is_copy_of_source = !is_merged(part) && is_copy(&opened.checkpoint, source);
    let weights = match &case.model {
        Some(model) => as_model(opened, model)?,
        None => OutputWeights {
            checkpoint: opened.checkpoint,
            ..OutputWeights::default()
        },
    };
    Ok(OutputWeights {
        is_copy_of_source,
        ..weights
    })
}

/// A sparse file can declare more than could be read in any useful time.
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

/// Whether it is stored as transformers saves, which a right merger may do byte for byte as the source does.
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

fn as_model(opened: Opened, model: &Model) -> Result<OutputWeights, OutputFault> {
    let config = ModelConfig::parse(&model.config).map_err(unreadable)?;
    let expected = model.target.convention;
    let tied_head = config.is_tied().then(|| TiedHead {
        head: config.head_name(),
        embedding: config.embedding_name(),
    });
    let sizes = wrong_sizes(&opened, &model.target);
    let mut faults: Vec<_> = sizes
        .iter()
        .map(|size| OutputFault::OtherModel(size.to_string()))
        .collect();
    let unloadable = opened
        .flaws
        .iter()
        .filter(|flaw| flaw.kind == FlawKind::NotLoadable);
    faults.extend(unloadable.map(|flaw| OutputFault::OtherModel(flaw.message.clone())));
    let view = view_as(&opened, &config, expected)?;
    let is_view = expected != Convention::Hf;
    // A view sees through wrappers' prefixes, and transformers does not.
    let checkpoint = match view.wrapped {
        Some(_) if !is_view => opened.checkpoint,
        _ => view.checkpoint,
    };
    Ok(OutputWeights {
        checkpoint,
        faults,
        is_view,
        is_copy_of_source: false,
        tied_head,
    })
}

/// The output in the convention that was asked for, unless it is plainly in another.
fn view_as(
    opened: &Opened,
    config: &ModelConfig,
    expected: Convention,
) -> Result<ModelView, OutputFault> {
    let wrong = |found| OutputFault::WrongConvention { found, expected };
    if let Some(found) = opened.convention.filter(|&found| found != expected) {
        return Err(wrong(found));
    }
    let view = ModelView::of(opened, config, Some(expected)).map_err(unreadable)?;
    if !view.missing.is_empty()
        && let Ok(guessed) = ModelView::of(opened, config, None)
        && guessed.missing.is_empty()
    {
        return Err(wrong(guessed.convention));
    }
    Ok(view)
}
