//! Reads a checkpoint's settings as a config.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::arguments::Settings;
use super::family::Family;
use super::overlay::{ConfigOrigin, Inexpressible, Overlay};
use super::table::{ROWS, Scope};
use super::{activation, experts, rotary, window};
use crate::configs::{FieldValue, Object, StandardConfig, TEXT_CONFIG, compare_configs, object};

const TIE: &str = "tie_word_embeddings";

/// The config that describes a checkpoint, given its settings.
#[derive(Clone, Debug)]
pub struct SettledConfig {
    /// The settings win wherever they contradict the config that they were laid over.
    pub json: Map<String, Value>,
    pub contradictions: Vec<Contradiction>,
    pub inexpressible: Vec<Inexpressible>,
    /// The paths of the fields that bear on the model, and that the settings do not state. Where there was no
    /// config, these are the fields that `json` needs and lacks.
    pub unstated: Vec<String>,
}

/// A field of a config that the settings give another value.
#[derive(Clone, Debug, Serialize)]
pub struct Contradiction {
    pub field: String,
    pub in_config: FieldValue,
    /// The argument that decides the field.
    pub argument: &'static str,
    /// The field's value according to the settings.
    pub in_settings: Value,
}

impl Settings {
    /// Lays the settings over a config.
    pub fn laid_over(&self, config: &StandardConfig, origin: ConfigOrigin) -> SettledConfig {
        let model_type = config.fields.get("model_type").and_then(Value::as_str);
        let mut fields = config.text_fields().clone();
        fields.extend(
            config
                .fields
                .get(TIE)
                .map(|tie| (TIE.to_owned(), tie.clone())),
        );
        let overlay = self.overlay(model_type.and_then(Family::named), fields, origin);

        let is_nested = config.fields.get(TEXT_CONFIG).is_some_and(Value::is_object);
        let (merged, stated) = match is_nested {
            true => nest(&config.fields, overlay.fields, overlay.stated),
            false => (overlay.fields, overlay.stated),
        };
        let argument_for = |path: &str| {
            let mut enclosing = path.rmatch_indices('.').map(|(end, _)| &path[..end]);
            let argument = stated
                .get(path)
                .or_else(|| enclosing.find_map(|outer| stated.get(outer)));
            argument.map(|argument| self.spelling(argument))
        };
        let settled = config.with_json(&merged);
        let differences = compare_configs(&settled, config, &[]).different;
        let contradictions: Vec<Contradiction> = differences
            .into_iter()
            .filter_map(|difference| {
                Some(Contradiction {
                    argument: argument_for(&difference.field)?,
                    field: difference.field,
                    in_config: difference.b,
                    in_settings: difference.a.value,
                })
            })
            .collect();
        let mut json = if contradictions.is_empty() {
            config.written.clone()
        } else {
            merged
        };
        // Meta's files have a head of their own even where it is a copy of the embedding.
        if self.is_meta && origin == ConfigOrigin::Borrowed {
            json.insert(TIE.to_owned(), false.into());
        }
        SettledConfig {
            json,
            contradictions,
            inexpressible: overlay.inexpressible,
            unstated: settled
                .significant_paths()
                .filter(|path| argument_for(path).is_none())
                .collect(),
        }
    }

    /// Writes a config from the settings alone, for the family that comes closest to them.
    pub fn as_config(&self) -> SettledConfig {
        let family = Family::closest_to(self);
        let fields =
            object(json!({"model_type": family.model_type, "architectures": [family.class]}));
        let overlay = self.overlay(Some(family), fields, ConfigOrigin::Absent);
        let mut json = overlay.fields;
        let mut unstated: Vec<String> = family
            .fields()
            .filter(|field| !json.contains_key(*field))
            .map(str::to_owned)
            .collect();
        if json.contains_key("rope_parameters") {
            unstated.extend(rotary::to_older_spelling(&mut json));
        }
        if let Some(dtype) = self
            .word("params_dtype")
            .and_then(|name| name.rsplit(['.', ' ']).next())
        {
            json.insert("torch_dtype".to_owned(), dtype.into());
        }
        SettledConfig {
            json,
            contradictions: Vec::new(),
            inexpressible: overlay.inexpressible,
            unstated,
        }
    }

    fn overlay(
        &self,
        family: Option<&'static Family>,
        fields: Object,
        origin: ConfigOrigin,
    ) -> Overlay<'_> {
        let mut overlay = Overlay {
            settings: self,
            family,
            origin,
            fields,
            stated: BTreeMap::new(),
            inexpressible: Vec::new(),
        };
        if let Some(family) = family {
            read_family(&mut overlay, family);
        }
        read_table(&mut overlay);
        read_attention_sizes(&mut overlay);
        read_vocabulary(&mut overlay);
        activation::read(&mut overlay);
        rotary::read(&mut overlay);
        window::read(&mut overlay);
        experts::read(&mut overlay);
        overlay
    }
}

