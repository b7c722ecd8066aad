//! Which loader a part is for, and what stops `from_pretrained` before it reads a tensor.

use std::path::Path;
use std::sync::LazyLock;

use regex_lite::Regex;
use reshardcheck_formats::{Part, PartKind};
use reshardcheck_models::configs::read_config;
use reshardcheck_models::{ModelConfig, Size};
use reshardcheck_support::files::folder_of;
use reshardcheck_support::text::{counted, quoted};
use serde_json::Value;

use super::finding::{CheckCause, CheckFinding};

/// The files that `from_pretrained` looks for: whole or numbered, with or without a variant such as `fp16`.
static PRETRAINED_FILE: LazyLock<Regex> = LazyLock::new(|| {
    let middle = r"(\.\w+)?(-\d+-of-\d+)?(\.\w+)?";
    let index = r"(\.index(\.\w+)?\.json)?";
    let pattern = format!(r"^(model{middle}\.safetensors|pytorch_model{middle}\.bin){index}$");
    Regex::new(&pattern).expect("the pattern is valid")
});

/// The starts of the names that other loaders look for beside a config of transformers: those of PEFT,
/// diffusers, Mistral, accelerate, DCP, OpenCLIP and AutoGPTQ.
const OTHER_LOADERS_FILES: &[&str] = &[
    "adapter_model",
    "diffusion_pytorch_model",
    "consolidated",
    "pytorch_model_fsdp",
    "shard-",
    "open_clip_",
    "gptq_model",
];

/// The loader of a part, which decides how freely its names may differ from those that transformers saves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Loader {
    /// `from_pretrained` takes no prefix but the base model's, and drops the tensors that it does not know.
    FromPretrained,
    /// A trainer saved the model inside its wrappers, and will load it inside them.
    Trainer,
}

impl Loader {
    pub(super) fn of(part: &Part) -> Self {
        if part.is_named_by_config() || file_names(part).any(|it| PRETRAINED_FILE.is_match(it)) {
            Self::FromPretrained
        } else {
            Self::Trainer
        }
    }
}

fn file_names(part: &Part) -> impl Iterator<Item = &str> {
    part.files.iter().filter_map(|it| it.file_name()?.to_str())
}

/// Returns whether a part is a file of further weights, such as a projector, beside the model of its config.
pub(super) fn is_beside_the_model(part: &Part, parts: &[Part]) -> bool {
    let is_the_model =
        |it: &Part| it.config == part.config && Loader::of(it) == Loader::FromPretrained;
    part.is_weight_files() && !is_the_model(part) && parts.iter().any(is_the_model)
}

/// Returns a finding if a part is the only model beside a config of transformers, under a name that no loader
/// looks for. A `.pt` or `.ckpt` file is a trainer's own, and that trainer knows its name.
pub(super) fn unknown_file_name(part: &Part, parts: &[Part]) -> Option<CheckFinding> {
    let config = part.config.as_deref()?;
    let file = part.files.first()?;
    let mut siblings = parts
        .iter()
        .filter(|it| it.kind == PartKind::Model && it.config == part.config);
    let is_export = folder_of(file) == folder_of(config) && is_pretrained_format(file);
    if !is_export || siblings.any(has_a_loader) {
        return None;
    }
    read_config(config).ok()?.get("model_type")?;
    let message = format!(
        "the weights are in {}, but from_pretrained looks only for model.safetensors, pytorch_model.bin and \
         their indexes",
        quoted(file_names(part).next()?)
    );
    Some(CheckCause::WrongFileName.because(message).in_file(file))
}

fn is_pretrained_format(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("pytorch_model")
        || [".safetensors", ".bin", ".json"]
            .iter()
            .any(|it| name.ends_with(it))
}

fn has_a_loader(part: &Part) -> bool {
    let is_other_loaders = |name: &str| OTHER_LOADERS_FILES.iter().any(|it| name.starts_with(it));
    !part.is_weight_files()
        || Loader::of(part) == Loader::FromPretrained
        || file_names(part).any(is_other_loaders)
}

/// Returns a finding if the padding token has no row in the embedding. Only the models whose embedding is
/// called `embed_tokens` give it that token. For a listing, transformers has already built the embedding.
pub(super) fn pad_token_past_the_end(model: &ModelConfig) -> Option<CheckFinding> {
    let token = model
        .text_json()
        .get("pad_token_id")
        .and_then(Value::as_i64)?;
    let rows = i64::try_from(model.size(Size::Vocabulary)).ok()?;
    if !model.embedding_name().ends_with("embed_tokens.weight") || (-rows..rows).contains(&token) {
        return None;
    }
    Some(CheckCause::ConfigInvalid.because(format!(
        "pad_token_id is {token}, but the embedding has {}",
        counted(rows, "row")
    )))
}
