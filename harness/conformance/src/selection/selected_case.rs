//! Holds a selected case. A heavy case is known only by its outline, and is made when it is about to run.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use reshardcheck_case::{Case, Suite, to_compact_json};
use reshardcheck_core::{Digest, Limits};
use reshardcheck_generators::Recipe;
use reshardcheck_report::BrokenCase;
use reshardcheck_runner::{RunError, TestCase};
use reshardcheck_support::{Scratch, SystemError};

use crate::corpus::{CaseFault, Corpus, CorpusEntry};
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
}

impl SelectedCase {
    pub(crate) fn new(corpus: &Arc<Corpus>, entry: &Arc<CorpusEntry>) -> Result<Self, BrokenCase> {
        let Some(recipe) = entry.recipe().filter(|recipe| recipe.is_heavy()) else {
            return corpus.load(entry).map(Self::loaded);
        };
        let mut outline = recipe.outline();
        let features = TestCase::features_of(&outline);
        let digest = Digest::of(&to_compact_json(&outline));
        // The pieces of all the heavy cases together would take more memory than the largest case does.
        outline.fragments = Vec::new();
        outline.target = None;
        outline.layout = None;
        Ok(Self {
            id: recipe.id.clone(),
            suite: recipe.suite(),
            features,
            description: Some(recipe.description.clone()),
            digest,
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

    /// Returns the case's record. That of a heavy case has only its tensors, its model and what it expects.
    pub fn record(&self) -> &Case {
        match &self.content {
            CaseContent::Loaded(case) => case.record(),
            CaseContent::Outlined { outline, .. } => outline,
        }
    }

    /// Returns the case's record with its fragments and its target. That of a heavy case lacks digests and damage.
    pub fn record_with_pieces(&self) -> Cow<'_, Case> {
        if let CaseContent::Outlined { entry, .. } = &self.content
            && let Some(recipe) = entry.recipe()
        {
            return Cow::Owned(recipe.outline());
        }
        Cow::Borrowed(self.record())
    }

    pub fn is_damaged(&self) -> bool {
        self.record().expect.is_some()
    }

    pub fn is_heavy(&self) -> bool {
        matches!(self.content, CaseContent::Outlined { .. })
    }

    /// Tells whether making the case takes so much memory that only one such case should be made at a time.
    pub fn takes_much_memory(&self) -> bool {
        // The label also covers a case of few elements and much padding.
        self.is_heavy() && self.features.iter().any(|feature| feature == "huge")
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
            CaseContent::Outlined { entry, corpus, .. } if self.takes_much_memory() => {
                make_on_disk(entry, corpus, scratch)?
            }
            CaseContent::Outlined { entry, corpus, .. } => corpus.load(entry)?,
        };
        Ok(PreparedCase { case })
    }

    fn large_recipe(&self) -> Option<&Recipe> {
        match &self.content {
            CaseContent::Outlined { entry, .. } if self.suite == Suite::Large => entry.recipe(),
            _ => None,
        }
    }
}

/// Makes a built-in case and then its control, so that only one of them is in memory at a time.
fn make_on_disk(
    entry: &CorpusEntry,
    corpus: &Corpus,
    scratch: &Path,
) -> Result<Arc<TestCase>, RunError> {
    let Some(recipe) = entry.recipe() else {
        return Ok(corpus.load(entry)?);
    };
    let folder = Scratch::private(Some(scratch))?;
    let made = recipe.make_in(folder.path());
    let file = made.map_err(SystemError::io("write a case in", folder.path()))?;
    let file = file
        .ok_or(CaseFault::NothingToDamage)
        .map_err(RunError::unusable(&entry.id))?;
    let mut case = TestCase::in_scratch(folder, file).map_err(RunError::unusable(&entry.id))?;
    case.description = Some(recipe.description.clone());
    if let Some(control) = recipe.control().and_then(|id| corpus.find(id)) {
        case.control = Some(make_on_disk(control, corpus, scratch)?);
    }
    Ok(Arc::new(case))
}

fn write_out(recipe: &Recipe, scratch: &Path) -> Result<PreparedCase, RunError> {
    let id = &recipe.id;
    let folder = Scratch::private(Some(scratch))?;
    recipe
        .write_streamed(folder.path())
        .map_err(RunError::unusable(id))?;
    let file = read_case(folder.path(), Limits::default()).map_err(RunError::unusable(id))?;
    let mut case = TestCase::in_scratch(folder, file).map_err(RunError::unusable(id))?;
    case.suite = Suite::Large;
    Ok(PreparedCase {
        case: Arc::new(case),
    })
}
