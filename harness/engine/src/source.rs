//! Opens a case, a job or a real checkpoint, to validate or reshard it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use reshardcheck_case::{
    CASE_FILE, CaseFile, Fragment, JobFile, Model, Schema, Target, manifest_digest, read_manifest,
};
use reshardcheck_core::{Checkpoint, Detail, Digest, Dtype, Error, Limits, Refusal, Region};
use reshardcheck_support::text::quoted;

use crate::assembly::GroupedCheckpoint;
use crate::oracle::{OracleCheck, OracleList};
use crate::output::Rounding;
use crate::sweep::{DiscardSink, Progress, WindowConsumer, WindowSink};
use crate::verify::{SweepPurpose, Verifier};
use crate::{folder, output, target};

/// The dtype, shape and digest of one whole tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorDigest {
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub sha256: Digest,
}

/// A function that is shown each window of each tensor, in any order and from several threads. It
/// receives the tensor's index in the checkpoint, the window, and the window's bytes. A window is
/// contiguous in row-major order.
pub type WindowVisitor<'a> = &'a (dyn Fn(usize, &Region, &[u8]) + Sync);

/// A case, a job or a real checkpoint that has been opened and not yet checked.
#[derive(Debug)]
pub struct Source<'a> {
    path: PathBuf,
    checkpoint: Checkpoint,
    /// The fragment record of each chunk. A real checkpoint has no records.
    records: Cow<'a, [Fragment]>,
    schema: Schema,
    /// The fault of the first payload that does not match its fragment. The checkpoint has no
    /// chunks from there on.
    payload_fault: Option<Refusal>,
    declared_manifest: Option<String>,
    target: Option<Target>,
    oracles: Option<OracleList>,
    /// The model that a case or a job says it holds.
    pub model: Option<Model>,
    pub warnings: BTreeSet<String>,
    /// Small files by name, such as a config, that [`Source::reshard`] writes together with the
    /// target.
    pub companions: BTreeMap<String, Vec<u8>>,
}

impl<'a> Source<'a> {
    pub fn open_job(folder: &Path, limits: Limits) -> Result<Self, Error> {
        let JobFile { job, warnings } = JobFile::read(folder, limits)?;
        Ok(Self {
            declared_manifest: Some(job.manifest_digest),
            target: Some(job.target),
            model: job.model,
            warnings,
            ..Self::in_folder(folder, job.fragments.into(), None, limits)?
        })
    }

    pub fn open_case(folder: &Path, limits: Limits) -> Result<Self, Error> {
        let file = CaseFile::parse(&read_manifest(&folder.join(CASE_FILE), limits)?, limits)?;
        Self::of_case(folder, file, limits)
    }

    pub fn of_case(folder: &Path, mut file: CaseFile, limits: Limits) -> Result<Self, Error> {
        let target = declared_target(&file);
        let records = std::mem::take(&mut file.case.fragments);
        Self::of_case_records(folder, &file, records.into(), target, limits)
    }

    /// Works like [`Source::of_case`], for a caller that still needs the case afterwards.
    pub fn of_borrowed_case(
        folder: &Path,
        file: &'a CaseFile,
        limits: Limits,
    ) -> Result<Self, Error> {
        let records = file.case.fragments.as_slice().into();
        Self::of_case_records(folder, file, records, declared_target(file), limits)
    }

    fn of_case_records(
        folder: &Path,
        file: &CaseFile,
        records: Cow<'a, [Fragment]>,
        target: Option<Target>,
        limits: Limits,
    ) -> Result<Self, Error> {
        if let Some(fault) = &file.fault {
            return Err(fault.clone().into());
        }
        let case = &file.case;
        Ok(Self {
            schema: case.schema_id,
            declared_manifest: Some(case.expected_manifest_digest.clone()),
            target,
            oracles: Some(OracleList {
                path: folder.join(&case.oracle_file),
                oracles: case.oracles.clone(),
            }),
            model: case.model.clone(),
            warnings: file.warnings.clone(),
            ..Self::in_folder(folder, records, Some(&case.oracle_file), limits)?
        })
    }

