//! Checks whether a checkpoint folder can be loaded and resumed, and collects every finding in every part.

mod adapter;
mod content;
mod expected;
mod finding;
mod gguf;
mod hashed_files;
mod head;
mod json;
mod layers;
mod like;
mod loader;
mod optimizer;
mod outline;
mod part;
mod report;
mod scales;
mod spare;
mod structure;
mod table;
mod two_saves;
mod values;
mod zeros;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use reshardcheck_core::{Detail, Limits, Refusal};
use reshardcheck_engine::Progress;
use reshardcheck_formats::{OpenError, Part, PartKind, survey};
use reshardcheck_support::SystemError;

pub use self::finding::{CheckFinding, Severity};
use self::hashed_files::{HashedFile, hashed_files};
pub use self::like::Reference;
use self::part::{PartCheck, size_of};
use self::report::UncheckedPart;
pub use self::report::{CheckReport, CheckVerdict, CheckedPart, NotHeld, NotHeldReason};
use crate::describing::Describer;

/// A path whose parts have been listed, and not yet read.
#[derive(Default)]
pub struct FolderCheck {
    root: PathBuf,
    parts: Vec<Part>,
    /// The files that are in no part.
    others: Vec<PathBuf>,
    /// The faults of the folder, which belong to no one part.
    faults: Vec<Refusal>,
    hashed: Vec<HashedFile>,
    limits: Limits,
    /// Whether the user named a folder, in which a loader has to find the weights by their file's name.
    is_folder: bool,
    describer: Describer,
    /// The checkpoint that `--like` names, and the name of the part that is held to it.
    reference: Option<(Reference, String)>,
}

/// The result of checking the parts.
struct PartsOutcome {
    report: CheckReport,
    /// The first part that is in a variant which is not read.
    unsupported: Option<Refusal>,
}

impl FolderCheck {
    /// Lists the parts of a path. Its model is held to `reference` too, if there is one.
    pub fn new(
        path: &Path,
        limits: Limits,
        describer: Describer,
        reference: Option<Reference>,
    ) -> Result<Self, OpenError> {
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
        let reference = match (reference, survey.model()) {
            (Some(reference), Ok(model)) => Some((reference, model.name.clone())),
            // A folder that is too damaged to have a model gets its findings all the same.
            (Some(_), Err(error)) if survey.faults.is_empty() => return Err(error),
            _ => None,
        };
        let files = survey.parts.iter().flat_map(|part| &part.files);
        Ok(Self {
            hashed: hashed_files(files.chain(&survey.others)),
            root: survey.root,
            parts: survey.parts,
            others: survey.others,
            faults: survey.faults,
            limits,
            is_folder: path.is_dir(),
            describer,
            reference,
        })
    }

    /// Returns about how many bytes the progress of [`Self::run`] will add up to.
    pub fn bytes(&self) -> u64 {
        let parts = self.parts.iter().map(|part| size_of(&part.files));
        parts.chain(self.hashed.iter().map(|file| file.len)).sum()
    }

    /// Reads every part. Damage is a finding, so this fails only if the machine does, or if no model could be
    /// read and nothing is known against the folder.
    pub fn run(&self, progress: Progress) -> Result<CheckReport, OpenError> {
        // Hashing a file takes one core, and the tensors are read on the others meanwhile.
        let (of_hashes, of_parts) = rayon::join(
            || self.check_hashes(progress),
            || self.check_parts(progress),
        );
        let PartsOutcome {
            mut report,
            unsupported,
        } = of_parts?;
        let findings = &mut report.findings;
        findings.extend(of_hashes?);
        findings.extend(self.faults.iter().cloned().map(CheckFinding::from));
        findings.extend(self.others.iter().filter_map(|it| json::malformed(it)));
        for part in self
            .parts
            .iter()
            .filter(|it| self.is_folder && it.kind == PartKind::Model)
        {
            findings.extend(loader::unknown_file_name(part, &self.parts));
        }
        findings.sort_by_key(|finding| finding.cause);
        let has_model = report.parts.iter().any(|part| part.kind == PartKind::Model);
        match unsupported {
            Some(variant) if !has_model && report.count(Severity::Error) == 0 => {
                Err(OpenError::Unsupported(variant))
            }
            _ => Ok(report),
        }
    }

    fn check_hashes(&self, progress: Progress) -> Result<Vec<CheckFinding>, SystemError> {
        self.hashed
            .par_iter()
            .filter_map(|file| file.mismatch(progress).transpose())
            .collect()
    }

    fn check_parts(&self, progress: Progress) -> Result<PartsOutcome, OpenError> {
        let mut report = CheckReport {
            root: self.root.clone(),
            ..CheckReport::default()
        };
        let mut unsupported = None;
        for part in &self.parts {
            let reference = self
                .reference
                .as_ref()
                .filter(|(_, name)| *name == part.name);
            let check = PartCheck {
                part,
                parts: &self.parts,
                limits: self.limits,
                describer: &self.describer,
                reference: reference.map(|(reference, _)| reference),
                progress,
            };
            match check.run() {
                Ok(outcome) => {
                    report
                        .not_held
                        .extend(outcome.not_held.map(|reason| NotHeld {
                            part: part.name.clone(),
                            reason,
                        }));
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

/// Returns whether a save got only as far as the config. Weights in a format that is not read, such as ONNX,
/// count as weights.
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
