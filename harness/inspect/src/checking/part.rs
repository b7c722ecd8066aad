//! Checks one part of a folder: its files first, and then what they hold.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use reshardcheck_core::{Checkpoint, Error, Limits, Refusal};
use reshardcheck_engine::{Progress, Source};
use reshardcheck_formats::{OpenError, Opened, Part, PartKind, ReadOptions, survey};
use reshardcheck_support::files::folder_of;

use super::adapter::check_adapter;
use super::content::{content_findings, name_files};
use super::finding::{CheckCause, CheckFinding};
use super::gguf;
use super::like::Reference;
use super::optimizer::{OptimizerCheck, check_optimizer};
use super::report::{CheckedPart, NotHeldReason, UncheckedPart};
use super::structure::{ModelStructure, StructureCheck};
use super::two_saves::hidden_shards;
use crate::describing::Describer;

pub(super) struct PartCheck<'a> {
    pub(super) part: &'a Part,
    /// All the parts of the folder.
    pub(super) parts: &'a [Part],
    pub(super) limits: Limits,
    pub(super) describer: &'a Describer,
    /// The checkpoint whose tensors this part must have too.
    pub(super) reference: Option<&'a Reference>,
    pub(super) progress: Progress<'a>,
}

pub(super) struct PartOutcome {
    pub(super) summary: CheckedPart,
    pub(super) unread: Vec<UncheckedPart>,
    pub(super) not_held: Option<NotHeldReason>,
    pub(super) findings: Vec<CheckFinding>,
}

pub(super) fn size_of(files: &[PathBuf]) -> u64 {
    let found = files.iter().filter_map(|file| file.metadata().ok());
    found.map(|metadata| metadata.len()).sum()
}

