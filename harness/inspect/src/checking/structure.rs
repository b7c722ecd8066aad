//! What the names and shapes of a model's tensors show, without a byte of them being read.

use regex_lite::Regex;
use reshardcheck_formats::model_view::{ModelView, UnaccountedReason};
use reshardcheck_formats::{Opened, Part};
use reshardcheck_models::{Convention, ModelConfig, ModelError};
use reshardcheck_support::text::counted;
use serde_json::{Map, Value};

use super::architecture::{KnownModel, LoadedBy};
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
    /// Why its `config.json` implies no tensors.
    pub(super) config_fault: Option<ModelError>,
    /// Whether a head, if one is stored, must equal the embedding.
    pub(super) is_tied: bool,
}

impl ModelStructure {
    /// `parts` are all those of the folder.
    pub(super) fn of(part: &Part, opened: &Opened, parts: &[Part]) -> Self {
        let config_file = part.config.as_deref().and_then(read_config);
        let config = config_file.as_ref().unwrap_or(&opened.args);
        let loader = loader_of(part);
        let mut tensors = opened.checkpoint.tensors.clone();
        if loader == LoadedBy::Trainer {
            for tensor in &mut tensors {
                tensor.name = names::unwrapped(&tensor.name);
            }
        }
        let weights = WeightTable::of(&tensors);
        // An adapter covers the layers that its author chose.
        let is_adapter = weights.iter().any(|it| names::is_adapter(&it.name));
        let is_whole =
            loader == LoadedBy::FromPretrained || !is_adapter && !is_addition(part, parts);
        let parsed = ModelConfig::parse(config);
        let known = parsed.as_ref().ok().filter(|_| is_whole);

        let mut findings = Vec::new();
        let mut architecture = None;
        if let Some(known) = known
            && let Some(found) = held_to(known, opened, &weights, loader)
        {
            findings = found;
            architecture = Some(known.model_type());
        } else {
            findings.extend(layers::empty_tensors(&weights));
            if is_whole && !is_adapter {
                findings.extend(layers::uneven_layers(&weights, config));
            }
        }
        let quantisation = config.get("quantization_config");
        findings.extend(scales::unscaled(
            &weights,
            quantisation.is_some_and(Value::is_object),
        ));
        Self {
            findings,
            architecture,
            is_tied: is_whole && known.map_or(declares_tie(config), ModelConfig::is_tied),
            config_fault: parsed.err().filter(|_| is_whole && config_file.is_some()),
        }
    }
}

fn loader_of(part: &Part) -> LoadedBy {
    let pattern = r"^(model|pytorch_model)(\.\w+)?(-\d+-of-\d+)?(\.\w+)?\.(safetensors|bin)$";
    let usual = Regex::new(pattern).expect("the pattern is valid");
    let mut names = part.files.iter().filter_map(|it| it.file_name()?.to_str());
    match names.any(|name| usual.is_match(name) && name != "model.bin") {
        true => LoadedBy::FromPretrained,
        false => LoadedBy::Trainer,
    }
}

/// Whether it is a file of further weights, such as a projector, beside the model that the config is for.
fn is_addition(part: &Part, parts: &[Part]) -> bool {
    let is_the_model =
        |it: &Part| it.config == part.config && loader_of(it) == LoadedBy::FromPretrained;
    part.is_weight_files() && parts.iter().any(is_the_model)
}

/// `None` if the part's names are not all those of the config's architecture, in any convention.
fn held_to(
    config: &ModelConfig,
    opened: &Opened,
    weights: &WeightTable,
    loader: LoadedBy,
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
    let mismatch = |message: String, name: &String| {
        CheckCause::ShapeMismatch
            .because(message)
            .of_tensors(&[name])
    };
    let mut findings = Vec::new();
    for tensor in &view.misshapen {
        findings.push(mismatch(tensor.to_string(), &tensor.name));
    }
    for tensor in &view.unaccounted {
        if matches!(tensor.reason, UnaccountedReason::OtherShape { .. }) {
            findings.push(mismatch(tensor.to_string(), &tensor.name));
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
