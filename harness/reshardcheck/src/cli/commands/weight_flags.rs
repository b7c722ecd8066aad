//! The flags, notes and progress that all commands on a user's checkpoint share.

use std::path::{Path, PathBuf};

use clap::Args;
use globset::{Glob, GlobSet};
use reshardcheck_compare::Rename;
use reshardcheck_core::{Error, Limits};
use reshardcheck_inspect::weights::{AsModel, Contents, NameChoice, Reading, WeightsError};
use reshardcheck_models::Convention;
use reshardcheck_support::text::{printable, quoted};
use strum::VariantArray;

use super::console;

/// A note names this many entries, and `--json` all.
const NAMED: usize = 12;

#[derive(Args)]
#[command(next_help_heading = "Tensors")]
pub(super) struct NameFlags {
    /// Only tensors whose name matches, after any renaming. May be repeated
    #[arg(long, value_name = "GLOB", value_parser = Glob::new)]
    filter: Vec<Glob>,
    /// Leave out tensors whose name matches, after any renaming. May be repeated
    #[arg(long, value_name = "GLOB", value_parser = Glob::new)]
    exclude: Vec<Glob>,
    /// Remove this from the start of names. May be repeated, and applies in turn
    #[arg(long, value_name = "PREFIX")]
    strip_prefix: Vec<String>,
    /// Then replace each match in names (for `diff`, in A's). May be repeated, and applies in turn
    #[arg(long, value_name = "REGEX=TEXT")]
    rename: Vec<Rename>,
}

#[derive(Args)]
pub(super) struct WeightFlags {
    #[command(flatten)]
    names: NameFlags,
    /// Add the moments of ZeRO and universal checkpoints, as NAME.exp_avg and NAME.exp_avg_sq
    #[arg(long)]
    optimizer: bool,
    /// Read the model that is stored, in Hugging Face's names and shapes, whatever the framework
    #[arg(long)]
    model: bool,
    /// The model's config.json [default: the checkpoint's own]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// hf, megatron, vllm, torchtitan or meta (for `diff`, A's) [default: as the names show]
    #[arg(long, value_name = "NAME", requires = "model", value_parser = convention)]
    convention: Option<Convention>,
}

fn convention(name: &str) -> Result<Convention, String> {
    let known: Vec<String> = Convention::VARIANTS
        .iter()
        .map(ToString::to_string)
        .collect();
    name.parse()
        .map_err(|_| format!("the conventions are {}", known.join(", ")))
}

impl NameFlags {
    pub(super) fn reading(&self, limits: Limits) -> Result<Reading, globset::Error> {
        let names = NameChoice {
            strip_prefixes: self.strip_prefix.clone(),
            renames: self.rename.clone(),
            filter: GlobSet::new(&self.filter)?,
            exclude: GlobSet::new(&self.exclude)?,
        };
        Ok(Reading {
            limits,
            names,
            ..Reading::default()
        })
    }
}

impl WeightFlags {
    pub(super) fn reading(&self, limits: Limits) -> Result<Reading, globset::Error> {
        let model = AsModel {
            convention: self.convention,
        };
        Ok(Reading {
            optimizer: self.optimizer,
            config: self.config.clone(),
            model: self.model.then_some(model),
            ..self.names.reading(limits)?
        })
    }
}

/// The error to end with. Of several faults, the others are printed first.
pub(super) fn to_failure(error: WeightsError) -> anyhow::Error {
    let WeightsError::Refused(mut refusals) = error else {
        return error.into();
    };
    let last = refusals.pop().expect("a refusal has a fault");
    for refusal in refusals {
        console::print_error(&printable(&refusal.to_string()));
    }
    Error::Refused(last).into()
}

pub(super) fn some_names<'n>(names: impl ExactSizeIterator<Item = &'n String>) -> String {
    some_of(names.map(|name| quoted(name)))
}

/// The first few, and how many more there are.
fn some_of(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(NAMED);
    let listed = items.take(NAMED).collect::<Vec<_>>().join(", ");
    match more {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

/// Says on standard error what was read at `path`, and what was not.
pub(super) fn print_notes(path: &Path, contents: &Contents) {
    let note = |kind: &str, text: &str| {
        console::print_notice(kind, &format!("{}: {text}", path.display()))
    };
    let part = contents.part.as_deref().unwrap_or(".");
    let is_in_subfolder = part != "." && (part.contains('/') || path.join(part).is_dir());
    if !contents.unread.is_empty() || is_in_subfolder {
        let format = contents.format.as_deref().unwrap_or_default();
        note("note", &format!("read {} ({format})", quoted(part)));
    }
    let unread = contents
        .unread
        .iter()
        .map(|part| format!("{} ({})", quoted(&part.name), part.kind));
    if !contents.unread.is_empty() {
        let unread = some_of(unread);
        note(
            "note",
            &format!("left unread: {unread}; give a part's path to read it"),
        );
    }
    for caveat in &contents.caveats {
        note("note", caveat);
    }
    for warning in &contents.warnings {
        note("warning", warning);
    }
    let Some(model) = &contents.model else {
        return;
    };
    note(
        "note",
        &format!(
            "read as {} in the {} convention",
            model.model_type, model.convention
        ),
    );
    if !model.left_out.is_empty() {
        note(
            "note",
            &format!(
                "left out, as no weights: {}",
                some_names(model.left_out.iter())
            ),
        );
    }
    if !model.missing.is_empty() {
        note(
            "warning",
            &format!(
                "the config implies tensors that are not stored: {}",
                some_names(model.missing.iter())
            ),
        );
    }
    for shapes in model.misshapen.values() {
        note("warning", shapes);
    }
    for reason in model.unaccounted.values() {
        console::print_error(&printable(&format!("{}: {reason}", path.display())));
    }
}
