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

use super::criteria::Criteria;
use super::features::UnknownFeature;
use super::quick;
use super::selected_case::SelectedCase;
use crate::corpus::{Corpus, CorpusEntry, CorpusError};

pub struct Selection {
    corpus: Arc<Corpus>,
    /// The cases of this part of the run, sorted by id.
    pub cases: Vec<SelectedCase>,
    /// The digest of the cases of all parts of the run.
    pub digest: Digest,
    pub partition: Option<Partition>,
    /// The cases that cannot be loaded. They are left out, so that the others still run.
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
    #[error("--filter {} matches no case; a filter must match a whole id, so try '*TEXT*'", quoted(.0))]
    FilterMatchesNone(String),
    #[error("--filter {} matches no case in the chosen suites; it would with --suite {}", quoted(.0), .1)]
    FilterMatchesOtherSuite(String, Suite),
    #[error("--partition {}/{} has no case, because the whole run has only {}", .0.index, .0.count, .0.total_cases)]
    EmptyPart(Partition),
    #[error("--max-manifest-bytes and --max-fragments limit only the cases that --cases reads")]
    LimitsWithoutCases,
}

impl Criteria {
    pub fn select(&self) -> Result<Selection, SelectionError> {
        if self.paths.is_empty() && !self.limit_flags().is_empty() {
            return Err(SelectionError::LimitsWithoutCases);
        }
        // A filter that matches only in another suite gets a message that names that suite.
        let lists_models =
            self.effective_suites().contains(&Suite::Models) || !self.filters.is_empty();
        let corpus = Arc::new(Corpus::open(&self.paths, lists_models, self.limits)?);
        let entries = self.entries_of(&corpus)?;
        self.require_each_filter_to_match(&corpus)?;
        let warnings = warnings_about(&corpus, &entries);

        let light: Vec<_> = entries
            .iter()
            .copied()
            .filter(|entry| !entry.is_heavy())
            .collect();
        corpus.load_controls_of(&light);
        let load = |entry: &&Arc<CorpusEntry>| match SelectedCase::new(&corpus, entry) {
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
        let partition = self.part.map(|part| Partition {
            index: part.index,
            count: part.count,
            total_cases: cases.len() as u64,
        });
        if let Some(part) = partition
            && part.index > part.total_cases
            && broken.is_empty()
        {
            return Err(SelectionError::EmptyPart(part));
        }
        let is_ours = |position: usize| self.part.is_none_or(|part| part.has(position));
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

    /// Applies the criteria that need only a case's id and suite. A case that cannot be read may be of any suite.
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

    /// Refuses a filter that matches nothing. Beside other filters, a mistyped one would otherwise go unnoticed.
    fn require_each_filter_to_match(&self, corpus: &Corpus) -> Result<(), SelectionError> {
        let suites = self.effective_suites();
        for filter in &self.filters {
            let pattern = filter.glob().to_string();
            let matches: Vec<_> = corpus
                .entries()
                .filter(|entry| filter.is_match(&entry.id))
                .collect();
            let Some(first) = matches.first() else {
                return Err(SelectionError::FilterMatchesNone(pattern));
            };
            let is_in_suites =
                |entry: &&Arc<CorpusEntry>| entry.suite.is_none_or(|suite| suites.contains(&suite));
            if !matches.iter().any(is_in_suites)
                && let Some(suite) = first.suite
            {
                return Err(SelectionError::FilterMatchesOtherSuite(pattern, suite));
            }
        }
        Ok(())
    }

    /// Applies the criteria that need a case's record.
    fn narrow(&self, mut cases: Vec<SelectedCase>) -> Result<Vec<SelectedCase>, SelectionError> {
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
            cases.retain(|case| self.can_stage_selected(case));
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
    pub fn corpus(&self) -> Arc<Corpus> {
        Arc::clone(&self.corpus)
    }

    /// Returns the scratch space that the largest case will need.
    pub fn scratch_bytes(&self) -> u64 {
        let needs = self.cases.iter().map(SelectedCase::scratch_bytes);
        needs.max().unwrap_or(0)
    }

    /// Returns any case of the corpus, whether it was selected or not.
    pub fn case(&self, id: &str) -> Result<SelectedCase, SelectionError> {
        let entry = self.corpus.find(id);
        let entry = entry.ok_or_else(|| SelectionError::NoSuchCase(id.to_owned()))?;
        Ok(SelectedCase::new(&self.corpus, entry)?)
    }
}
