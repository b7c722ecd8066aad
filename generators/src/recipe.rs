//! A recipe: tensors, a source layout, a target layout, and perhaps damage.

use std::path::Path;
use std::sync::Arc;

use reshardcheck_case::{Case, CaseFiles, Model, Suite, features};
use reshardcheck_core::{Digest, Dtype, Error};

use crate::damage::Damage;
use crate::draft::{Draft, Made};
use crate::layout::Layout;
use crate::quirks::Quirk;
use crate::records::describe;
use crate::scene::Scene;
use crate::streamed::Blueprint;
use crate::tensor::Tensor;

#[derive(Clone, Debug)]
pub struct Recipe {
    /// The folder that it is filed under.
    pub family: &'static str,
    pub id: String,
    pub description: String,
    /// Shared with the recipe's damaged twins.
    scene: Arc<Scene>,
    quirks: Vec<Quirk>,
    applied: Option<AppliedDamage>,
    size_class: SizeClass,
}

#[derive(Clone, Debug)]
struct AppliedDamage {
    damage: &'static Damage,
    /// The id of the sound case.
    control: String,
}

/// How much it takes to make a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SizeClass {
    /// Kept in `cases/`.
    Committed,
    /// Small, but left out of `cases/` to keep that under 10 MB.
    Light,
    /// Megabytes of data, or a thousand records.
    Heavy,
    /// More than memory holds.
    Large,
}

/// A recipe that merges to one file.
pub(crate) fn case(
    id: impl Into<String>,
    description: impl Into<String>,
    tensors: impl Into<Vec<Tensor>>,
    source: impl Into<Layout>,
) -> Recipe {
    let id = id.into();
    let scene = Scene {
        tensors: tensors.into(),
        source: source.into(),
        target: None,
        model: None,
        salt: salt_of(&id),
    };
    Recipe {
        family: "",
        id,
        description: description.into(),
        scene: Arc::new(scene),
        quirks: Vec::new(),
        applied: None,
        size_class: SizeClass::Light,
    }
}

fn salt_of(id: &str) -> u64 {
    Dtype::bits(&Digest::of(id.as_bytes()).bytes()[..8])
}

impl Recipe {
    /// Puts it in the `models` suite.
    pub(crate) fn of_model(mut self, model: Model) -> Self {
        Arc::make_mut(&mut self.scene).model = Some(model);
        self
    }

    pub(crate) fn to(mut self, target: impl Into<Layout>) -> Self {
        Arc::make_mut(&mut self.scene).target = Some(target.into());
        self
    }

    pub(crate) fn with(mut self, quirk: Quirk) -> Self {
        self.quirks.push(quirk);
        self
    }

    pub(crate) fn filed(self, family: &'static str) -> Self {
        Self { family, ..self }
    }

    pub(crate) fn with_size_class(self, size_class: SizeClass) -> Self {
        Self { size_class, ..self }
    }

    /// With values that do not depend on the id.
    #[cfg(feature = "sketches")]
    pub(crate) fn unsalted(mut self) -> Self {
        Arc::make_mut(&mut self.scene).salt = 0;
        self
    }

    /// The damaged twin of this recipe, which becomes its control.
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

    /// A damaged twin with values of its own, so that whatever a backend keeps of it shows in the control.
    pub(crate) fn damaged_afresh(&self, id: String, damage: &'static Damage) -> Self {
        let mut twin = self.damaged(id, damage);
        Arc::make_mut(&mut twin.scene).salt = salt_of(&twin.id);
        twin.size_class = twin.size_class.max(SizeClass::Light);
        twin
    }

    pub fn suite(&self) -> Suite {
        match &self.applied {
            _ if self.scene.model.is_some() => Suite::Models,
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
        self.scene.model.as_ref()
    }

    /// Whether it should be made only to be run. Its [`outline`](Self::outline) serves to list and select it.
    pub fn is_heavy(&self) -> bool {
        self.size_class >= SizeClass::Heavy
    }

    /// Whether `cases/` holds it. The others are made at run time, and a snapshot holds their digests.
    pub fn is_committed(&self) -> bool {
        self.size_class == SizeClass::Committed
    }

    /// Elements in all its logical tensors.
    pub fn elements(&self) -> u64 {
        self.scene.tensors.iter().map(Tensor::elements).sum()
    }

    /// Its records and the refusal that it expects, before any bytes, digests or damage exist.
    pub fn outline(&self) -> Case {
        self.draft().case
    }

    /// Those of its outline: for a heavy case, those of the case when it is made.
    pub fn features(&self) -> Vec<String> {
        features(&self.outline())
    }

    /// Makes the case in memory, ready to run. `None` if its damage has nothing to act on.
    pub fn make(&self) -> Option<Made> {
        self.cut()?.into_made()
    }

    /// Makes the files of the case's folder. `None` if its damage has nothing to act on.
    pub fn build(&self) -> Option<CaseFiles> {
        Some(self.cut()?.into_files())
    }

    /// The size of its shards and oracles.
    pub fn disk_bytes(&self) -> u64 {
        Blueprint::new(self.outline()).map_or(u64::MAX, |blueprint| blueprint.bytes())
    }

    /// Writes a sound case into an empty folder, in little memory.
    pub fn write_streamed(&self, folder: &Path) -> Result<(), Error> {
        Blueprint::new(self.outline())?.write_generated(folder, &self.scene)
    }

    fn draft(&self) -> Draft {
        let mut case = describe(&self.id, &self.description, &self.scene);
        case.expect = self
            .applied
            .as_ref()
            .map(|applied| applied.damage.expect(&applied.control));
        let mut draft = Draft::new(case, self.scene.source.is_evident(&self.scene.tensors));
        for quirk in &self.quirks {
            quirk(&mut draft);
        }
        draft
    }

    fn cut(&self) -> Option<Draft> {
        let mut draft = self.draft();
        draft.cut_shards(&self.scene);
        if let Some(applied) = &self.applied {
            (applied.damage.apply)(&mut draft)?;
        }
        Some(draft)
    }
}
