//! Reads a `config.json` by the description of its architecture.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use reshardcheck_support::text::shortened;
use serde_json::{Map, Value};

use crate::block_scales::scale_weights;
use crate::configs::read_config;
use crate::description::{Description, model_types};
use crate::error::ModelError;
use crate::model::config::ModelConfig;
use crate::model::dimensions::Dimensions;
use crate::model::limits::{check_modules, check_sizes};
use crate::model::size::{Size, Sizes};
use crate::model::sized_module::SizedModule;
use crate::model::weights::WeightList;
use crate::naming::key_rules::hf_rules;

impl ModelConfig {
    pub fn read(path: &Path) -> Result<Self, ModelError> {
        Self::parse(&read_config(path)?)
    }

    /// Reads a config by the built-in description of its `model_type`.
    pub fn parse(json: &Map<String, Value>) -> Result<Self, ModelError> {
        match json.get("model_type").filter(|value| !value.is_null()) {
            Some(Value::String(model_type)) => {
                Self::described(json, Description::built_in(model_type)?)
            }
            Some(other) => Err(ModelError::BadField {
                field: "model_type".to_owned(),
                value: shortened(&other.to_string(), 40),
                expected: "a string",
            }),
            None => Err(ModelError::NoModelType {
                supported: model_types(),
            }),
        }
    }

    pub fn described(
        json: &Map<String, Value>,
        description: Arc<Description>,
    ) -> Result<Self, ModelError> {
        if let Some(listing) = &description.listing {
            listing.check_fits(json)?;
            let tensors = listing.tensors().iter();
            let tensors = tensors.map(|it| (it.name.clone(), it.shape.clone(), it.is_buffer));
            let weights = WeightList::plain(tensors.collect());
            let config = Self::without_modules(json, description, Dimensions::default());
            return Ok(Self { weights, ..config });
        }
        let dimensions = Dimensions::read(&description, json)?;
        let mut config = Self::without_modules(json, description, dimensions);
        check_sizes(&config)?;
        config.find_layer_kinds()?;
        config.find_modules()?;
        check_modules(&config)?;
        config.weights = WeightList::of(&config);
        Ok(config)
    }

    /// Adds the scales of a block-FP8 model to its weights, which is how a case holds them.
    #[must_use]
    pub fn with_block_scales(mut self) -> Self {
        let scales = scale_weights(&self);
        self.weights.all.extend(scales);
        self
    }

    fn without_modules(
        json: &Map<String, Value>,
        description: Arc<Description>,
        dimensions: Dimensions,
    ) -> Self {
        Self {
            description,
            json: json.clone(),
            sizes: Sizes::from_fn(|size| dimensions.get(size.name())),
            dimensions,
            layer_kinds: BTreeMap::new(),
            modules: HashMap::new(),
            saved_rules: Vec::new(),
            saved_by: HashMap::new(),
            weights: WeightList::default(),
        }
    }

    fn find_layer_kinds(&mut self) -> Result<(), ModelError> {
        let conditions = &self.description.layer_kinds;
        let mut variables = self.dimensions.variables.clone();
        for layer in 0..self.size(Size::Layers) + self.prediction_layers() {
            variables.set("layer", layer);
            // The other kinds may depend on this one, as `dense` does.
            if let Some(condition) = conditions.get("sparse") {
                variables.set("sparse", condition.holds(&variables)?.into());
            }
            for (kind, condition) in conditions {
                let layers = self.layer_kinds.entry(kind.clone()).or_default();
                layers.push(condition.holds(&variables)?);
            }
        }
        Ok(())
    }

    fn find_modules(&mut self) -> Result<(), ModelError> {
        self.saved_rules = hf_rules(&self.description, &self.speller());
        for (position, rule) in self.saved_rules.iter().enumerate() {
            for &module in rule.modules.iter().filter(|_| rule.variant.is_none()) {
                if self.saved_by.contains_key(&module) {
                    continue;
                }
                let entry = &self.description.modules[module.role()];
                if let Some(sized) = SizedModule::of(entry, &self.dimensions.variables)? {
                    self.modules.insert(module, sized);
                    self.saved_by.insert(module, position);
                }
            }
        }
        Ok(())
    }
}
