//! Reads a converter's weights as the case's model, in the target's convention.

use reshardcheck_case::{Case, Model};
use reshardcheck_formats::model_view::ModelView;
use reshardcheck_formats::{FlawKind, Opened};
use reshardcheck_models::{Convention, ModelConfig, Size};
use reshardcheck_runner::{OutputFault, OutputWeights, TiedHead};

use super::sizes::wrong_sizes;

/// Sees the weights as the case's model, under the names that transformers saves.
pub(super) fn as_model(opened: Opened, model: &Model) -> Result<OutputWeights, OutputFault> {
    let config = model.described().map_err(OutputFault::unreadable)?;
    let expected = model.target.convention;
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
        tied_head: tied_head_of(&config),
    })
}

fn tied_head_of(config: &ModelConfig) -> Option<TiedHead> {
    config.is_tied().then(|| TiedHead {
        head: config.head_name(),
        embedding: config.embedding_name(),
    })
}

/// Returns the tied head of a case that has a config and is no model case. A converter that reads the config
/// may store that head or leave it out, unless the case gives it values of its own.
pub(super) fn tied_head_by_config(case: &Case) -> Option<TiedHead> {
    let tie = tied_head_of(&ModelConfig::parse(case.config.as_ref()?).ok()?)?;
    let digest_of = |name: &str| {
        let mut oracles = case.oracles.iter();
        Some(&oracles.find(|it| it.logical_tensor_id == name)?.sha256)
    };
    let embedding = digest_of(&tie.embedding)?;
    let is_copy = digest_of(&tie.head).is_none_or(|head| head == embedding);
    is_copy.then_some(tie)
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
