//! What the names and shapes of a model's tensors show, without a byte of them being read.

use std::ffi::OsStr;
use std::path::Path;

use reshardcheck_format::Convention;
use reshardcheck_models::ModelConfig;
use reshardcheck_native::model_view::{ModelView, UnaccountedReason};
use reshardcheck_native::{Opened, Part};
use reshardcheck_support::text::counted;
use serde_json::{Map, Value};

use super::architecture::{KnownModel, Loader};
use super::finding::{CheckCause, CheckFinding};
use super::json::read_config;
use super::table::WeightTable;
use super::wording::name_patterns;
use super::{layers, names, scales};

#[derive(Default)]
pub(super) struct ModelStructure {
    pub(super) findings: Vec<CheckFinding>,
    /// The `model_type` that it was held to.
    pub(super) architecture: Option<&'static str>,
    /// Whether a head, if one is stored, must equal the embedding.
    pub(super) is_tied: bool,
}

impl ModelStructure {
    pub(super) fn of(part: &Part, opened: &Opened) -> Self {
        let config = part.config.as_deref().and_then(read_config);
        let config = config.as_ref().unwrap_or(&opened.args);
        let known = ModelConfig::parse(config).ok();
        let weights = WeightTable::of(&opened.checkpoint.tensors);
        let loader = match part
            .files
            .iter()
            .any(|file| is_read_by_from_pretrained(file))
        {
            true => Loader::FromPretrained,
            false => Loader::Trainer,
        };
        // An adapter covers the layers that its author chose.
        let is_adapter = weights.iter().any(|it| names::is_adapter(&it.name));
        let is_whole_model = !is_adapter || loader == Loader::FromPretrained;
        let is_quantised = config
            .get("quantization_config")
            .is_some_and(Value::is_object);

        let mut structure = Self::default();
        if let Some(config) = known.as_ref().filter(|_| is_whole_model)
            && let Some(findings) = held_to(config, opened, &weights, loader)
        {
            structure.findings = findings;
            structure.architecture = Some(config.model_type());
        } else {
            structure.findings.extend(layers::empty_tensors(&weights));
            if !is_adapter {
                structure
                    .findings
                    .extend(layers::uneven_layers(&weights, config));
            }
        }
        structure
            .findings
            .extend(scales::unscaled(&weights, is_quantised));
        structure.is_tied = !is_adapter && known.map_or(declares_tie(config), |it| it.is_tied());
        structure
    }
}

/// `None` if the part's names are not all those of the config's architecture, in any convention.
fn held_to(
    config: &ModelConfig,
    opened: &Opened,
    weights: &WeightTable,
    loader: Loader,
) -> Option<Vec<CheckFinding>> {
    if opened.convention.is_some_and(|it| it != Convention::Hf) {
        return in_other_convention(config, opened);
    }
    let known = KnownModel {
        config,
        weights,
        loader,
    };
    known
        .findings()
        .or_else(|| in_other_convention(config, opened))
}

fn in_other_convention(config: &ModelConfig, opened: &Opened) -> Option<Vec<CheckFinding>> {
    let view = ModelView::of(opened, config, None).ok()?;
    // A tensor under a name that no rule has may be one of those that seem to be missing.
    let has_stranger = view
        .unaccounted
        .iter()
        .any(|it| matches!(it.reason, UnaccountedReason::NoRule(_)));
    if has_stranger || view.convention == Convention::Hf {
        return None;
    }
    let mut findings = Vec::new();
    for tensor in &view.misshapen {
        findings.push(
            CheckCause::ShapeMismatch
                .because(tensor.to_string())
                .of_tensors(&[&tensor.name]),
        );
    }
    for tensor in &view.unaccounted {
        if matches!(tensor.reason, UnaccountedReason::OtherShape { .. }) {
            findings.push(
                CheckCause::ShapeMismatch
                    .because(tensor.to_string())
                    .of_tensors(&[&tensor.name]),
            );
        }
    }
    // A task head takes the place of the language model's.
    let missing: Vec<&String> = view
        .missing
        .iter()
        .filter(|it| !names::is_head(it) || is_language_model(config))
        .collect();
    if !missing.is_empty() {
        let count = counted(missing.len(), "tensor");
        let message = format!(
            "nothing holds {count} that the config implies: {}",
            name_patterns(&missing)
        );
        findings.push(
            CheckCause::MissingTensors
                .because(message)
                .of_tensors(&missing),
        );
    }
    Some(findings)
}

fn is_language_model(config: &ModelConfig) -> bool {
    let class = config
        .json()
        .get("architectures")
        .and_then(|it| it[0].as_str());
    class.is_none_or(|class| class.contains("LM"))
}

/// In transformers' words, or in Megatron's.
fn declares_tie(config: &Map<String, Value>) -> bool {
    let flag = |name: &str| config.get(name).and_then(Value::as_bool);
    flag("tie_word_embeddings") == Some(true)
        || flag("untie_embeddings_and_output_weights") == Some(false)
}

fn is_read_by_from_pretrained(file: &Path) -> bool {
    let name = file.file_name().and_then(OsStr::to_str).unwrap_or_default();
    match name.split(['.', '-']).next() {
        Some("model") => name.ends_with(".safetensors"),
        Some("pytorch_model") => name.ends_with(".bin"),
        _ => false,
    }
}
