//! `generate`: writes the corpus, and touches no file that it did not write.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Args;
use rayon::prelude::*;
use reshardcheck_format::{CASE_FILE, CaseFile, CaseFiles, Error, Limits, to_canonical_json};
use reshardcheck_generators::catalog;
use reshardcheck_support::files::{TEMPORARY_PREFIX, folder_of};
use reshardcheck_support::text::{counted, one_line};
use reshardcheck_support::{Scratch, remove_tree};

use super::from_model::ModelFlags;
use super::{Status, drift};
use crate::index::{INDEX_FILE, Index, IndexedCase, IndexedFile};

const EXAMPLES: &str = "\
Examples:
  reshardcheck generate cases/
  reshardcheck generate cases/ --check
  reshardcheck generate my-case/ --from my-model/ --source tp=4 --target tp=2,dp=2 --cut '*.down_proj.weight=1' --synthetic";

/// Write the corpus, or make a case from your own checkpoint
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Generate {
    /// The corpus's folder; with --from, the new case's
    dir: PathBuf,
    /// Write nothing, and name what differs from the generator
    #[arg(long, conflicts_with = "from")]
    check: bool,
    /// Also replace generated files that have been edited since
    #[arg(long, conflicts_with_all = ["check", "from"])]
    force: bool,
    #[command(flatten)]
    model: ModelFlags,
}

/// The corpus as it should be on disk.
pub(super) struct Generated {
    pub(super) index: Index,
    /// In the order of the index.
    pub(super) files: Vec<CaseFiles>,
}

impl Generated {
    fn new() -> Result<Self> {
        let build = |recipe: reshardcheck_generators::Recipe| {
            let files = recipe
                .build()
                .with_context(|| format!("the damage of {} has nothing to act on", recipe.id))?;
            let has_description = CaseFile::parse(
                &String::from_utf8_lossy(&files[CASE_FILE]),
                Limits::default(),
            )?
            .case
            .description
            .is_some();
            let indexed = IndexedCase {
                path: format!("{}/{}", recipe.family, recipe.id),
                id: recipe.id,
                description: (!has_description).then_some(recipe.description),
                files: files
                    .iter()
                    .map(|(name, bytes)| (name.clone(), IndexedFile::of(bytes)))
                    .collect(),
            };
            Ok((indexed, files))
        };
        let (cases, files) = catalog()
            .into_par_iter()
            .filter(reshardcheck_generators::Recipe::is_committed)
            .map(build)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .unzip();
        Ok(Self {
            index: Index::new(cases),
            files,
        })
    }
}

fn listed(index: &Index, root: &Path) -> BTreeMap<PathBuf, IndexedFile> {
    index
        .cases
        .iter()
        .flat_map(|case| {
            case.files
                .iter()
                .map(|(name, &file)| (root.join(&case.path).join(name), file))
        })
        .collect()
}

/// What is at a path: nothing, something that is no plain file of ours, or a file.
fn found(path: &Path) -> Result<Option<Option<IndexedFile>>, Error> {
    match path.symlink_metadata() {
        Err(_) => Ok(None),
        Ok(entry) if !entry.is_file() || entry.len() > 64 << 20 => Ok(Some(None)),
        Ok(_) => Ok(Some(Some(IndexedFile::of(
            &fs::read(path).map_err(Error::io("read", path))?,
        )))),
    }
}