    /// Wraps a real checkpoint that was read from the file or folder `path`.
    pub fn of_checkpoint(
        path: &Path,
        checkpoint: Checkpoint,
        limits: Limits,
    ) -> Result<Self, Error> {
        check_expansion(&checkpoint, limits)?;
        Ok(Self {
            path: path.to_owned(),
            checkpoint,
            records: Cow::default(),
            schema: Schema::Extended,
            payload_fault: None,
            declared_manifest: None,
            target: None,
            oracles: None,
            model: None,
            warnings: BTreeSet::new(),
            companions: BTreeMap::new(),
        })
    }

    fn in_folder(
        folder: &Path,
        records: Cow<'a, [Fragment]>,
        oracle_file: Option<&str>,
        limits: Limits,
    ) -> Result<Self, Error> {
        let found = folder::locate(folder, &records, oracle_file)?;
        Ok(Self {
            records,
            payload_fault: found.fault,
            ..Self::of_checkpoint(folder, found.checkpoint, limits)?
        })
    }

    /// Returns the checkpoint, which is known to be complete only once a check has passed.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    pub fn into_checkpoint(self) -> Checkpoint {
        self.checkpoint
    }

    /// Returns the total size of the logical tensors, which is what progress adds up to.
    pub fn bytes(&self) -> u64 {
        self.checkpoint.bytes()
    }

    /// Checks everything that shows without reading tensors: payloads, metadata, coverage, and how
    /// replicas and ties are declared.
    pub fn check_structure(&self) -> Result<(), Error> {
        self.sound_verifier(true).map(drop)
    }

    /// Makes every check except that of a case's oracles, and reads only the bytes that those
    /// checks need.
    pub fn check_stored(&self, progress: Progress) -> Result<(), Error> {
        let verifier = self.sound_verifier(true)?;
        verifier.check_content(SweepPurpose::Checks, progress)?;
        Ok(self.check_declarations(&verifier.grouped, self.target.as_ref(), true)?)
    }

    /// Returns all faults of the chunks, and shows every sound tensor to `visit` while reading it.
    pub fn inspect(&self, visit: WindowVisitor, progress: Progress) -> Result<Vec<Refusal>, Error> {
        if let Some(fault) = &self.payload_fault {
            return Ok(vec![fault.clone()]);
        }
        let verifier = self.verifier(true);
        let grouped = &verifier.grouped;
        let mut faults = verifier.all_faults(&VisitorSink { grouped, visit }, progress)?;
        if faults.is_empty() {
            faults.extend(
                self.check_declarations(grouped, self.target.as_ref(), true)
                    .err(),
            );
        }
        Ok(faults)
    }

    /// Makes every check that applies, and returns each tensor's digest.
    pub fn validate(&self, progress: Progress) -> Result<BTreeMap<String, TensorDigest>, Error> {
        let verifier = self.sound_verifier(true)?;
        let grouped = &verifier.grouped;
        let oracles = self.oracles.as_ref();
        let oracles = oracles.map(|list| OracleCheck::new(list, grouped));
        let sink: &dyn WindowSink = match &oracles {
            Some(oracles) => oracles,
            None => &DiscardSink,
        };
        let (digests, declared) = rayon::join(
            || verifier.check_content(SweepPurpose::WindowsAndDigests(sink), progress),
            || self.check_declarations(grouped, self.target.as_ref(), true),
        );
        let digests = digests?;
        declared?;
        if let Some(oracles) = oracles {
            oracles.conclude(&digests)?;
        }
        let summaries = digests.into_iter().map(|(position, sha256)| {
            let tensor = grouped.assemblies[position].tensor;
            let summary = TensorDigest {
                dtype: tensor.dtype,
                shape: tensor.shape.clone(),
                sha256,
            };
            (tensor.name.clone(), summary)
        });
        Ok(summaries.collect())
    }

    /// Writes the target into `output` and returns its files' names. It never reads oracles.
    pub fn reshard(
        &self,
        output: &Path,
        check_digests: bool,
        progress: Progress,
    ) -> Result<BTreeSet<String>, Error> {
        self.reshard_rounding(output, check_digests, None, progress)
    }

    /// Makes this the target, in place of the source's own or of a merge into one file.
    pub fn set_target(&mut self, target: Target) {
        self.target = Some(target);
    }

    /// Works like [`Source::reshard`], and writes each tensor in the dtype that `rounding` gives it.
    pub fn reshard_rounding(
        &self,
        output: &Path,
        check_digests: bool,
        rounding: Option<&dyn Rounding>,
        progress: Progress,
    ) -> Result<BTreeSet<String>, Error> {
        let target = match &self.target {
            Some(target) => Cow::Borrowed(target),
            None => Cow::Owned(merge_of(&self.checkpoint)),
        };
        let pieces = target.fragments.iter();
        let mut names: BTreeSet<String> = pieces.map(|piece| piece.payload_file.clone()).collect();
        names.extend(self.companions.keys().cloned());
        let output = output::resolve_outside(output, &names, &self.path, &self.checkpoint.files)?;
        let verifier = self.sound_verifier(check_digests)?;
        if let Err(fault) = self.check_declarations(&verifier.grouped, Some(&target), check_digests)
        {
            // A fault in the bytes takes precedence, so they are checked first.
            verifier.check_content(SweepPurpose::Checks, progress)?;
            return Err(fault.into());
        }
        output::write(
            &verifier,
            &target,
            &self.companions,
            rounding,
            &output,
            progress,
        )?;
        Ok(names)
    }

    fn verifier(&self, check_digests: bool) -> Verifier<'_> {
        Verifier::new(&self.checkpoint, &self.records, self.schema, check_digests)
    }

    /// Returns a verifier once the structure has passed its checks, so that its tensors can be
    /// swept.
    fn sound_verifier(&self, check_digests: bool) -> Result<Verifier<'_>, Error> {
        let verifier = self.verifier(check_digests);
        if let Some(fault) = &self.payload_fault {
            verifier.check_chunks_alone()?;
            return Err(fault.clone().into());
        }
        verifier.check_structure()?;
        Ok(verifier)
    }

    fn check_declarations(
        &self,
        grouped: &GroupedCheckpoint,
        target: Option<&Target>,
        check_digest: bool,
    ) -> Result<(), Refusal> {
        if check_digest && let Some(declared) = &self.declared_manifest {
            let found = manifest_digest(&self.records);
            if found.to_string() != *declared {
                return Err(Detail::ManifestDigestMismatch.because(format!(
                    "the manifest digest is declared as {}, but the fragment records give {found}",
                    quoted(declared)
                )));
            }
        }
        target.map_or(Ok(()), |target| target::check(target, grouped))
    }
}

