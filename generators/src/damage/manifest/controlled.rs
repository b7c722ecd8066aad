//! Pairs a kind of damage with the one sound case that it is done to.

use reshardcheck_core::Detail;

use crate::damage::kind::{Damage, damage};
use crate::draft::Draft;

pub(super) const PLAIN: &str = "chunk-even-merge";
pub(super) const GRID: &str = "mesh2-grid-merge";
pub(super) const PADDED: &str = "padding-after-merge";
pub(super) const REPLICAS: &str = "replicas-three";
pub(super) const TIED: &str = "tied-same-cut";
pub(super) const FLAT: &str = "zero3-merge";
pub(super) const LAST_SHARD: &str = "rank-00001.safetensors";

/// A kind of damage, and the id of the sound case that it is done to.
pub(crate) struct DamageWithControl {
    pub(crate) control: &'static str,
    pub(crate) damage: Damage,
}

pub(super) const fn damage_to(
    control: &'static str,
    name: &'static str,
    detail: Detail,
    what: &'static str,
    apply: fn(&mut Draft) -> Option<()>,
) -> DamageWithControl {
    DamageWithControl {
        control,
        damage: damage(name, detail, what, apply),
    }
}
