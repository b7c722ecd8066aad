//! Lists the damage of the `manifest` suite, which has every refusal that a job can carry and the
//! `refuse` suite lacks.

mod agreement;
mod controlled;
mod document;
mod edits;
mod fields;
mod files;
mod placement;

use controlled::DamageWithControl;

pub(crate) fn all() -> impl Iterator<Item = &'static DamageWithControl> {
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
