//! Damages a case so that a replica or a tied tensor differs from the others.

use super::bits::Alteration;
use super::edit::Choice;
use crate::draft::Draft;

pub(super) fn diverge(
    draft: &mut Draft,
    group: Choice,
    member: Choice,
    change: Alteration,
) -> Option<()> {
    let is_replica = |&index: &usize| {
        draft.case.fragments[index].replica.group_id.is_some() && draft.owns_its_bytes(index)
    };
    let index = member.of(draft.copies(group.of(draft.filled().into_iter().filter(is_replica))?))?;
    draft.alter(index, change)
}

pub(super) fn untie(draft: &mut Draft, choice: Choice, change: Alteration) -> Option<()> {
    let is_tied = |&index: &usize| {
        draft.case.fragments[index].tie_group_id.is_some() && draft.owns_its_bytes(index)
    };
    let index = choice.of(draft.filled().into_iter().filter(is_tied))?;
    draft
        .copies(index)
        .into_iter()
        .try_for_each(|copy| draft.alter(copy, change))
}
