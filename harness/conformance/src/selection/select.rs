//! Applies the criteria to a corpus.

use std::path::PathBuf;
use std::sync::Arc;

use rayon::iter::Either;
use rayon::prelude::*;
use reshardcheck_case::Suite;
use reshardcheck_core::{Digest, Hasher};
use reshardcheck_models::Convention;
use reshardcheck_report::{BrokenCase, Partition};
use reshardcheck_support::text::{counted, quoted};

use super::chosen::Chosen;
use super::criteria::Criteria;
use super::features::UnknownFeature;
use super::quick;
use crate::corpus::{Corpus, CorpusEntry, CorpusError};

pub struct Selection {
    corpus: Arc<Corpus>,
    /// Those of this part, sorted by id.
    pub cases: Vec<Chosen>,
    /// Of the cases of all parts.
    pub digest: Digest,
    pub partition: Option<Partition>,
    /// They are left out, so that the others still run.
    pub broken: Vec<BrokenCase>,
    pub warnings: Vec<SelectionWarning>,
}

#[derive(Debug, thiserror::Error)]
pub enum SelectionWarning {
    #[error("{} is left out: no job can carry the refusal that it expects", .0.display())]
    Unrunnable(PathBuf),
    #[error("{id}: {warning}")]
    OfCase { id: String, warning: String },
}

#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error(transparent)]
    Corpus(#[from] CorpusError),
    #[error(transparent)]
    Feature(#[from] UnknownFeature),
    #[error(transparent)]
    Broken(#[from] BrokenCase),
    #[error("no case is selected: no job can carry the refusal that {} expects, so only `validate` can use it", .0.display())]
    NoneRunnable(PathBuf),
    #[error("no case has the id {}", quoted(.0))]
    NoSuchCase(String),
    #[error("no case is selected of {}; a filter must match a whole id, so try '*TEXT*'", counted(*.0, "case"))]
    NoneNamed(usize),
    #[error("no case is selected; some would be with --suite {0}")]
    NoneInSuites(Suite),
    #[error("no case is selected; none has the target {0}, and --target-convention picks another")]
    NoneWithTarget(Convention),
    #[error("no case is selected; --with and --without leave none of {}", counted(*.0, "case"))]
    NoneWithFeatures(usize),
    #[error("no case is selected; --quick has none of them, or the source format can hold none")]
    NoneQuick,
}

impl Criteria {
    pub fn select(&self) -> Result<Selection, SelectionError> {
        let corpus = Arc::new(Corpus::open(&self.paths, self.limits)?);
        let entries = self.entries_of(&corpus)?;
        let warnings = warnings_about(&corpus, &entries);

        let light: Vec<_> = entries
            .iter()
            .copied()
            .filter(|entry| !entry.is_heavy())
            .collect();
        corpus.load_controls_of(&light);
        let load = |entry: &&Arc<CorpusEntry>| match Chosen::new(&corpus, entry) {
            Ok(case) => Either::Left(case),
            Err(broken) => Either::Right(broken),
        };
        let (mut cases, broken): (Vec<_>, Vec<_>) = entries.par_iter().partition_map(load);
        if !cases.is_empty() {
            cases = self.narrow(cases)?;
        }

        let mut hasher = Hasher::default();
        for case in &cases {
            hasher.update(case.digest.bytes());
        }
        let partition = self.share.map(|share| Partition {
            index: share.index,
            count: share.count,
            total_cases: cases.len() as u64,
        });
        let is_ours = |position: usize| self.share.is_none_or(|share| share.has(position));
        let numbered = cases.into_iter().enumerate();
        let cases = numbered.filter_map(|(position, case)| is_ours(position).then_some(case));
        Ok(Selection {
            corpus,
            cases: cases.collect(),
            digest: hasher.finish(),
            partition,
            broken,
            warnings,
        })
    }

    /// By what is known without loading a case. One that cannot be read may be of any suite.
    fn entries_of<'a>(
        &self,
        corpus: &'a Corpus,
    ) -> Result<Vec<&'a Arc<CorpusEntry>>, SelectionError> {
        if let (0, Some(folder)) = (corpus.entries().len(), corpus.unrunnable.first()) {
            return Err(SelectionError::NoneRunnable(folder.clone()));
        }
        let mut entries: Vec<_> = corpus
            .entries()
            .filter(|entry| self.admits_id(&entry.id))
            .collect();
        let Some(first) = entries.first() else {
            return Err(SelectionError::NoneNamed(corpus.entries().len()));
        };
        let suite_of_first = first.suite;
        entries.retain(|entry| {
            entry
                .suite
                .is_none_or(|suite| self.effective_suites().contains(&suite))
        });
        if let (true, Some(suite)) = (entries.is_empty(), suite_of_first) {
            return Err(SelectionError::NoneInSuites(suite));
        }
        entries.retain(|entry| {
            entry
                .suite
                .is_none_or(|suite| self.may_be_quick(&entry.id, suite))
        });
        if entries.is_empty() {
            return Err(SelectionError::NoneQuick);
        }
        Ok(entries)
    }

    /// By what only a case's record tells.
    fn narrow(&self, mut cases: Vec<Chosen>) -> Result<Vec<Chosen>, SelectionError> {
        self.features
            .check_names(cases.iter().flat_map(|case| &case.features))?;
        cases.retain(|case| self.admits_target(case.record()));
        if let (true, Some(convention)) = (cases.is_empty(), self.convention()) {
            return Err(SelectionError::NoneWithTarget(convention));
        }
        let count = cases.len();
        cases.retain(|case| {
            self.features
                .admits(&case.features, &case.features_of_control())
        });
        if cases.is_empty() {
            return Err(SelectionError::NoneWithFeatures(count));
        }
        if self.quick {
            cases.retain(|case| self.can_stage(case.record()));
            cases = quick::pick(cases);
        }
        if cases.is_empty() {
            return Err(SelectionError::NoneQuick);
        }
        Ok(cases)
    }
}

fn warnings_about(corpus: &Corpus, entries: &[&Arc<CorpusEntry>]) -> Vec<SelectionWarning> {
    let unrunnable = corpus.unrunnable.iter().cloned();
    let mut warnings: Vec<_> = unrunnable.map(SelectionWarning::Unrunnable).collect();
    for entry in entries {
        warnings.extend(
            entry
                .warnings
                .iter()
                .map(|warning| SelectionWarning::OfCase {
                    id: entry.id.clone(),
                    warning: warning.clone(),
                }),
        );
    }
    warnings
}

impl Selection {
    /// Whether a baseline may name this id, though this run may not have the case.
    pub fn knows(&self, id: &str) -> bool {
        self.corpus.find(id).is_some()
    }

    /// Any case of the corpus, selected or not.
    pub fn case(&self, id: &str) -> Result<Chosen, SelectionError> {
        let entry = self.corpus.find(id);
        let entry = entry.ok_or_else(|| SelectionError::NoSuchCase(id.to_owned()))?;
        Ok(Chosen::new(&self.corpus, entry)?)
    }
}
