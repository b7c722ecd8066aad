//! ZeRO-1 and 2 do not record a file's rank, but its `param_slice_mappings` give it away.

use std::collections::HashMap;

use super::model_state::ParameterShape;
use super::optimizer_state::{MappedSlice, OptimizerState};
use super::partitions::layout_of;

/// The slices that each rank must list.
pub(super) struct ExpectedSlices {
    by_rank: Vec<Vec<MappedSlice>>,
}

impl ExpectedSlices {
    /// Works out the slices, or gives `None` if the state does not fit the groups, which is
    /// reported when they are read.
    pub(super) fn new(groups: &[Vec<ParameterShape>], state: &OptimizerState) -> Option<Self> {
        let mut by_rank = vec![Vec::new(); state.ranks as usize];
        for (index, shapes) in groups.iter().enumerate() {
            let paddings = match &state.paddings {
                Some(paddings) => Some(paddings.get(index)?.as_slice()),
                None => None,
            };
            // DeepSpeed maps the parameters in their order from before round robin, unless it pads them.
            let is_padded = paddings.into_iter().flatten().any(|&padding| padding > 0);
            let shapes = match state.is_round_robin && !is_padded {
                true => before_round_robin(shapes, state.ranks as usize),
                false => shapes.clone(),
            };
            let group = layout_of(state.stage, state.ranks, &shapes, paddings)?;
            for (slices, rank) in by_rank.iter_mut().zip(0..) {
                slices.extend(group.runs(rank).map(|run| MappedSlice {
                    group: index,
                    start: run.stored_at,
                    len: run.elements.end - run.elements.start,
                    name: shapes[run.parameter].name.clone(),
                }));
            }
        }
        Some(Self { by_rank })
    }

    /// Returns for each rank's state the other rank whose slices it lists, if it does not list its
    /// own.
    pub(super) fn misplaced<'a>(
        &self,
        states: impl Iterator<Item = &'a OptimizerState>,
    ) -> Vec<Option<u64>> {
        let owners: HashMap<_, _> = self.by_rank.iter().zip(0..).collect();
        let owner = |(state, own): (&OptimizerState, &Vec<MappedSlice>)| {
            let listed = state.slices.as_ref().filter(|&listed| listed != own)?;
            owners.get(listed).copied()
        };
        states.zip(&self.by_rank).map(owner).collect()
    }
}

/// Undoes round robin, which gives the parameters to the ranks in turn and then concatenates each
/// rank's share.
fn before_round_robin<T: Clone>(dealt: &[T], ranks: usize) -> Vec<T> {
    let mut positions: Vec<usize> = (0..dealt.len()).collect();
    positions.sort_by_key(|position| position % ranks);
    let mut original = dealt.to_vec();
    for (item, position) in dealt.iter().zip(positions) {
        original[position] = item.clone();
    }
    original
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_robin_is_undone() {
        assert_eq!(
            before_round_robin(&[0, 3, 6, 1, 4, 2, 5], 3),
            [0, 1, 2, 3, 4, 5, 6]
        );
    }
}
