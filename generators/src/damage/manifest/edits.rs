//! Makes changes to a job that no typed record can express, or that are applied while it is staged.

use reshardcheck_case::{Fragment, StageAction};
use serde_json::Value;

use crate::draft::Draft;
use crate::record_edit::RecordEdit;

pub(super) fn stage(draft: &mut Draft, action: StageAction) -> Option<()> {
    draft.case.expect.as_mut()?.stage = Some(action);
    Some(())
}

pub(super) fn edit_job(draft: &mut Draft, find: &str, replace: &str) -> Option<()> {
    stage(
        draft,
        StageAction::EditJob {
            find: find.to_owned(),
            replace: replace.to_owned(),
        },
    )
}

pub(super) fn last(draft: &mut Draft, change: impl Fn(&mut Fragment)) -> Option<()> {
    draft.case.fragments.last_mut().map(change)
}

pub(super) fn edit(draft: &mut Draft, pointer: &'static str, value: Option<Value>) -> Option<()> {
    draft.record_edit = Some(RecordEdit {
        fragment_id: draft.case.fragments.last()?.fragment_id.clone(),
        pointer,
        value,
    });
    Some(())
}

pub(super) fn set(draft: &mut Draft, pointer: &'static str, value: Value) -> Option<()> {
    edit(draft, pointer, Some(value))
}
