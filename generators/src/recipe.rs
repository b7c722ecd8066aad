//! A recipe: tensors, a source layout, a target layout, and perhaps damage.

use reshardcheck_format::{CaseFiles, Digest, Dtype, Role, Suite, element_count};

use crate::damage::Damage;
use crate::draft::Draft;
use crate::layout::Layout;
use crate::values::{Sequence, Values};

#[derive(Clone, Debug)]
pub(crate) struct Tensor {
    pub(crate) name: String,
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<u64>,
    pub(crate) values: Values,
    pub(crate) role: Role,
    pub(crate) is_adapter: bool,
    /// The earlier tensor that it is declared tied to.
    pub(crate) tied_to: Option<String>,
}

/// A float32 parameter with position-revealing values.
pub(crate) fn tensor(name: impl Into<String>, shape: impl Into<Vec<u64>>) -> Tensor {
    Tensor {
        name: name.into(),
        dtype: Dtype::Float32,
        shape: shape.into(),
        values: Values::Position,
        role: Role::Parameter,
        is_adapter: false,
        tied_to: None,
    }
}

impl Tensor {
    pub(crate) fn of(self, dtype: Dtype) -> Self {
        Self { dtype, ..self }
    }

    pub(crate) fn holding(self, values: Values) -> Self {
        Self { values, ..self }
    }

    pub(crate) fn buffer(self) -> Self {
        Self {
            role: Role::PersistentBuffer,
            ..self
        }
    }

    pub(crate) fn adapter(self) -> Self {
        Self {
            is_adapter: true,
            ..self
        }
    }

    pub(crate) fn tied_to(self, name: &str) -> Self {
        Self {
            values: Values::SameAs(name.to_owned()),
            tied_to: Some(name.to_owned()),
            ..self
        }
    }

    pub(crate) fn elements(&self) -> u64 {
        element_count(&self.shape).unwrap_or(u64::MAX)
    }
}

/// A change that keeps a case valid, made to its records before the shards are cut.
pub(crate) type Quirk = fn(&mut Draft);

#[derive(Clone, Debug)]
pub struct Recipe {
    /// The folder that it is filed under.
    pub family: &'static str,
    pub id: String,
    pub description: String,
    pub(crate) tensors: Vec<Tensor>,
    pub(crate) source: Layout,
    pub(crate) target: Option<Layout>,
    pub(crate) quirks: Vec<Quirk>,
    /// With the id of the control.
    pub(crate) damage: Option<(&'static Damage, String)>,
    pub(crate) salt: u64,
}

/// A recipe that merges to one file.
pub(crate) fn case(
    id: impl Into<String>,
    description: impl Into<String>,
    tensors: impl Into<Vec<Tensor>>,
    source: impl Into<Layout>,
) -> Recipe {
    let (id, tensors) = (id.into(), tensors.into());
    Recipe {
        family: "",
        salt: Dtype::bits(&Digest::of(id.as_bytes()).bytes()[..8]),
        id,
        description: description.into(),
        source: source.into().spelled_out(&tensors),
        tensors,
        target: None,
        quirks: Vec::new(),
        damage: None,
    }
}

impl Recipe {
    pub(crate) fn to(self, target: impl Into<Layout>) -> Self {
        Self {
            target: Some(target.into().spelled_out(&self.tensors)),
            ..self
        }
    }

    pub(crate) fn with(mut self, quirk: Quirk) -> Self {
        self.quirks.push(quirk);
        self
    }

    /// The damaged twin of this recipe, which becomes its control.
    pub(crate) fn damaged(&self, id: String, damage: &'static Damage) -> Self {
        let description = format!(
            "Must be refused: {} (the control is {}).",
            damage.what, self.id
        );
        Self {
            id,
            description,
            damage: Some((damage, self.id.clone())),
            ..self.clone()
        }
    }

    pub fn suite(&self) -> Suite {
        match &self.damage {
            Some((damage, _)) => Suite::of_refusal(damage.detail).unwrap_or(Suite::Manifest),
            None if self.family == "large" => Suite::Large,
            None => Suite::Exact,
        }
    }

    pub fn control(&self) -> Option<&str> {
        self.damage.as_ref().map(|(_, control)| control.as_str())
    }

    /// Elements in all its logical tensors.
    pub fn elements(&self) -> u64 {
        self.tensors.iter().map(Tensor::elements).sum()
    }

    /// Makes the case in memory. `None` if its damage has nothing to act on.
    pub fn build(&self) -> Option<CaseFiles> {
        let mut draft = Draft::new(self);
        self.quirks.iter().for_each(|quirk| quirk(&mut draft));
        draft.cut_shards();
        if let Some((damage, control)) = &self.damage {
            damage.inflict(&mut draft, control)?;
        }
        Some(draft.finish())
    }

    /// One for each tensor. Positions run on from tensor to tensor, so a value also tells whose it is.
    pub(crate) fn sequences(&self) -> Vec<Sequence> {
        let (mut sequences, mut used) = (Vec::<Sequence>::new(), 0u64);
        for tensor in &self.tensors {
            if let Values::SameAs(name) = &tensor.values
                && let Some(earlier) = self.tensors[..sequences.len()]
                    .iter()
                    .position(|other| &other.name == name)
            {
                sequences.push(sequences[earlier].clone());
                continue;
            }
            // Round numbers are easier to read, where the type has room to spare.
            let first = if tensor.dtype.width() > 2 {
                (used + 1).next_multiple_of(100)
            } else {
                used
            };
            used = first + tensor.elements();
            sequences.push(Sequence {
                dtype: tensor.dtype,
                values: tensor.values.clone(),
                first,
                salt: self.salt,
            });
        }
        sequences
    }
}