impl PartCheck<'_> {
    /// Checks the part. It fails only if the part is a variant that is not read, or the machine fails.
    pub(super) fn run(&self) -> Result<PartOutcome, OpenError> {
        let part = self.part;
        let mut outcome = PartOutcome {
            summary: CheckedPart {
                name: part.name.clone(),
                kind: part.kind,
                format: part.format.to_string(),
                step: part.step.clone(),
                tensors: None,
                bytes: size_of(&part.files),
                architecture: None,
                caveats: Vec::new(),
            },
            unread: Vec::new(),
            not_held: None,
            findings: Vec::new(),
        };
        match part.open(&self.read_options()) {
            Ok(opened) => self.check_opened(opened, &mut outcome)?,
            Err(OpenError::Damaged(faults)) => {
                outcome.findings = self.check_remaining_files(&faults)?;
                outcome
                    .findings
                    .extend(faults.into_iter().map(CheckFinding::from));
            }
            Err(other) => return Err(other),
        }
        for finding in &mut outcome.findings {
            finding.part = Some(part.name.clone());
        }
        Ok(outcome)
    }

    fn read_options(&self) -> ReadOptions {
        ReadOptions {
            limits: self.limits,
            optimizer: true,
            ..ReadOptions::default()
        }
    }

    fn check_opened(&self, mut opened: Opened, outcome: &mut PartOutcome) -> Result<(), OpenError> {
        let path = &self.part.path;
        let folder = if path.is_dir() { path } else { folder_of(path) };
        let mut structure = self.check_structure(&opened);
        let options = self.read_options();
        let hidden = hidden_shards(self.part, &opened.checkpoint, self.parts, &options)?;
        outcome.findings.extend(hidden);
        if let Some(adapter) = check_adapter(self.part, &opened.checkpoint, self.reference)? {
            outcome.findings.extend(adapter.findings);
            structure.not_held = adapter.not_held;
        } else if let Some(reference) = self.reference {
            outcome
                .findings
                .extend(reference.findings(self.part, &opened, self.describer));
        }
        let mut optimizer = OptimizerCheck::default();
        if self.part.kind == PartKind::Model {
            optimizer = check_optimizer(self.part, &opened, self.limits);
        }
        outcome.findings.extend(optimizer.finding);
        for flaw in opened.flaws {
            let mut finding = CheckCause::from(flaw.kind).because(flaw.message);
            finding.files = flaw.files.iter().map(|name| folder.join(name)).collect();
            outcome.findings.push(finding);
        }
        for entry in opened.unreadable {
            outcome.unread.push(UncheckedPart {
                name: format!("{}: {}", self.part.name, entry.name),
                reason: entry.refusal.message.clone(),
            });
            outcome
                .findings
                .push(CheckFinding::from(entry.refusal).of_tensors(&[entry.name]));
        }
        outcome.summary.format = opened.format.to_owned();
        outcome.summary.tensors = Some(opened.checkpoint.tensors.len());
        outcome.summary.caveats = opened.caveats;
        outcome.summary.caveats.extend(optimizer.caveat);
        outcome.not_held = structure.not_held.take();
        outcome.summary.architecture = structure.architecture;
        if let Some(contents) = &opened.gguf {
            gguf::keep_only_scales(&mut opened.checkpoint, contents);
        }
        outcome
            .findings
            .extend(self.check_content(opened.checkpoint, structure)?);
        Ok(())
    }

    fn check_structure(&self, opened: &Opened) -> ModelStructure {
        if self.part.kind != PartKind::Model {
            return ModelStructure::default();
        }
        if let Some(contents) = &opened.gguf {
            return gguf::structure(opened, contents);
        }
        // Nothing can be said to be missing from one shard that is named alone.
        if is_numbered_shard(&self.part.path) {
            return ModelStructure {
                not_held: Some(NotHeldReason::NoWholeModel),
                ..ModelStructure::default()
            };
        }
        let check = StructureCheck {
            part: self.part,
            parts: self.parts,
            opened,
            describer: self.describer,
        };
        check.run()
    }

    /// Reads the tensors, and adds what they show to what their structure showed.
    fn check_content(
        &self,
        checkpoint: Checkpoint,
        structure: ModelStructure,
    ) -> Result<Vec<CheckFinding>, OpenError> {
        let mut findings = structure.findings;
        let source = match Source::of_checkpoint(&self.part.path, checkpoint, self.limits) {
            Ok(source) => source,
            Err(error) => return Ok(vec![finding_of(error)?]),
        };
        match content_findings(
            &source,
            self.part.kind,
            structure.head_differs,
            self.progress,
        ) {
            Ok(found) => findings.extend(found),
            Err(error) => findings.push(finding_of(error)?),
        }
        name_files(source.checkpoint(), &mut findings);
        Ok(findings)
    }

    /// Checks the values in the shards that are not damaged. The shards of a Hugging Face model hold whole
    /// tensors, so each can be read without the others.
    fn check_remaining_files(&self, faults: &[Refusal]) -> Result<Vec<CheckFinding>, OpenError> {
        let is_blamed = |file: &&PathBuf| faults.iter().any(|fault| fault.files.contains(file));
        let shards = self
            .part
            .files
            .iter()
            .filter(|file| is_numbered_shard(file));
        let mut findings = Vec::new();
        for file in shards.filter(|file| !is_blamed(file)) {
            let alone = survey(file, self.limits);
            if let Ok(opened) = alone.and_then(|it| it.model()?.open(&self.read_options())) {
                findings.extend(self.check_content(opened.checkpoint, ModelStructure::default())?);
            }
        }
        Ok(findings)
    }
}

/// Turns a refusal into a finding. A failure of the machine stays an error.
fn finding_of(error: Error) -> Result<CheckFinding, OpenError> {
    match error {
        Error::Refused(refusal) => Ok(refusal.into()),
        failure => Err(failure.into()),
    }
}

/// Returns whether a file is a shard such as `model-00001-of-00004.safetensors`. DCP's shards do not count,
/// because they hold parts of tensors.
fn is_numbered_shard(file: &Path) -> bool {
    let name = file.file_name().and_then(OsStr::to_str).unwrap_or_default();
    name.contains("-of-") && !name.starts_with("shard-") && file.is_file()
}
