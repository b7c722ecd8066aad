//! A case, a job or a real checkpoint, opened and ready to be validated or resharded.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use reshardcheck_format::{
    CASE_FILE, CaseFile, Checkpoint, Detail, Digest, Dtype, Error, Fragment, JOB_FILE, Limits,
    Oracle, Refusal, Schema, Target, element_count, manifest_digest, parse_job, read_manifest,
};
use reshardcheck_support::files::folder_of;
use reshardcheck_support::text::quoted;

use crate::sweep::Progress;
use crate::verify::{Verifier, discard};
use crate::{folder, oracle, output, target};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorDigest {
    pub dtype: Dtype,
    pub shape: Vec<u64>,
    pub sha256: Digest,
}

#[derive(Debug)]
pub struct Source {
    path: PathBuf,
    checkpoint: Checkpoint,
    schema: Schema,
    /// The first payload that is not as its fragment says. The checkpoint stops short of it.
    payload_fault: Option<Refusal>,
    declared_manifest: Option<String>,
    target: Option<Target>,
    oracles: Option<(PathBuf, Vec<Oracle>)>,
    pub warnings: BTreeSet<String>,
}

impl Source {
    pub fn open_job(folder: &Path, limits: Limits) -> Result<Self, Error> {
        let (job, warnings) = parse_job(&read_manifest(&folder.join(JOB_FILE), limits)?, limits)?;
        let located = Self::in_folder(folder, job.fragments, None, limits)?;
        Ok(Self {
            declared_manifest: Some(job.manifest_digest),
            target: Some(job.target),
            warnings,
            ..located
        })
    }

    pub fn open_case(folder: &Path, limits: Limits) -> Result<Self, Error> {
        let file = CaseFile::parse(&read_manifest(&folder.join(CASE_FILE), limits)?, limits)?;
        Self::of_case(folder, file, limits)
    }

    pub fn of_case(folder: &Path, file: CaseFile, limits: Limits) -> Result<Self, Error> {
        let CaseFile {
            case,
            fault,
            warnings,
            ..
        } = file;
        fault.map_or(Ok(()), Err)?;
        let target = (case.target.is_some() || case.expect.is_some()).then(|| case.full_target());
        let located = Self::in_folder(folder, case.fragments, Some(&case.oracle_file), limits)?;
        let oracles = Some((folder.join(&case.oracle_file), case.oracles));
        let declared_manifest = Some(case.expected_manifest_digest);
        Ok(Self {
            schema: case.schema_id,
            declared_manifest,
            target,
            oracles,
            warnings,
            ..located
        })
    }

    /// `path` is the file or folder that the checkpoint was read from.
    pub fn of_checkpoint(
        path: &Path,
        checkpoint: Checkpoint,
        limits: Limits,
    ) -> Result<Self, Error> {
        check_expansion(&checkpoint.fragments, limits)?;
        Ok(Self {
            path: path.to_owned(),
            checkpoint,
            schema: Schema::Extended,
            payload_fault: None,
            declared_manifest: None,
            target: None,
            oracles: None,
            warnings: BTreeSet::new(),
        })
    }

    fn in_folder(
        folder: &Path,
        fragments: Vec<Fragment>,
        oracle_file: Option<&str>,
        limits: Limits,
    ) -> Result<Self, Error> {
        let (checkpoint, payload_fault) = folder::locate(folder, fragments, oracle_file)?;
        Ok(Self {
            payload_fault,
            ..Self::of_checkpoint(folder, checkpoint, limits)?
        })
    }

    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// The bytes of all logical tensors: what progress will add up to.
    pub fn bytes(&self) -> u64 {
        let pieces = self
            .checkpoint
            .fragments
            .iter()
            .map(|fragment| &fragment.piece);
        let sizes: BTreeMap<_, _> = pieces
            .map(|piece| {
                (
                    &piece.logical_tensor_id,
                    element_count(&piece.global_shape)
                        .unwrap_or(0)
                        .saturating_mul(piece.dtype.width() as u64),
                )
            })
            .collect();
        sizes
            .values()
            .fold(0, |sum, &size| sum.saturating_add(size))
    }

