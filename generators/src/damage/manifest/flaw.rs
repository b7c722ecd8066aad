//! A damage, and the one sound case that it is done to.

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

pub(crate) struct Flaw {
    pub(crate) control: &'static str,
    pub(crate) damage: Damage,
}

pub(super) const fn flaw(
    control: &'static str,
    name: &'static str,
    detail: Detail,
    what: &'static str,
    apply: fn(&mut Draft) -> Option<()>,
) -> Flaw {
    Flaw {
        control,
        damage: damage(name, detail, what, apply),
    }
}
