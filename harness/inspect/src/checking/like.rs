//! `check --like`: holds a model to the names and shapes of a reference checkpoint.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use reshardcheck_core::{Limits, LogicalTensor};
use reshardcheck_formats::model_view::ModelView;
use reshardcheck_formats::{OpenError, Opened, Part, ReadOptions, survey};
use reshardcheck_models::configs::read_config;
use reshardcheck_models::name_guesses::{is_ignored_buffer, is_training_state, unwrapped};
use reshardcheck_support::text::counted;

use super::finding::{CheckCause, CheckFinding};
use crate::describing::{ConfigToDescribe, Describer};
use crate::wording::name_patterns;

/// The model of a checkpoint that the user trusts. Only its metadata is read.
pub struct Reference {
    pub(super) part: Part,
    pub(super) opened: Opened,
}

impl Reference {
    pub fn open(path: &Path, limits: Limits) -> Result<Self, OpenError> {
        let part = survey(path, limits)?.model()?.clone();
        let opened = part.open(&ReadOptions {
            limits,
            ..ReadOptions::default()
        })?;
        Ok(Self { part, opened })
    }

    /// Returns findings for the reference's tensors that a part lacks, or has in another shape.
    ///
    /// The names are compared as they are stored. If that finds a difference and both sides have a description,
    /// they are compared as models instead, so that another spelling of the same tensor raises no alarm.
    pub(super) fn findings(
        &self,
        part: &Part,
        opened: &Opened,
        describer: &Describer,
    ) -> Vec<CheckFinding> {
        let as_stored = differences(&self.opened.checkpoint.tensors, &opened.checkpoint.tensors);
        if as_stored.is_empty() {
            return as_stored;
        }
        let view = |opened: &Opened, own: &Part, other: &Part| {
            let file = own.config.as_deref().or(other.config.as_deref());
            let json = &read_config(file?).ok()?;
            let model = describer.describe_stored(ConfigToDescribe { json, file }, opened);
            ModelView::of(opened, &model.ok()?, None).ok()
        };
        match view(&self.opened, &self.part, part).zip(view(opened, part, &self.part)) {
            Some((reference, own)) => {
                differences(&reference.checkpoint.tensors, &own.checkpoint.tensors)
            }
            None => as_stored,
        }
    }
}

fn differences(reference: &[LogicalTensor], own: &[LogicalTensor]) -> Vec<CheckFinding> {
    let shapes = own.iter().map(|it| (unwrapped(&it.name), &*it.shape));
    let shapes: HashMap<String, &[u64]> = shapes.collect();
    let mut lacking = Vec::new();
    let mut by_shapes: BTreeMap<[&[u64]; 2], Vec<String>> = BTreeMap::new();
    for tensor in reference {
        let name = unwrapped(&tensor.name);
        match shapes.get(&name) {
            _ if is_ignored_buffer(&name) || is_training_state(&name) => {}
            None => lacking.push(name),
            Some(&shape) if shape == tensor.shape => {}
            Some(shape) => by_shapes
                .entry([shape, &tensor.shape])
                .or_default()
                .push(name),
        }
    }
    let mut findings = Vec::new();
    if !lacking.is_empty() {
        let count = counted(lacking.len(), "missing tensor");
        let message = format!(
            "{count} that the reference has: {}",
            name_patterns(&lacking)
        );
        findings.push(
            CheckCause::UnlikeReference
                .because(message)
                .of_tensors(&lacking),
        );
    }
    for ([found, expected], names) in by_shapes {
        let message = format!(
            "shape {found:?} where the reference has {expected:?}: {}",
            name_patterns(&names)
        );
        findings.push(
            CheckCause::UnlikeReference
                .because(message)
                .of_tensors(&names),
        );
    }
    findings
}
