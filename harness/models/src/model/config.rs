//! A model at the sizes of one `config.json`, and what can be asked of it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::Convention;
use crate::description::Description;
use crate::listing::Listing;
use crate::model::dimensions::Dimensions;
use crate::model::module::{Module, Parameter};
use crate::model::size::{Size, Sizes};
use crate::model::sized_module::SizedModule;
use crate::model::weights::{Weight, WeightList};
use crate::naming::key_pattern::KeyAddress;
use crate::naming::rule::KeyRule;
use crate::naming::spelling::Speller;

/// A model at its sizes: its modules, and the tensors in which transformers saves them.
#[derive(Clone, Debug)]
pub struct ModelConfig {
    pub(super) description: Arc<Description>,
    pub(super) json: Map<String, Value>,
    pub(super) dimensions: Dimensions,
    pub(super) sizes: Sizes,
    /// For each kind of layer, whether each layer is of that kind. The prediction layers come last.
    pub(super) layer_kinds: BTreeMap<String, Vec<bool>>,
    pub(super) modules: HashMap<Module, SizedModule>,
    /// Every rule of the `hf` convention.
    pub(super) saved_rules: Vec<KeyRule>,
    /// For each module, the position in `saved_rules` of the rule by which transformers saves it.
    pub(super) saved_by: HashMap<Module, usize>,
    pub(super) weights: WeightList,
}

impl ModelConfig {
    pub fn description(&self) -> &Arc<Description> {
        &self.description
    }

    /// The model's tensors one by one, if its description is a listing and not a family's.
    pub fn listing(&self) -> Option<&Listing> {
        self.description.listing.as_ref()
    }

    /// The config as transformers itself read it, if it was asked, and otherwise as it was written.
    pub fn json_as_read(&self) -> &Map<String, Value> {
        let as_read = self.listing().and_then(|listing| listing.read_as.as_ref());
        as_read.unwrap_or(&self.json)
    }

