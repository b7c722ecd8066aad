//! Adds one rank's part of a tensor to the whole.

use reshardcheck_core::Refusal;
use reshardcheck_models::name_guesses::is_ignored_buffer;
use reshardcheck_models::{AxisCut, Slices};

use crate::builder::Builder;
use crate::ranks::{Held, RankSet, RankState};

/// The whole tensor that a rank's tensor is cut from, and how.
pub(super) struct Origin {
    pub(super) shape: Vec<u64>,
    pub(super) cuts: Vec<AxisCut>,
}

impl Origin {
    /// That of a tensor of which each rank has a copy.
    pub(super) fn copy_of(held: &Held) -> Self {
        Self {
            shape: held.stored.shape.clone(),
            cuts: Vec::new(),
        }
    }

    pub(super) fn gives(&self, held: &Held) -> bool {
        Slices::of(&self.shape, &self.cuts).shape == held.stored.shape
    }
}

pub(super) struct Joiner<'a> {
    pub(super) set: &'a RankSet,
    pub(super) builder: &'a mut Builder,
    /// The first tensor whose ranks were left apart.
    pub(super) left_apart: Option<String>,
}

impl Joiner<'_> {
    /// Without an origin that gives the rank's shape, the part stays a tensor of its own.
    pub(super) fn add(
        &mut self,
        name: &str,
        rank: &RankState,
        held: &Held,
        origin: Option<Origin>,
    ) -> Result<(), Refusal> {
        let Some(origin) = origin.filter(|origin| origin.gives(held)) else {
            let name = self.name_apart(name, rank);
            return self.builder.add_whole(&name, held.file, &held.stored);
        };
        for slice in Slices::of(&origin.shape, &origin.cuts).slices {
            let mut part = held.stored.clone();
            for (axis, (&first, &len)) in slice.at.iter().zip(&slice.region.extent).enumerate() {
                part = part.narrow(axis, first, len);
            }
            self.builder
                .add_region(name, &origin.shape, &slice.region.offset, held.file, &part)?;
        }
        Ok(())
    }

    /// Nothing says whether such parts are cuts or copies, so each is named for its rank: `NAME@tp1`.
    fn name_apart(&mut self, name: &str, rank: &RankState) -> String {
        let sizes = &self.set.sizes;
        let mut apart = name.to_owned();
        for (axis, index, size) in [("tp", rank.tp, sizes.tp), ("ep", rank.ep, sizes.ep)] {
            if size > 1 && !is_ignored_buffer(name) {
                apart.push_str(&format!("@{axis}{index}"));
                self.left_apart.get_or_insert_with(|| name.to_owned());
            }
        }
        apart
    }
}
