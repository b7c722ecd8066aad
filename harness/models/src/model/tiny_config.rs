//! Makes the config of a small model: from its sizes alone, or from the config of a real one.

use serde_json::{Map, Value, json};
use strum::VariantArray;

use crate::configs::object;
use crate::description::Description;
use crate::error::ModelError;
use crate::model::config::ModelConfig;
use crate::model::dimensions::Dimensions;
use crate::model::size::{Size, Sizes};

type Fields = Map<String, Value>;

/// The context length of a model that has no weight for its positions.
const CONTEXT: u64 = 64;

/// The ranks that can cut the other dimensions of a config made from sizes alone.
const EXAMPLE_RANKS: u64 = 2;

impl ModelConfig {
    /// A config that frameworks accept, with `flags` such as `tie_word_embeddings` added to it.
    ///
    /// A flag goes among the language model's settings, unless its name is a path such as `vision_config.depth`.
    pub fn new(model_type: &str, sizes: &Sizes, flags: &Fields) -> Result<Self, ModelError> {
        let description = Description::built_in(model_type)?;
        let mut json = object(json!({
            "architectures": [description.class],
            "model_type": model_type,
        }));
        if let Some(section) = &description.text_section {
            json.insert(section.clone(), json!({}));
        }
        let mut editor = ConfigEditor {
            description: &description,
            json,
        };
        editor.add_usual_fields(sizes);
        for (field, value) in &description.example {
            editor.set(field, value.clone());
        }
        editor.set_sizes(sizes);
        editor.set_other_sizes(sizes, EXAMPLE_RANKS)?;
        for (field, value) in flags {
            editor.set(field, value.clone());
        }
        Self::parse(&editor.json)
    }

    /// The same config at other sizes. Its other dimensions become small multiples of `ranks`.
    pub fn resized(&self, sizes: &Sizes, ranks: u64) -> Result<Self, ModelError> {
        let mut editor = ConfigEditor {
            description: self.description(),
            json: self.json().clone(),
        };
        editor.set_sizes(sizes);
        // The case's weights are plain floats, and transformers' own class loads them.
        for field in ["quantization_config", "auto_map"] {
            editor.json.remove(field);
        }
        // A class's own default for this token can lie outside a small vocabulary.
        editor
            .text_mut()
            .entry("pad_token_id")
            .or_insert(Value::Null);
        keep_in_range(&mut editor.json, sizes);
        keep_in_range(editor.text_mut(), sizes);
        editor.set_other_sizes(sizes, ranks)?;
        Self::described(&editor.json, self.description().clone())
    }
}

struct ConfigEditor<'a> {
    description: &'a Description,
    json: Fields,
}

