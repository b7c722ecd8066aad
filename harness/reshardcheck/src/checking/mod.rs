//! Whether a checkpoint folder can be loaded and resumed: every finding, in every part.

mod architecture;
mod content;
mod finding;
mod head;
mod hub;
mod json;
mod layers;
mod names;
mod part;
mod report;
mod scales;
mod structure;
mod table;
mod values;
mod wording;
mod zeros;

use std::path::Path;

use rayon::prelude::*;
use reshardcheck_engine::Progress;
use reshardcheck_format::Limits;
use reshardcheck_native::{OpenError, PartKind, Survey, survey};
use reshardcheck_support::SystemError;

pub(crate) use self::finding::{CheckFinding, Severity};
use self::hub::HubBlob;
use self::part::{PartCheck, size_of};
use self::report::UncheckedPart;
pub(crate) use self::report::{CheckReport, CheckedPart};

/// A path whose parts have been listed, and not yet read.
pub(crate) struct FolderCheck {
    survey: Survey,
    blobs: Vec<HubBlob>,
    limits: Limits,
}

impl FolderCheck {
    pub(crate) fn new(path: &Path, limits: Limits) -> Result<Self, OpenError> {
        let survey = survey(path, limits)?;
        let files = survey.parts.iter().flat_map(|part| &part.files);
        Ok(Self {
            blobs: hub::blobs_of(files.chain(&survey.others)),
            survey,
            limits,
        })
    }

    /// About what progress will add up to.
    pub(crate) fn bytes(&self) -> u64 {
        let parts = self.survey.parts.iter().map(|part| size_of(&part.files));
        parts.chain(self.blobs.iter().map(|blob| blob.len)).sum()
    }

    /// Damage is a finding. It fails only if the machine does, or if no model could be read and nothing is
    /// known against the folder.
    pub(crate) fn run(&self, progress: Progress) -> Result<CheckReport, OpenError> {
        // Hashing a blob takes one core, and the tensors are read on the others meanwhile.
        let (of_blobs, report) =
            rayon::join(|| self.check_blobs(progress), || self.check_parts(progress));
        let (mut report, unsupported) = report?;
        report.findings.extend(of_blobs?);
        report
            .findings
            .extend(self.survey.faults.iter().cloned().map(CheckFinding::from));
        report.findings.extend(
            self.survey
                .others
                .iter()
                .filter_map(|it| json::malformed(it)),
        );
        let has_model = report.parts.iter().any(|part| part.kind == PartKind::Model);
        if let Some(variant) = unsupported.filter(|_| !has_model && report.is_sound(false)) {
            return Err(variant);
        }
        report.findings.sort_by_key(|finding| finding.cause);
        Ok(report)
    }

    fn check_blobs(&self, progress: Progress) -> Result<Vec<CheckFinding>, SystemError> {
        let blobs = self.blobs.par_iter();
        blobs
            .filter_map(|blob| blob.mismatch(progress).transpose())
            .collect()
    }

    /// Also gives the first part that is in a variant which is not read.
    fn check_parts(
        &self,
        progress: Progress,
    ) -> Result<(CheckReport, Option<OpenError>), OpenError> {
        let mut report = CheckReport {
            root: self.survey.root.clone(),
            parts: Vec::new(),
            unread: Vec::new(),
            findings: Vec::new(),
        };
        let mut unsupported = None;
        for part in &self.survey.parts {
            let limits = self.limits;
            match (PartCheck {
                part,
                limits,
                progress,
            })
            .run()
            {
                Ok(outcome) => {
                    report.parts.push(outcome.summary);
                    report.unread.extend(outcome.unread);
                    report.findings.extend(outcome.findings);
                }
                Err(OpenError::Unsupported(variant)) => {
                    report.unread.push(UncheckedPart {
                        name: part.name.clone(),
                        reason: variant.message.clone(),
                    });
                    let mut finding = CheckFinding::from(variant.clone());
                    finding.part = Some(part.name.clone());
                    report.findings.push(finding);
                    unsupported.get_or_insert(OpenError::Unsupported(variant));
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok((report, unsupported))
    }
}
