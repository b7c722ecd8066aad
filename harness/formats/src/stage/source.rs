//! Chooses the tensors that a format is to store: a case's own, or for a model those of its framework.

use reshardcheck_case::{Case, Fragment};
use reshardcheck_models::{ModelConfig, Variant};

use super::arranged::{ArrangedCase, RestatedFragments};
use super::error::Unfit;
use super::format::SourceFormat;
use super::megatron::dist_fragments;

pub(super) struct StagedSource<'a> {
    pub(super) case: &'a Case,
    arranged: Option<ArrangedCase<'a>>,
    restated: Option<RestatedFragments>,
}

impl<'a> StagedSource<'a> {
    pub(super) fn of(case: &'a Case, format: SourceFormat) -> Result<Self, Unfit> {
        let mut source = Self {
            case,
            arranged: None,
            restated: None,
        };
        let Some(model) = &case.model else {
            return Ok(source);
        };
        if !format.conventions().contains(&model.source.convention) {
            return Err(Unfit::OtherConvention(model.source.convention));
        }
        // ZeRO's flat buffers hold the case's tensors under their own names.
        if model.source.has(Variant::Zero2) || model.source.has(Variant::Zero3) {
            if format == SourceFormat::Dcp {
                source.restated = with_tied_head(case, &model.described()?);
            }
            return Ok(source);
        }
        let arranged = ArrangedCase::of(case, model)?;
        source.restated = match format {
            SourceFormat::Megatron | SourceFormat::Meta | SourceFormat::Zero => None,
            SourceFormat::MegatronDist => Some(dist_fragments(&arranged)?),
            _ => Some(arranged.restate(|tensor| tensor.key.clone(), |_, _| {})?),
        };
        source.arranged = Some(arranged);
        Ok(source)
    }

    pub(super) fn fragments(&self) -> &[Fragment] {
        let restated = self.restated.as_ref();
        restated.map_or(&self.case.fragments, |it| &it.fragments)
    }

    /// Whether a tensor that the model's config implies has no fragment at all.
    pub(super) fn lacks_tensor(&self) -> bool {
        self.restated.as_ref().is_some_and(|it| it.lacks_tensor)
    }

    pub(super) fn arranged(&self) -> Result<&ArrangedCase<'a>, Unfit> {
        self.arranged.as_ref().ok_or(Unfit::NoModel)
    }
}

/// Returns the case's fragments and those of its tied head, if it has one. A state dict lists such a head under its
/// own name, and converters ask a DCP for it.
fn with_tied_head(case: &Case, config: &ModelConfig) -> Option<RestatedFragments> {
    if !config.is_tied() {
        return None;
    }
    let (embedding, head) = (config.embedding_name(), config.head_name());
    let mut fragments = case.fragments.clone();
    for fragment in case
        .fragments
        .iter()
        .filter(|it| it.piece.logical_tensor_id == embedding)
    {
        let mut copy = fragment.clone();
        copy.piece.logical_tensor_id.clone_from(&head);
        copy.fqn.clone_from(&head);
        fragments.push(copy);
    }
    Some(RestatedFragments {
        fragments,
        lacks_tensor: false,
    })
}
