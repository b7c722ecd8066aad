//! The `manifest` suite: every other refusal that a job can carry.

mod agreement;
mod document;
mod edits;
mod fields;
mod files;
mod flaw;
mod placement;

use flaw::Flaw;

pub(crate) fn all() -> impl Iterator<Item = &'static Flaw> {
    [
        document::ALL,
        fields::ALL,
        placement::ALL,
        files::ALL,
        agreement::ALL,
    ]
    .into_iter()
    .flatten()
}
