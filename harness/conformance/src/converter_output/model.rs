//! Reads a converter's weights as the case's model, in the target's convention.

use reshardcheck_case::Model;
use reshardcheck_formats::model_view::ModelView;
use reshardcheck_formats::{FlawKind, Opened};
use reshardcheck_models::{Convention, ModelConfig, Size};
use reshardcheck_runner::{OutputFault, OutputWeights, TiedHead};

use super::sizes::wrong_sizes;

/// Sees the weights as the case's model, under the names that transformers saves.
pub(super) fn as_model(opened: Opened, model: &Model) -> Result<OutputWeights, OutputFault> {
    let config = model.described().map_err(OutputFault::unreadable)?;
    let expected = model.target.convention;
    let tied_head = config.is_tied().then(|| TiedHead {
        head: config.head_name(),
        embedding: config.embedding_name(),
    });
    let sizes = wrong_sizes(&opened, config.size(Size::Experts) > 0, &model.target);
    let mut faults: Vec<_> = sizes
        .iter()
        .map(|size| OutputFault::OtherModel(size.to_string()))
        .collect();
    let unloadable = opened
        .flaws
        .iter()
        .filter(|flaw| flaw.kind == FlawKind::NotLoadable);
    faults.extend(unloadable.map(|flaw| OutputFault::OtherModel(flaw.message.clone())));
    let view = view_as(&opened, &config, expected)?;
    let is_view = expected != Convention::Hf;
    // A view sees through wrappers' prefixes, and transformers does not.
    let checkpoint = match view.wrapped {
        Some(_) if !is_view => opened.checkpoint,
        _ => view.checkpoint,
    };
    Ok(OutputWeights {
        checkpoint,
        faults,
        is_view,
        is_copy_of_source: false,
        tied_head,
    })
}

/// Views the output in the convention that was asked for, unless it is plainly in another.
fn view_as(
    opened: &Opened,
    config: &ModelConfig,
    expected: Convention,
) -> Result<ModelView, OutputFault> {
    let wrong = |found| OutputFault::WrongConvention { found, expected };
    if let Some(found) = opened.convention.filter(|&found| found != expected) {
        return Err(wrong(found));
    }
    let view = ModelView::of(opened, config, Some(expected)).map_err(OutputFault::unreadable)?;
    if !view.missing.is_empty()
        && let Ok(guessed) = ModelView::of(opened, config, None)
        && guessed.missing.is_empty()
    {
        return Err(wrong(guessed.convention));
    }
    Ok(view)
}
