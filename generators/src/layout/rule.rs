//! The rule of one tensor on a mesh.

use reshardcheck_core::PaddingSemantic;
use serde::Serialize;

use super::pieces::Pad;
use super::placement::Placement;

/// How one tensor is placed and stored.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Rule {
    pub(crate) placements: Vec<Placement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) pad: Option<Pad>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) permute: Option<Vec<usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) unstack: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) alias_of: Option<String>,
}

pub(crate) fn rule(placements: impl Into<Vec<Placement>>) -> Rule {
    Rule {
        placements: placements.into(),
        ..Rule::default()
    }
}

impl From<Placement> for Rule {
    fn from(placement: Placement) -> Self {
        rule([placement])
    }
}

impl<const N: usize> From<[Placement; N]> for Rule {
    fn from(placements: [Placement; N]) -> Self {
        rule(placements)
    }
}

impl Rule {
    /// Whether each rank gets one unpadded region, so that it can be unstacked.
    #[cfg(feature = "sketches")]
    pub(crate) fn cuts_plainly(&self) -> bool {
        self.placements.iter().all(|placement| match placement {
            Placement::Shard { cut, .. } => *cut != super::placement::Cut::PaddedChunk,
            Placement::Replicate | Placement::Only { .. } => true,
            _ => false,
        })
    }

    pub(super) fn padding_semantic(&self) -> PaddingSemantic {
        let is_vocabulary = |placement: &Placement| matches!(placement, Placement::Vocab { .. });
        if self.placements.iter().any(is_vocabulary) {
            PaddingSemantic::ModelMappingDeclared
        } else {
            PaddingSemantic::ProducerDeclared
        }
    }

    pub(crate) fn key(self, key: impl Into<String>) -> Self {
        Self {
            key: Some(key.into()),
            ..self
        }
    }

    pub(crate) fn pad(self, before: impl Into<Vec<u64>>, after: impl Into<Vec<u64>>) -> Self {
        Self {
            pad: Some(Pad {
                before: before.into(),
                after: after.into(),
            }),
            ..self
        }
    }

    pub(crate) fn permute(self, order: impl Into<Vec<usize>>) -> Self {
        Self {
            permute: Some(order.into()),
            ..self
        }
    }

    pub(crate) fn unstack(self, key: &str) -> Self {
        Self {
            unstack: Some(key.to_owned()),
            ..self
        }
    }

    pub(crate) fn alias_of(self, original: &str) -> Self {
        Self {
            alias_of: Some(original.to_owned()),
            ..self
        }
    }
}