    pub fn model_type(&self) -> &'static str {
        self.description.model_type
    }

    /// The conventions that have its architecture.
    pub fn conventions(&self) -> &[Convention] {
        &self.description.conventions
    }

    pub fn json(&self) -> &Map<String, Value> {
        &self.json
    }

    /// The language model's settings: the whole config, or the `text_config` of a vision-language model.
    pub fn text_json(&self) -> &Map<String, Value> {
        self.description.text_of(&self.json)
    }

    /// What transformers gives each field that a config leaves out.
    pub fn defaults(&self) -> &Map<String, Value> {
        &self.description.defaults
    }

    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    pub fn size(&self, size: Size) -> u64 {
        self.sizes[size]
    }

    /// Any dimension of the description, by its name. One that the description lacks is 0.
    pub fn dimension(&self, name: &str) -> u64 {
        self.dimensions.get(name)
    }

    /// What the config calls a size.
    pub fn field_name(&self, size: Size) -> &str {
        let dimension = self.description.dimensions.get(size.name());
        match dimension.and_then(|dimension| dimension.field.as_deref()) {
            Some(name) => name,
            None if size == Size::ExpertWidth => self.field_name(Size::Intermediate),
            None if size == Size::KvHeads => self.field_name(Size::Heads),
            None => size.name(),
        }
    }

    pub fn is_tied(&self) -> bool {
        self.dimension("tied") > 0
    }

    /// The number of layers for multi-token prediction, which are numbered after the others.
    pub fn prediction_layers(&self) -> u64 {
        self.dimension("prediction_layers")
    }

    /// Whether a layer is of a kind in the description's `layer_kinds`.
    pub fn is_of_kind(&self, layer: u64, kind: &str) -> bool {
        let layers = self.layer_kinds.get(kind);
        layers.and_then(|layers| layers.get(layer as usize)) == Some(&true)
    }

    /// Whether a layer has experts.
    pub fn is_sparse(&self, layer: u64) -> bool {
        self.is_of_kind(layer, "sparse")
    }

    /// Whether the layers differ in the modules that they have.
    pub fn has_mixed_layers(&self) -> bool {
        let count = self.size(Size::Layers) as usize;
        let mut kinds = self.layer_kinds.values();
        kinds.any(|layers| layers[..count].windows(2).any(|pair| pair[0] != pair[1]))
    }

    /// Whether a stored tensor is one that the model's loader passes over, such as a copy of the embedding.
    pub fn is_extra(&self, name: &str) -> bool {
        let mut patterns = self.description.extras.iter();
        patterns.any(|pattern| pattern.is_match(name))
    }

    /// Whether some norm multiplies by one plus its weight, as Gemma's do.
    pub fn has_zero_centered_norms(&self) -> bool {
        self.modules.values().any(|module| module.is_zero_centered)
    }

    /// The tensors that transformers saves, in the order of the model: embeddings, layers, the rest.
    pub fn weights(&self) -> &[Weight] {
        &self.weights.all
    }

    /// The name of the token embedding. It is empty if the description has no such module.
    pub fn embedding_name(&self) -> String {
        self.name_of(Module::EMBEDDING)
    }

    /// The name that the head has, or would have if it were not tied. It is empty if there is no head.
    pub fn head_name(&self) -> String {
        self.name_of(Module::HEAD)
    }

    fn name_of(&self, module: Module) -> String {
        match self.has_module(module) {
            true => self.saved_by(module).key_at(KeyAddress::TOP),
            false => String::new(),
        }
    }

    /// Whether any layer of the model can have the module.
    pub fn has_module(&self, module: Module) -> bool {
        self.modules.contains_key(&module)
    }

    pub fn has_bias(&self, module: Module) -> bool {
        self.modules.get(&module).is_some_and(|it| it.has_bias)
    }

    pub(crate) fn has_parameter(&self, module: Module, parameter: Parameter) -> bool {
        match parameter {
            Parameter::Weight => self.has_module(module),
            Parameter::Bias => self.has_bias(module),
        }
    }

    /// The rows of a module's weight, or 0 if the model lacks the module.
    pub fn rows(&self, module: Module) -> u64 {
        self.modules.get(&module).map_or(0, SizedModule::rows)
    }

    /// A module that the model has.
    pub(crate) fn module(&self, module: Module) -> &SizedModule {
        &self.modules[&module]
    }

    /// Those of a rule's modules that the model has.
    pub(crate) fn modules_in(&self, rule: &KeyRule) -> Vec<Module> {
        let mut modules = rule.modules.clone();
        modules.retain(|&module| self.has_module(module));
        modules
    }

    /// The index of the weight that holds a module. That of a tied head is the embedding's.
    pub(crate) fn weight_of(&self, module: Module, address: KeyAddress) -> Option<usize> {
        let module = match module {
            Module::HEAD if self.is_tied() => Module::EMBEDDING,
            other => other,
        };
        self.weights.position_of(module, address)
    }

    pub(crate) fn saved_rules(&self) -> &[KeyRule] {
        &self.saved_rules
    }

    pub(crate) fn saved_by(&self, module: Module) -> &KeyRule {
        &self.saved_rules[self.saved_by[&module]]
    }

    /// The rule by which transformers saves each module, in the order of the description.
    pub(crate) fn written_rules(&self) -> Vec<&KeyRule> {
        let mut positions: Vec<usize> = self.saved_by.values().copied().collect();
        positions.sort_unstable();
        positions.dedup();
        (positions.into_iter().map(|it| &self.saved_rules[it])).collect()
    }

    pub(crate) fn speller(&self) -> Speller<'_> {
        Speller {
            modules: &self.description.modules,
            variables: &self.dimensions.variables,
            layers: self.size(Size::Layers),
            prediction_layers: self.prediction_layers(),
        }
    }
}