/// Puts the language model's fields back into a config that has them under `text_config`.
fn nest(
    outer: &Object,
    mut text: Object,
    stated: BTreeMap<String, &'static str>,
) -> (Object, BTreeMap<String, &'static str>) {
    let mut merged = outer.clone();
    if outer.contains_key(TIE) {
        merged.extend(text.remove_entry(TIE));
    }
    merged.insert(TEXT_CONFIG.to_owned(), text.into());
    let nested = |(path, argument): (String, _)| match path == TIE && outer.contains_key(TIE) {
        true => (path, argument),
        false => (format!("{TEXT_CONFIG}.{path}"), argument),
    };
    (merged, stated.into_iter().map(nested).collect())
}

fn read_family(overlay: &mut Overlay, family: &Family) {
    let settings = overlay.settings;
    for argument in family.structure_conflicts(settings) {
        overlay.refuse_with(argument, true);
    }
    for argument in family.computation_conflicts(settings) {
        overlay.refuse(argument);
    }
    overlay.confirm(
        &[
            "model_type",
            "add_cross_attention",
            "is_decoder",
            "scoring_func",
            "topk_method",
            "moe_layer_freq",
        ],
        "model",
    );
    let fixed = Family::fixed_fields(settings);
    for field in family.fields() {
        if let Some(value) = fixed.get(field) {
            let argument = if field.ends_with("_bias") {
                "add_bias_linear"
            } else {
                "model"
            };
            overlay.state(&[field], value.clone(), argument);
        }
    }
}

fn read_table(overlay: &mut Overlay) {
    let settings = overlay.settings;
    for row in ROWS {
        let is_in_use = match row.scope {
            Scope::All => true,
            Scope::Experts => settings.is_set("num_experts"),
            Scope::LatentAttention => settings.is_set("multi_latent_attention"),
        };
        if !is_in_use || !settings.has(row.argument) {
            continue;
        }
        let value = settings
            .given(row.argument)
            .filter(|value| value.is_number())
            .cloned();
        match (value, row.when_none) {
            (Some(value), None) => drop(overlay.state(row.fields, value, row.argument)),
            (value, Some(neutral)) => {
                let value = value.unwrap_or(neutral.into());
                overlay.state_unless_fixed(row.fields, value, neutral.into(), row.argument);
            }
            (None, None) => {}
        }
    }
    // Nemotron-H counts each mixer and each MLP as a layer, and its tensors show whether the count is right.
    if let Some(layers) = settings
        .layers()
        .filter(|_| !overlay.fields.contains_key("layers_block_type"))
    {
        overlay.state(&["num_hidden_layers", "n_layer"], layers, "num_layers");
    }
    let untie = "untie_embeddings_and_output_weights";
    if settings.is_meta {
        overlay.suggest(&[TIE], false, "output.weight");
    } else if settings.has(untie) {
        overlay.state(&[TIE], !settings.is_set(untie), untie);
    }
}

fn read_attention_sizes(overlay: &mut Overlay) {
    let settings = overlay.settings;
    let Some(heads) = settings.count("num_attention_heads") else {
        return;
    };
    if settings.is_set("multi_latent_attention") {
        overlay.state(&["num_key_value_heads"], heads, "num_attention_heads");
        if let Some(rank) = settings.args.get("q_lora_rank") {
            overlay.state(&["q_lora_rank"], rank.clone(), "q_lora_rank");
        }
        return;
    }
    // Megatron ignores `num_query_groups` unless `group_query_attention` is set. `run_config.yaml` has no such flag.
    let (groups, argument) = match settings.args.get("group_query_attention") {
        Some(Value::Bool(false)) => (heads, "group_query_attention"),
        _ => (
            settings.count("num_query_groups").unwrap_or(heads),
            "num_query_groups",
        ),
    };
    if settings.has(argument) {
        overlay.state_unless_fixed(
            &["num_key_value_heads"],
            groups.into(),
            heads.into(),
            argument,
        );
    }
    let usual_width = settings
        .count("hidden_size")
        .and_then(|hidden| hidden.checked_div(heads));
    if let Some(width) = settings
        .count("kv_channels")
        .or(usual_width)
        .filter(|_| settings.has("kv_channels"))
    {
        overlay.state_unless_fixed(
            &["head_dim"],
            width.into(),
            json!(usual_width),
            "kv_channels",
        );
    }
}

fn read_vocabulary(overlay: &mut Overlay) {
    let settings = overlay.settings;
    let field = &["vocab_size"];
    let padded = settings.count("padded_vocab_size");
    let Some(tokens) = settings.count("vocab_size") else {
        // Megatron leaves `vocab_size` unset when a tokenizer gives the size.
        if let Some(padded) = padded {
            overlay.suggest(field, padded, "padded_vocab_size");
        }
        return;
    };
    // A config may count the rows that pad the tokenizer's vocabulary, as Qwen's do.
    let counts_padding = overlay
        .count(field)
        .is_some_and(|rows| tokens <= rows && Some(rows) <= padded);
    if counts_padding && overlay.origin == ConfigOrigin::Own {
        overlay.confirm(field, "vocab_size");
    } else {
        overlay.state(field, tokens, "vocab_size");
    }
}

impl fmt::Display for Contradiction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            field,
            in_config,
            argument,
            in_settings,
        } = self;
        write!(
            formatter,
            "{field} is {in_config}, but {argument} makes it {in_settings}"
        )
    }
}
