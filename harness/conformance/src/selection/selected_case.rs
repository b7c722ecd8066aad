//! Holds a selected case. A heavy case is known only by its outline, and is made when it is about to run.

use std::path::Path;
use std::sync::Arc;

use reshardcheck_case::{Case, Suite, features, to_compact_json};
use reshardcheck_core::{Digest, Limits};
use reshardcheck_generators::Recipe;
use reshardcheck_report::BrokenCase;
use reshardcheck_runner::{RunError, TestCase};
use reshardcheck_support::Scratch;

use crate::corpus::{Corpus, CorpusEntry};
use crate::validation::read_case;

#[derive(Clone)]
pub struct SelectedCase {
    pub id: String,
    pub suite: Suite,
    pub features: Vec<String>,
    pub description: Option<String>,
    pub digest: Digest,
    content: CaseContent,
}

#[derive(Clone)]
enum CaseContent {
    Loaded(Arc<TestCase>),
    Outlined {
        outline: Arc<Case>,
        entry: Arc<CorpusEntry>,
        corpus: Arc<Corpus>,
    },
}

/// A case that is ready to run.
pub struct PreparedCase {
    pub case: Arc<TestCase>,
    /// This folder holds the files of a case that is too large for memory.
    _folder: Option<Scratch>,
}

impl SelectedCase {
    pub(crate) fn new(corpus: &Arc<Corpus>, entry: &Arc<CorpusEntry>) -> Result<Self, BrokenCase> {
        let Some(recipe) = entry.recipe().filter(|recipe| recipe.is_heavy()) else {
            return corpus.load(entry).map(Self::loaded);
        };
        let outline = recipe.outline();
        Ok(Self {
            id: recipe.id.clone(),
            suite: recipe.suite(),
            features: features(&outline),
            description: Some(recipe.description.clone()),
            digest: Digest::of(&to_compact_json(&outline)),
            content: CaseContent::Outlined {
                outline: Arc::new(outline),
                entry: Arc::clone(entry),
                corpus: Arc::clone(corpus),
            },
        })
    }

    fn loaded(case: Arc<TestCase>) -> Self {
        Self {
            id: case.id().to_owned(),
            suite: case.suite,
            features: case.features(),
            description: case.description.clone(),
            digest: case.digest(),
            content: CaseContent::Loaded(case),
        }
    }

    /// Returns the case's record. That of a heavy case lacks its digests and its damage.
    pub fn record(&self) -> &Case {
        match &self.content {
            CaseContent::Loaded(case) => case.record(),
            CaseContent::Outlined { outline, .. } => outline,
        }
    }

    pub fn is_damaged(&self) -> bool {
        self.record().expect.is_some()
    }

    pub fn is_heavy(&self) -> bool {
        matches!(self.content, CaseContent::Outlined { .. })
    }

    pub fn tensor_bytes(&self) -> u64 {
        TestCase::tensor_bytes_of(self.record())
    }

    /// Returns the scratch space that it takes to make and run a case of the `large` suite, and 0 for any other.
    pub fn scratch_bytes(&self) -> u64 {
        // Its shards and oracles, and as much again for the staged job and the output.
        self.large_recipe()
            .map_or(0, |recipe| 2 * recipe.disk_bytes())
    }

    /// Returns the control's features, which damage can hide. An outline has no damage, so its own features are the
    /// control's.
    pub fn features_of_control(&self) -> Vec<String> {
        match &self.content {
            CaseContent::Loaded(case) => case
                .control
                .as_deref()
                .map(TestCase::features)
                .unwrap_or_default(),
            CaseContent::Outlined { .. } => Vec::new(),
        }
    }

    pub fn prepare(&self, scratch: &Path) -> Result<PreparedCase, RunError> {
        if let Some(recipe) = self.large_recipe() {
            return write_out(recipe, scratch);
        }
        let case = match &self.content {
            CaseContent::Loaded(case) => Arc::clone(case),
            CaseContent::Outlined { entry, corpus, .. } => corpus.load(entry)?,
        };
        Ok(PreparedCase {
            case,
            _folder: None,
        })
    }

    fn large_recipe(&self) -> Option<&Recipe> {
        match &self.content {
            CaseContent::Outlined { entry, .. } if self.suite == Suite::Large => entry.recipe(),
            _ => None,
        }
    }
}

fn write_out(recipe: &Recipe, scratch: &Path) -> Result<PreparedCase, RunError> {
    let id = &recipe.id;
    let folder = Scratch::private(Some(scratch))?;
    recipe
        .write_streamed(folder.path())
        .map_err(RunError::unusable(id))?;
    let file = read_case(folder.path(), Limits::default()).map_err(RunError::unusable(id))?;
    let mut case = TestCase::in_folder(folder.path(), file).map_err(RunError::unusable(id))?;
    case.suite = Suite::Large;
    Ok(PreparedCase {
        case: Arc::new(case),
        _folder: Some(folder),
    })
}
