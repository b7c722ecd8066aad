//! Whether a checkpoint folder can be loaded and resumed: every finding, in every part.

mod architecture;
mod content;
mod finding;
mod head;
mod hub;
mod implied;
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

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use reshardcheck_core::{Detail, Limits, Refusal};
use reshardcheck_engine::Progress;
use reshardcheck_formats::{OpenError, Part, PartKind, survey};
use reshardcheck_support::SystemError;

pub use self::finding::{CheckFinding, Severity};
use self::hub::HubBlob;
use self::part::{PartCheck, size_of};
use self::report::UncheckedPart;
pub use self::report::{CheckReport, CheckedPart};

/// A path whose parts have been listed, and not yet read.
#[derive(Default)]
pub struct FolderCheck {
    root: PathBuf,
    parts: Vec<Part>,
    /// The files that are in no part.
    others: Vec<PathBuf>,
    /// Those of the folder, and of no one part.
    faults: Vec<Refusal>,
    blobs: Vec<HubBlob>,
    limits: Limits,
}

/// What was found in the parts.
struct PartsOutcome {
    report: CheckReport,
    /// The first part that is in a variant which is not read.
    unsupported: Option<Refusal>,
}

impl FolderCheck {
    pub fn new(path: &Path, limits: Limits) -> Result<Self, OpenError> {
        let survey = match survey(path, limits) {
            Err(OpenError::NotACheckpoint { .. }) if has_only_a_config(path) => {
                let fault = Detail::MissingShard.because("the folder has a config, but no weights");
                return Ok(Self {
                    faults: vec![fault],
                    ..Self::default()
                });
            }
            other => other?,
        };
        let files = survey.parts.iter().flat_map(|part| &part.files);
        Ok(Self {
            blobs: hub::blobs_of(files.chain(&survey.others)),
            root: survey.root,
            parts: survey.parts,
            others: survey.others,
            faults: survey.faults,
            limits,
        })
    }

    /// About what progress will add up to.
    pub fn bytes(&self) -> u64 {
        let parts = self.parts.iter().map(|part| size_of(&part.files));
        parts.chain(self.blobs.iter().map(|blob| blob.len)).sum()
    }

    /// Damage is a finding. It fails only if the machine does, or if no model could be read and nothing is
    /// known against the folder.
    pub fn run(&self, progress: Progress) -> Result<CheckReport, OpenError> {
        // Hashing a blob takes one core, and the tensors are read on the others meanwhile.
        let (of_blobs, of_parts) =
            rayon::join(|| self.check_blobs(progress), || self.check_parts(progress));
        let PartsOutcome {
            mut report,
            unsupported,
        } = of_parts?;
        let findings = &mut report.findings;
        findings.extend(of_blobs?);
        findings.extend(self.faults.iter().cloned().map(CheckFinding::from));
        findings.extend(self.others.iter().filter_map(|it| json::malformed(it)));
        findings.sort_by_key(|finding| finding.cause);
        let has_model = report.parts.iter().any(|part| part.kind == PartKind::Model);
        match unsupported {
            Some(variant) if !has_model && report.is_sound(false) => {
                Err(OpenError::Unsupported(variant))
            }
            _ => Ok(report),
        }
    }

    fn check_blobs(&self, progress: Progress) -> Result<Vec<CheckFinding>, SystemError> {
        let blobs = self.blobs.par_iter();
        blobs
            .filter_map(|blob| blob.mismatch(progress).transpose())
            .collect()
    }

    fn check_parts(&self, progress: Progress) -> Result<PartsOutcome, OpenError> {
        let mut report = CheckReport {
            root: self.root.clone(),
            parts: Vec::new(),
            unread: Vec::new(),
            findings: Vec::new(),
        };
        let mut unsupported = None;
        for part in &self.parts {
            let check = PartCheck {
                part,
                parts: &self.parts,
                limits: self.limits,
                progress,
            };
            match check.run() {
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
                    unsupported.get_or_insert(variant);
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(PartsOutcome {
            report,
            unsupported,
        })
    }
}

/// Whether a save got as far as the config. Weights in a format that is not read, such as ONNX, are weights.
fn has_only_a_config(folder: &Path) -> bool {
    let is_text = |path: PathBuf| {
        let extension = path.extension().and_then(OsStr::to_str);
        path.is_file()
            && matches!(
                extension,
                None | Some("json" | "txt" | "md" | "jinja" | "model" | "py")
            )
    };
    let mut entries = folder.read_dir().into_iter().flatten().flatten();
    folder.join("config.json").is_file() && entries.all(|entry| is_text(entry.path()))
}