    /// Makes every check that applies, and returns each tensor's digest.
    pub fn validate(&self, progress: Progress) -> Result<BTreeMap<String, TensorDigest>, Error> {
        let verifier = self.verifier(true)?;
        let (swept, declared) = rayon::join(
            || match &self.oracles {
                Some((path, oracles)) => {
                    oracle::sweep_against_oracles(&verifier, path, oracles, progress)
                }
                None => verifier.check_content(true, progress, &discard).map(Ok),
            },
            || self.check_declarations(&verifier, self.target.as_ref(), true),
        );
        let digests = swept.and_then(|of_oracles| declared.map_err(Error::from).and(of_oracles))?;
        let summaries = verifier
            .tensors
            .iter()
            .zip(digests)
            .filter_map(|(tensor, sha256)| {
                let summary = TensorDigest {
                    dtype: tensor.first.piece.dtype,
                    shape: tensor.shape().to_vec(),
                    sha256: sha256?,
                };
                Some((tensor.name().to_owned(), summary))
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
        let merge;
        let target = match &self.target {
            Some(target) => target,
            None => {
                merge = Target::merge_of(&self.checkpoint.fragments);
                &merge
            }
        };
        let names: BTreeSet<String> = target
            .fragments
            .iter()
            .map(|piece| piece.payload_file.clone())
            .collect();
        let output = self.resolve_output(output, &names)?;
        let verifier = self.verifier(check_digests)?;
        if let Err(fault) = self.check_declarations(&verifier, Some(target), check_digests) {
            // A fault in the bytes comes earlier in the order.
            verifier.check_content(false, progress, &discard)?;
            return Err(fault.into());
        }
        output::write(&verifier, target, &output, progress).map(|()| names)
    }

    fn verifier(&self, check_digests: bool) -> Result<Verifier<'_>, Error> {
        let verifier = Verifier::new(&self.checkpoint, self.schema, check_digests);
        match &self.payload_fault {
            Some(fault) => verifier
                .check_fragments_alone()
                .and(Err(fault.clone().into())),
            None => verifier.check_structure().map(|()| verifier),
        }
    }

    fn check_declarations(
        &self,
        verifier: &Verifier,
        target: Option<&Target>,
        check_digest: bool,
    ) -> Result<(), Refusal> {
        if let Some(declared) = self.declared_manifest.as_ref().filter(|_| check_digest) {
            let found = manifest_digest(&self.checkpoint.fragments);
            if found.to_string() != *declared {
                let why = format!(
                    "the manifest digest is declared as {}, but the fragment records give {found}",
                    quoted(declared)
                );
                return Err(Detail::ManifestDigestMismatch.because(why));
            }
        }
        target.map_or(Ok(()), |target| target::check(target, &verifier.tensors))
    }

    /// The output folder's real path, unless writing there would touch the source.
    fn resolve_output(&self, output: &Path, names: &BTreeSet<String>) -> Result<PathBuf, Error> {
        let resolved = resolve(output);
        if resolved.exists() && !resolved.is_dir() {
            return Err(Error::Failed(format!(
                "the output {} is not a folder",
                output.display()
            )));
        }
        let is_overwritten = |file: &PathBuf| {
            let places = [
                resolve(file),
                resolve(folder_of(file)).join(file.file_name().unwrap_or_default()),
            ];
            places.iter().any(|path| {
                folder_of(path) == resolved && names.iter().any(|name| path.ends_with(name))
            })
        };
        let is_set_folder = self.checkpoint.files.len() > 1
            && resolved.starts_with(resolve(folder_of(&self.checkpoint.files[0])));
        if resolved.starts_with(resolve(&self.path))
            || is_set_folder
            || self.checkpoint.files.iter().any(is_overwritten)
        {
            let (output, source) = (output.display(), self.path.display());
            return Err(Error::Failed(format!(
                "the output {output} is inside the source {source}; choose another folder"
            )));
        }
        Ok(resolved)
    }
}

/// The real path of something that need not exist yet.
fn resolve(path: &Path) -> PathBuf {
    let mut real = fs::canonicalize(".").unwrap_or_default();
    for part in path.components() {
        if part == std::path::Component::ParentDir {
            real.pop();
        } else {
            real.push(part);
        }
        real = fs::canonicalize(&real).unwrap_or(real);
    }
    real
}

/// A stride of 0 lets a few bytes stand for a tensor that would take years to hash.
fn check_expansion(fragments: &[Fragment], limits: Limits) -> Result<(), Refusal> {
    let mut surplus = 0u64;
    for piece in fragments
        .iter()
        .map(|fragment| &fragment.piece)
        .filter(|piece| piece.view.is_some())
    {
        let repeated = piece
            .elements()
            .saturating_sub(element_count(piece.payload_shape()).unwrap_or(0));
        surplus = surplus.saturating_add(repeated.saturating_mul(piece.dtype.width() as u64));
        if surplus > limits.manifest_bytes {
            return Err(Detail::ResourceManifestBomb.because(format!(
                "tensor {}: views repeat stored elements to more than {} bytes; --max-manifest-bytes raises the limit",
                quoted(&piece.logical_tensor_id),
                limits.manifest_bytes
            )));
        }
    }
    Ok(())
}