impl Generate {
    pub(super) fn run(self) -> Result<Status> {
        if self.model.is_given() {
            return self.model.run(&self.dir);
        }
        let generated = Generated::new()?;
        if self.check {
            return drift::check(&self.dir, &generated);
        }
        let earlier = Index::read(&self.dir)?
            .map(|index| listed(&index, &self.dir))
            .unwrap_or_default();
        let wanted = listed(&generated.index, &self.dir);
        // Every path is looked at before any is written, so a refusal leaves the folder as it was.
        let (mut stale, mut obsolete) = (Vec::new(), Vec::new());
        for path in wanted
            .keys()
            .chain(earlier.keys().filter(|path| !wanted.contains_key(*path)))
        {
            let is_behind_link = path
                .ancestors()
                .skip(1)
                .take_while(|folder| *folder != self.dir)
                .any(Path::is_symlink);
            match (found(path)?, earlier.get(path), wanted.get(path)) {
                (Some(Some(now)), _, Some(&new)) if now == new => {}
                (_, _, Some(_)) if is_behind_link => bail!(
                    "{} is behind a symbolic link, which generate will not write through",
                    path.display()
                ),
                (None, _, Some(_)) => stale.push(path),
                (Some(Some(now)), Some(&written), Some(_)) if now == written || self.force => {
                    stale.push(path)
                }
                (Some(Some(now)), Some(&written), None) if now == written && !is_behind_link => {
                    obsolete.push(path)
                }
                (None, _, None) => {}
                (Some(_), _, None) => {
                    warn!(
                        "{} is no longer generated, but has been edited, so it stays",
                        path.display()
                    )
                }
                (Some(Some(_)), Some(_), _) => {
                    bail!(
                        "{} has been edited since it was generated; --force replaces it",
                        path.display()
                    )
                }
                (Some(_), ..) => {
                    bail!(
                        "{} was not written by generate; move it, or choose another folder",
                        path.display()
                    )
                }
            }
        }
        self.write(&generated, &stale, &obsolete)?;
        let (cases, folder) = (
            counted(generated.files.len(), "case"),
            one_line(&self.dir.to_string_lossy()),
        );
        say!(
            "{cases} in {folder}: {} written, {} removed",
            counted(stale.len(), "file"),
            obsolete.len()
        );
        Ok(Status::Fine)
    }

    /// A new case appears whole, and the index last, so that an interrupted run can simply be run again.
    fn write(
        &self,
        generated: &Generated,
        stale: &[&PathBuf],
        obsolete: &[&PathBuf],
    ) -> Result<(), Error> {
        fs::create_dir_all(&self.dir).map_err(Error::io("make the folder", &self.dir))?;
        let entries = self
            .dir
            .read_dir()
            .map_err(Error::io("list", &self.dir))?
            .flatten();
        for left_by_a_kill in entries.filter(|entry| {
            entry
                .file_name()
                .to_string_lossy()
                .starts_with(TEMPORARY_PREFIX)
        }) {
            remove_tree(&left_by_a_kill.path());
        }
        let (scratch, mut moves) = (Scratch::new_in(&self.dir, TEMPORARY_PREFIX)?, Vec::new());
        let put = |path: &Path, bytes: &[u8]| {
            fs::create_dir_all(folder_of(path))
                .and_then(|()| fs::write(path, bytes))
                .map_err(Error::io("write", path))
        };
        for (case, files) in generated.index.cases.iter().zip(&generated.files) {
            let (folder, staged) = (self.dir.join(&case.path), scratch.path().join(&case.id));
            for (name, bytes) in files
                .iter()
                .filter(|(name, _)| stale.binary_search(&&folder.join(name)).is_ok())
            {
                put(&staged.join(name), bytes)?;
                moves.extend(
                    folder
                        .exists()
                        .then(|| (staged.join(name), folder.join(name))),
                );
            }
            moves.extend((!folder.exists()).then_some((staged, folder)));
        }
        let index = scratch.path().join(INDEX_FILE);
        put(&index, &to_canonical_json(&generated.index))?;
        scratch.publish(|_| {
            for (from, to) in &moves {
                fs::create_dir_all(folder_of(to))
                    .and_then(|()| fs::rename(from, to))
                    .map_err(Error::io("write", to))?;
            }
            for path in obsolete {
                fs::remove_file(path).map_err(Error::io("remove", path))?;
                // This fails, as it should, while the folder holds anything else.
                fs::remove_dir(folder_of(path)).ok();
            }
            fs::rename(&index, self.dir.join(INDEX_FILE))
                .map_err(Error::io("write the index in", &self.dir))
        })
    }
}