/// Returns the target of a case that states one or is damaged. A damaged case's target comes from
/// its oracles, so that a tensor which is lost whole is still noticed.
fn declared_target(file: &CaseFile) -> Option<Target> {
    let case = &file.case;
    (case.target.is_some() || case.expect.is_some()).then(|| case.full_target())
}

fn merge_of(checkpoint: &Checkpoint) -> Target {
    let tensors = checkpoint.tensors.iter();
    Target::merge(tensors.map(|tensor| (&*tensor.name, tensor.dtype, &*tensor.shape)))
}

struct VisitorSink<'a> {
    grouped: &'a GroupedCheckpoint<'a>,
    visit: WindowVisitor<'a>,
}

impl WindowSink for VisitorSink<'_> {
    fn consumer(&self, tensor: usize) -> WindowConsumer<'_> {
        let index = self.grouped.assemblies[tensor].index;
        Box::new(move |window, bytes, _| {
            (self.visit)(index, window, bytes);
            Ok(())
        })
    }
}

/// Refuses views that repeat stored elements too often. With a stride of 0, a few bytes can stand
/// for a tensor that would take years to hash.
fn check_expansion(checkpoint: &Checkpoint, limits: Limits) -> Result<(), Refusal> {
    let mut surplus = 0u64;
    for chunk in &checkpoint.chunks {
        let tensor = &checkpoint.tensors[chunk.tensor];
        let repeated = chunk.region.elements().saturating_sub(chunk.span());
        surplus = surplus.saturating_add(repeated.saturating_mul(tensor.dtype.width() as u64));
        if surplus > limits.manifest_bytes {
            return Err(Detail::ResourceManifestBomb.because(format!(
                "tensor {}: views repeat stored elements to more than {} bytes; \
                 --max-manifest-bytes raises the limit",
                quoted(&tensor.name),
                limits.manifest_bytes
            )));
        }
    }
    Ok(())
}
