//! What the names and shapes of a model's tensors show, without a byte of them being read.

use reshardcheck_formats::model_view::implied_config;
use reshardcheck_formats::{Opened, Part};
use reshardcheck_models::configs::read_config;
use reshardcheck_models::name_guesses::{is_adapter, is_embedding, is_head};
use reshardcheck_models::settings::ConfigOrigin;
use reshardcheck_models::{ModelConfig, ModelError};
use serde_json::{Map, Value};

use super::expected::{held_to, is_quantised};
use super::finding::{CheckCause, CheckFinding};
use super::loader::{Loader, is_beside_the_model, pad_token_past_the_end};
use super::outline::Outline;
use super::report::NotHeldReason;
use super::table::WeightTable;
use super::{layers, scales};
use crate::describing::{ConfigToDescribe, DescribeError, Describer};

#[derive(Default)]
pub(super) struct ModelStructure {
    pub(super) findings: Vec<CheckFinding>,
    /// The `model_type` whose tensors the part was held to.
    pub(super) architecture: Option<&'static str>,
    /// Why the part was held to no architecture.
    pub(super) not_held: Option<NotHeldReason>,
    /// The kind of finding for a stored head that differs from the embedding, or `None` if it may differ.
    pub(super) head_differs: Option<CheckCause>,
}

/// A part that is a model, with what is needed to check its structure.
pub(super) struct StructureCheck<'a> {
    pub(super) part: &'a Part,
    /// All the parts of the folder.
    pub(super) parts: &'a [Part],
    pub(super) opened: &'a Opened,
    pub(super) describer: &'a Describer,
}

impl StructureCheck<'_> {
    pub(super) fn run(&self) -> ModelStructure {
        let config_file = self.part.config.as_deref();
        let config = config_file.and_then(|file| read_config(file).ok());
        let settings = config.as_ref().unwrap_or(&self.opened.args);
        let weights = WeightTable::of(&self.opened.checkpoint.tensors);
        let loader = Loader::of(self.part);
        // An adapter covers only the layers that its author chose.
        let has_adapter = weights.iter().any(|it| is_adapter(&it.name));
        let is_whole = loader == Loader::FromPretrained
            || !has_adapter && !is_beside_the_model(self.part, self.parts);

        let mut structure = ModelStructure::default();
        if is_whole {
            structure.head_differs = tie_by_flags(settings);
        }
        structure.not_held = if is_whole {
            self.hold_to_config(config.as_ref(), &mut structure).err()
        } else {
            Some(NotHeldReason::NoWholeModel)
        };
        let findings = &mut structure.findings;
        if structure.architecture.is_none() {
            findings.extend(layers::empty_tensors(&weights));
            if is_whole && !has_adapter {
                findings.extend(layers::uneven_layers(&weights, settings));
                findings.extend(untied_head_missing(&weights, &self.opened.args));
            }
        }
        findings.extend(scales::unscaled(&weights, is_quantised(settings)));
        structure
    }

    fn hold_to_config(
        &self,
        config: Option<&Map<String, Value>>,
        structure: &mut ModelStructure,
    ) -> Result<(), NotHeldReason> {
        let outline = Outline::of(self.opened);
        let loader = Loader::of(self.part);
        let model = match config {
            Some(config) => self.model_of(config, &outline, &mut structure.findings)?,
            None => implied_config(self.opened).ok_or(NotHeldReason::NoConfig)?,
        };
        if loader == Loader::FromPretrained {
            structure.findings.extend(pad_token_past_the_end(&model));
        }
        let is_tied = match model.listing() {
            Some(listing) => listing.tied_names().any(is_head),
            None => model.is_tied(),
        };
        structure.head_differs = is_tied.then_some(CheckCause::TiedHeadDiffers);
        structure.findings.extend(held_to(&model, outline, loader)?);
        structure.architecture = Some(model.model_type());
        Ok(())
    }

    /// Returns the model that the part should hold. The part's own settings win over the config beside it.
    fn model_of(
        &self,
        json: &Map<String, Value>,
        outline: &Outline,
        findings: &mut Vec<CheckFinding>,
    ) -> Result<ModelConfig, NotHeldReason> {
        let file = self.part.config.as_deref();
        let mut describe = |json| {
            let described = self
                .describer
                .describe_stored(ConfigToDescribe { json, file }, &outline.0);
            described.map_err(|error| {
                if !is_fault_of_the_config(&error) {
                    return NotHeldReason::Undescribed(error);
                }
                let mut finding = CheckCause::ConfigInvalid.because(error.to_string());
                finding.files.extend(file.map(ToOwned::to_owned));
                findings.push(finding);
                NotHeldReason::InvalidConfig
            })
        };
        let model = describe(json)?;
        let Some(settings) = self.opened.settings() else {
            return Ok(model);
        };
        let settled = settings.laid_over(&model.standard(), ConfigOrigin::Own);
        if settled.contradictions.is_empty() {
            return Ok(model);
        }
        let model = describe(&settled.json);
        for contradiction in &settled.contradictions {
            // Training on shorter or longer sequences than the base model's leaves its config valid.
            let cause = if contradiction.field.ends_with("max_position_embeddings") {
                CheckCause::ContextLengthDiffers
            } else {
                CheckCause::ConfigContradicted
            };
            let mut finding = cause.because(contradiction.to_string());
            finding.files.extend(file.map(ToOwned::to_owned));
            findings.push(finding);
        }
        model
    }
}

/// Returns whether transformers too would fail to build or run the config's model.
fn is_fault_of_the_config(error: &DescribeError) -> bool {
    matches!(
        error,
        DescribeError::Rejected(_)
            | DescribeError::Model(ModelError::BadField { .. } | ModelError::NotDivisible { .. })
    )
}

/// Returns what a differing head means for a model without a description. Megatron always obeys its flag,
/// but a few classes of transformers ignore theirs.
fn tie_by_flags(settings: &Map<String, Value>) -> Option<CheckCause> {
    let flag = |name: &str| settings.get(name).and_then(Value::as_bool);
    if flag("untie_embeddings_and_output_weights") == Some(false) {
        Some(CheckCause::TiedHeadDiffers)
    } else if flag("tie_word_embeddings") == Some(true) {
        Some(CheckCause::TieFlagDoubtful)
    } else {
        None
    }
}

/// Whatever the architecture, Megatron loads a head if its `args` say that the head is not tied.
fn untied_head_missing(weights: &WeightTable, args: &Map<String, Value>) -> Option<CheckFinding> {
    let is_untied = args.get("untie_embeddings_and_output_weights")?.as_bool()?;
    let has = |is_wanted: fn(&str) -> bool| weights.iter().any(|it| is_wanted(&it.name));
    if !is_untied || !has(is_embedding) || has(is_head) {
        return None;
    }
    let head = "output_layer.weight";
    let message = format!("the args say that the head is not tied, but {head:?} is not stored");
    Some(
        CheckCause::MissingTensors
            .because(message)
            .of_tensors(&[head]),
    )
}
