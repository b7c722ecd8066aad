//! Defines the recipe of a case: its tensors, a source layout, a target layout, and any damage.

use std::io;
use std::path::Path;
use std::sync::Arc;

use reshardcheck_case::{Case, CaseFile, CaseFiles, Model, Suite, features};
use reshardcheck_core::{Digest, Dtype, Error};
use serde_json::{Map, Value};

use crate::content::CaseContent;
use crate::damage::Damage;
use crate::draft::{Draft, GeneratedCase};
use crate::layout::Layout;
use crate::records::describe;
use crate::streamed::FilePlan;
use crate::tensor::Tensor;
use crate::variations::Variation;

/// The instructions for making one case.
#[derive(Clone, Debug)]
pub struct Recipe {
    /// The family, which is the folder that the case is kept in.
    pub family: &'static str,
    pub id: String,
    pub description: String,
    /// The tensors and layouts, which are shared with the recipe's damaged copies.
    content: Arc<CaseContent>,
    variations: Vec<Variation>,
    applied: Option<AppliedDamage>,
    size_class: SizeClass,
}

#[derive(Clone, Debug)]
struct AppliedDamage {
    damage: &'static Damage,
    /// The id of the sound case.
    control: String,
}

/// The cost of making a case, which decides where and when it is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SizeClass {
    /// The case is kept in `cases/`.
    Committed,
    /// The case is small, but is left out of `cases/` to keep that folder under 10 MB.
    Light,
    /// The case has megabytes of data, or a thousand records.
    Heavy,
    /// The case may not fit in memory.
    Large,
}

/// Starts a recipe. Unless it is given a target, it merges to one file.
pub(crate) fn case(
    id: impl Into<String>,
    description: impl Into<String>,
    tensors: impl Into<Vec<Tensor>>,
    source: impl Into<Layout>,
) -> Recipe {
    let id = id.into();
    let content = CaseContent {
        tensors: tensors.into(),
        source: source.into(),
        target: None,
        model: None,
        config: None,
        salt: salt_of(&id),
    };
    Recipe {
        family: "",
        id,
        description: description.into(),
        content: Arc::new(content),
        variations: Vec::new(),
        applied: None,
        size_class: SizeClass::Light,
    }
}

fn salt_of(id: &str) -> u64 {
    Dtype::bits(&Digest::of(id.as_bytes()).bytes()[..8])
}

impl Recipe {
    /// Sets the recipe's model, which puts it in the `models` suite.
    pub(crate) fn of_model(mut self, model: Model) -> Self {
        Arc::make_mut(&mut self.content).model = Some(model);
        self
    }

    pub(crate) fn with_config(mut self, config: Map<String, Value>) -> Self {
        Arc::make_mut(&mut self.content).config = Some(config);
        self
    }

    pub(crate) fn to(mut self, target: impl Into<Layout>) -> Self {
        Arc::make_mut(&mut self.content).target = Some(target.into());
        self
    }

    pub(crate) fn with(mut self, variation: Variation) -> Self {
        self.variations.push(variation);
        self
    }

    pub(crate) fn in_family(self, family: &'static str) -> Self {
        Self { family, ..self }
    }

    pub(crate) fn with_size_class(self, size_class: SizeClass) -> Self {
        Self { size_class, ..self }
    }

    /// Makes the values independent of the id.
    #[cfg(feature = "sketches")]
    pub(crate) fn unsalted(mut self) -> Self {
        Arc::make_mut(&mut self.content).salt = 0;
        self
    }

    /// Returns a damaged copy of this recipe, with this recipe as its control.
    pub(crate) fn damaged(&self, id: String, damage: &'static Damage) -> Self {
        let control = self.id.clone();
        Self {
            id,
            description: format!(
                "Must be refused: {} (the control is {control}).",
                damage.what
            ),
            applied: Some(AppliedDamage { damage, control }),
            ..self.clone()
        }
    }

    /// Returns a damaged copy with values of its own, so that anything a backend keeps from it
    /// shows in the control.
    pub(crate) fn damaged_with_new_values(&self, id: String, damage: &'static Damage) -> Self {
        let mut twin = self.damaged(id, damage);
        Arc::make_mut(&mut twin.content).salt = salt_of(&twin.id);
        twin.size_class = twin.size_class.max(SizeClass::Light);
        twin
    }

    pub fn suite(&self) -> Suite {
        match &self.applied {
            _ if self.content.model.is_some() => Suite::Models,
            Some(applied) => Suite::of_refusal(applied.damage.detail).unwrap_or(Suite::Manifest),
            None if self.size_class == SizeClass::Large => Suite::Large,
            None => Suite::Exact,
        }
    }

    pub fn control(&self) -> Option<&str> {
        self.applied
            .as_ref()
            .map(|applied| applied.control.as_str())
    }

    pub fn model(&self) -> Option<&Model> {
        self.content.model.as_ref()
    }

    /// Returns whether the case should be made only to be run. Its [`outline`](Self::outline) is
    /// enough to list and select it.
    pub fn is_heavy(&self) -> bool {
        self.size_class >= SizeClass::Heavy
    }

    /// Returns whether `cases/` holds the case. Other cases are made at run time, and a snapshot
    /// holds their digests.
    pub fn is_committed(&self) -> bool {
        self.size_class == SizeClass::Committed
    }

    /// Returns the number of elements in all the logical tensors.
    pub fn elements(&self) -> u64 {
        self.content.tensors.iter().map(Tensor::elements).sum()
    }

    /// Returns the case's records and the refusal that it expects, without data, digests or damage.
    pub fn outline(&self) -> Case {
        self.draft().case
    }

    /// Returns the features of the outline. For a heavy case they equal those of the finished case.
    pub fn features(&self) -> Vec<String> {
        features(&self.outline())
    }

    /// Makes the case in memory, ready to run. Returns `None` if its damage has nothing to act on.
    pub fn make(&self) -> Option<GeneratedCase> {
        self.cut()?.into_generated()
    }

    /// Works like [`Self::make`], but writes the case's safetensors files into `folder`.
    pub fn make_in(&self, folder: &Path) -> io::Result<Option<CaseFile>> {
        self.cut()
            .map_or(Ok(None), |draft| draft.into_folder(folder))
    }

    /// Makes the files of the case's folder. Returns `None` if its damage has nothing to act on.
    pub fn build(&self) -> Option<CaseFiles> {
        Some(self.cut()?.into_files())
    }

    /// Returns the size of the case's shards and oracles.
    pub fn disk_bytes(&self) -> u64 {
        FilePlan::new(self.outline()).map_or(u64::MAX, |plan| plan.bytes())
    }

    /// Writes a sound case into an empty folder, using little memory.
    pub fn write_streamed(&self, folder: &Path) -> Result<(), Error> {
        FilePlan::new(self.outline())?.write_generated(folder, &self.content)
    }

    fn draft(&self) -> Draft {
        let mut case = describe(&self.id, &self.description, &self.content);
        case.expect = self
            .applied
            .as_ref()
            .map(|applied| applied.damage.expect(&applied.control));
        let mut draft = Draft::new(
            case,
            self.content.source.is_hint_redundant(&self.content.tensors),
        );
        for variation in &self.variations {
            variation(&mut draft);
        }
        draft
    }

    fn cut(&self) -> Option<Draft> {
        let mut draft = self.draft();
        draft.cut_shards(&self.content);
        if let Some(applied) = &self.applied {
            (applied.damage.apply)(&mut draft)?;
        }
        Some(draft)
    }
}
