//! Checks a GGUF file against its own metadata, and exposes the scales of its blocks to the value checks.

use reshardcheck_core::{Checkpoint, Dtype};
use reshardcheck_formats::{GgufContents, Opened};
use reshardcheck_models::ModelConfig;
use reshardcheck_models::settings::GgufError;

use super::expected::held_to;
use super::finding::CheckCause;
use super::loader::Loader;
use super::outline::Outline;
use super::report::NotHeldReason;
use super::structure::ModelStructure;

/// Holds the tensors to the model that the metadata describes. llama.cpp reads no `config.json`.
pub(super) fn structure(opened: &Opened, gguf: &GgufContents) -> ModelStructure {
    let mut structure = ModelStructure::default();
    let config = match gguf.settings.as_config(None) {
        Ok(settled) => ModelConfig::parse(&settled.json).map_err(|error| error.to_string()),
        Err(missing @ GgufError::MissingKeys(_)) => Err(missing.to_string()),
        Err(unknown) => {
            structure.not_held = Some(NotHeldReason::Gguf(unknown));
            return structure;
        }
    };
    match config.map(|model| {
        (
            held_to(&model, outline(opened, gguf), Loader::Trainer),
            model,
        )
    }) {
        Ok((Ok(findings), model)) => {
            structure.findings = findings;
            structure.architecture = Some(model.model_type());
        }
        Ok((Err(reason), _)) => structure.not_held = Some(reason),
        Err(why) => structure
            .findings
            .push(CheckCause::ConfigInvalid.because(why)),
    }
    structure
}

/// Returns the tensors in the shapes of their values, as if none were quantised.
fn outline(opened: &Opened, gguf: &GgufContents) -> Outline {
    let mut outline = Outline::of(opened);
    for (tensor, stored) in outline
        .0
        .checkpoint
        .tensors
        .iter_mut()
        .zip(&opened.checkpoint.tensors)
    {
        tensor.dtype = Dtype::Float32;
        tensor.shape.clone_from(&gguf.settings.shapes[&stored.name]);
    }
    outline.0.gguf = Some(GgufContents::default());
    outline
}

/// Replaces each quantised tensor with the float16 scales of its blocks. Any byte is a valid code, so
/// only a scale can be NaN.
pub(super) fn keep_only_scales(checkpoint: &mut Checkpoint, gguf: &GgufContents) {
    for chunk in &mut checkpoint.chunks {
        let Some(stored) = gguf.quantised_types.get(&chunk.tensor) else {
            continue;
        };
        let Some(scale_offset) = stored.scale_offset() else {
            continue;
        };
        let tensor = &mut checkpoint.tensors[chunk.tensor];
        let Some(last) = tensor.shape.len().checked_sub(1) else {
            continue;
        };
        tensor.dtype = Dtype::Float16;
        tensor.shape[last] /= stored.block_bytes;
        chunk.region.extent[last] = tensor.shape[last];
        chunk.strides[last] = stored.block_bytes;
        chunk.strides.iter_mut().for_each(|stride| *stride /= 2);
        chunk.start += scale_offset;
    }
}
