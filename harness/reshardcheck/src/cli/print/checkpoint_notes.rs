//! Prints the notes and errors that the commands on a user's checkpoint share.

use std::path::Path;

use reshardcheck_core::Error;
use reshardcheck_inspect::weights::{Contents, WeightsError};
use reshardcheck_support::text::{printable, quoted};

use crate::cli::console;

/// A note names this many entries, and `--json` names all.
const NAMED: usize = 12;

/// Returns the error that the command ends with. If there are several faults, the others are printed first.
pub(crate) fn to_failure(error: WeightsError) -> anyhow::Error {
    let WeightsError::Refused(mut refusals) = error else {
        return error.into();
    };
    let last = refusals.pop().expect("a refusal has a fault");
    for refusal in refusals {
        console::print_error(&printable(&refusal.to_string()));
    }
    Error::Refused(last).into()
}

pub(crate) fn some_names<'n>(names: impl ExactSizeIterator<Item = &'n String>) -> String {
    some_of(names.map(|name| quoted(name)))
}

/// Lists the first few items, and says how many more there are.
fn some_of(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().saturating_sub(NAMED);
    let listed = items.take(NAMED).collect::<Vec<_>>().join(", ");
    match more {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

/// Says on standard error what was read at `path`, and what was not.
pub(crate) fn print_notes(path: &Path, contents: &Contents) {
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