impl ConfigEditor<'_> {
    fn text_mut(&mut self) -> &mut Fields {
        let section = self.description.text_section.as_ref();
        match section.filter(|&name| self.json.get(name).is_some_and(Value::is_object)) {
            Some(name) => section_mut(&mut self.json, name),
            None => &mut self.json,
        }
    }

    /// Sets a field of the language model, or with a path such as `vision_config.depth` any field.
    fn set(&mut self, field: &str, value: Value) {
        // Loaders read these at the top, and the language model reads its own.
        if ["tie_word_embeddings", "dtype", "torch_dtype"].contains(&field) {
            self.json.insert(field.to_owned(), value.clone());
        }
        let (fields, name) = match field.rsplit_once('.') {
            None => (self.text_mut(), field),
            Some(("root", name)) => (&mut self.json, name),
            Some((path, name)) => (path.split('.').fold(&mut self.json, section_mut), name),
        };
        fields.insert(name.to_owned(), value);
    }

    /// Adds the tokens, the context length, and every flag at its default.
    fn add_usual_fields(&mut self, sizes: &Sizes) {
        let description = self.description;
        let has = |size: Size| description.dimensions.contains_key(size.name());
        self.set("bos_token_id", 1.into());
        self.set("eos_token_id", 2.into());
        self.set("pad_token_id", Value::Null);
        if !has(Size::Positions) {
            self.set("max_position_embeddings", CONTEXT.into());
        }
        if has(Size::Experts) {
            self.set("num_experts_per_tok", sizes[Size::Experts].min(2).into());
        }
        let flags = description.dimensions.values();
        for flag in flags.filter_map(|dimension| dimension.flag.as_deref()) {
            let default = description.field_in(&description.defaults, flag);
            let flag = flag.strip_prefix("root.").unwrap_or(flag);
            self.set(flag, default.cloned().unwrap_or(false.into()));
        }
    }

    /// Writes the sizes under the spellings that the config has, or else under the usual one.
    fn set_sizes(&mut self, sizes: &Sizes) {
        let description = self.description;
        for &size in Size::VARIANTS {
            let Some(dimension) = description.dimensions.get(size.name()) else {
                continue;
            };
            let value = match sizes[size] {
                0 if size == Size::QueryRank => Value::Null,
                count => count.into(),
            };
            let is_present = |field: &&str| description.field_in(&self.json, field).is_some();
            let mut fields: Vec<&str> = dimension.spellings().filter(is_present).collect();
            if fields.is_empty() {
                fields.extend(dimension.spellings().next());
            }
            for field in fields {
                self.set(field, value.clone());
            }
        }
    }

    /// Applies the description's `[tiny]` table, whose formulas read the new sizes.
    fn set_other_sizes(&mut self, sizes: &Sizes, ranks: u64) -> Result<(), ModelError> {
        let mut known = Dimensions::of_config_alone(self.description, &self.json);
        for &size in Size::VARIANTS {
            known.set(size.name(), sizes[size]);
        }
        known.set("ranks", ranks);
        for (field, formula) in &self.description.tiny {
            let value = formula.json(&known.variables)?;
            let is_present = self.description.field_in(&self.json, field).is_some();
            if is_present || !value.is_null() {
                self.set(field, value);
            }
        }
        Ok(())
    }
}

fn section_mut<'a>(fields: &'a mut Fields, name: &str) -> &'a mut Fields {
    let section = fields.entry(name).or_insert(Value::Null);
    if !section.is_object() {
        *section = json!({});
    }
    section.as_object_mut().expect("it was just made an object")
}

/// Brings the fields that count layers, experts or tokens within the new sizes.
fn keep_in_range(fields: &mut Fields, sizes: &Sizes) {
    let layers = sizes[Size::Layers];
    // Rotary scaling can have a number for each pair of a head's rows, so it does not fit another width.
    fields.remove("rope_scaling");
    if let Some(Value::Object(rotary)) = fields.get_mut("rope_parameters")
        && (rotary.contains_key("long_factor") || rotary.contains_key("mrope_section"))
    {
        rotary.retain(|field, _| field == "rope_theta" || field == "partial_rotary_factor");
        rotary.insert("rope_type".to_owned(), "default".into());
    }
    for (field, most) in [
        // transformers cannot load prediction layers, so a case has none.
        ("num_nextn_predict_layers", 0),
        ("mtp_num_hidden_layers", 0),
        ("max_window_layers", layers),
        ("num_experts_per_tok", sizes[Size::Experts]),
        ("n_group", 1),
        ("topk_group", 1),
        ("bos_token_id", 1),
        ("eos_token_id", 2),
        ("pad_token_id", 0),
    ] {
        if let Some(value) = fields.get_mut(field).filter(|value| !value.is_null()) {
            *value = value.as_u64().map_or(most, |old| old.min(most)).into();
        }
    }
    for field in ["layer_types", "no_rope_layers"] {
        if let Some(Value::Array(kinds)) = fields.get_mut(field) {
            let repeated = kinds.iter().cycle().take(layers as usize);
            *kinds = repeated.cloned().collect();
        }
    }
    for field in ["mlp_only_layers", "moe_layers"] {
        if let Some(Value::Array(numbers)) = fields.get_mut(field) {
            numbers.retain(|layer| layer.as_u64() < Some(layers));
        }
    }
    if sizes[Size::RopeDim] > 0 {
        let query_width = sizes[Size::HeadDim] + sizes[Size::RopeDim];
        for (field, derived) in [
            ("head_dim", sizes[Size::RopeDim]),
            ("qk_head_dim", query_width),
        ] {
            (fields.entry(field)).and_modify(|value| *value = derived.into());
        }
    }
}
