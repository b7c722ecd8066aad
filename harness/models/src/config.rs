//! A `config.json`, and the tensors that it implies.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Map, Value};

use crate::architecture::Architecture;
use crate::configs::read_config;
use crate::error::ModelError;
use crate::module::{Module, Parameter, Scope};
use crate::packing::packed_shape;
use crate::rule::{KeyAddress, KeyRule};
use crate::size::{Size, Sizes};
use crate::{Convention, fields};

/// Layers times experts. The largest open models have under 25,000.
const MOST_EXPERTS: u64 = 1 << 18;
const MOST_HEAD_ROWS: u64 = 1 << 24;
const MOST_HEADS: u64 = 1 << 10;
const MOST_LAYERS: u64 = 1 << 14;

#[derive(Clone, Debug)]
pub struct ModelConfig {
    pub(crate) architecture: &'static Architecture,
    json: Map<String, Value>,
    sizes: Sizes,
    is_tied: bool,
    biased: Vec<Module>,
    sparse: Vec<bool>,
    /// The rule by which transformers saves each module of this model.
    saved_by: HashMap<Module, KeyRule>,
    weights: Vec<Weight>,
    weight_of: HashMap<(Module, KeyAddress), usize>,
}

/// One tensor that transformers saves. A tied model has none for its head.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Weight {
    pub name: String,
    pub shape: Vec<u64>,
    pub layer: Option<u64>,
    pub expert: Option<u64>,
    pub modules: &'static [Module],
    pub parameter: Parameter,
}

impl Weight {
    /// Whether it is no parameter, so that FSDP leaves a copy on every rank.
    pub fn is_buffer(&self) -> bool {
        self.modules == [Module::RouterBias]
    }
}

impl ModelConfig {
    pub fn read(path: &Path) -> Result<Self, ModelError> {
        Self::parse(&read_config(path)?)
    }

    pub fn parse(json: &Map<String, Value>) -> Result<Self, ModelError> {
        let architecture = fields::architecture_of(json)?;
        let sizes = fields::read_sizes(architecture, json)?;
        check_sizes(&sizes)?;
        let mut biased = Vec::new();
        for biases in architecture.biases {
            let is_on = match biases.flag {
                Some(name) => fields::flag(json, name, biases.by_default)?,
                None => biases.by_default,
            };
            if is_on {
                biased.extend(biases.modules);
            }
        }
        let mut config = Self {
            architecture,
            json: json.clone(),
            sizes,
            is_tied: fields::flag(json, "tie_word_embeddings", architecture.is_tied)?,
            biased,
            sparse: fields::sparse_layers(json, &sizes)?,
            saved_by: HashMap::new(),
            weights: Vec::new(),
            weight_of: HashMap::new(),
        };
        config.list_weights();
        Ok(config)
    }

    pub fn model_type(&self) -> &'static str {
        self.architecture.model_type
    }

    /// The conventions that have its architecture.
    pub fn conventions(&self) -> &'static [Convention] {
        self.architecture.conventions
    }

    pub fn json(&self) -> &Map<String, Value> {
        &self.json
    }

    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    pub fn size(&self, size: Size) -> u64 {
        self.sizes[size]
    }

    /// What the config calls a size.
    pub fn field_name(&self, size: Size) -> &'static str {
        let field = self.architecture.fields().find(|field| field.size == size);
        match field.and_then(|field| field.names.first()) {
            Some(name) => name,
            None if size == Size::ExpertWidth => self.field_name(Size::Intermediate),
            None if size == Size::KvHeads => self.field_name(Size::Heads),
            None => "head_dim",
        }
    }

    pub fn is_tied(&self) -> bool {
        self.is_tied
    }

    /// Whether a layer has experts.
    pub fn is_sparse(&self, layer: u64) -> bool {
        self.sparse.get(layer as usize) == Some(&true)
    }

    /// In the order of the model: embeddings, layers, the rest.
    pub fn weights(&self) -> &[Weight] {
        &self.weights
    }

    pub fn embedding_name(&self) -> String {
        self.saved_by[&Module::Embedding].key_at(KeyAddress::TOP)
    }

    /// The name that the head has, or would have if it were not tied.
    pub fn head_name(&self) -> String {
        self.saved_by[&Module::Head].key_at(KeyAddress::TOP)
    }

    /// Whether any layer of the model can have the module.
    pub fn has_module(&self, module: Module) -> bool {
        self.saved_by.contains_key(&module)
    }

    pub fn has_bias(&self, module: Module) -> bool {
        self.has_module(module) && self.biased.contains(&module)
    }

    /// The index of the weight that holds a module. That of a tied head is the embedding's.
    pub(crate) fn weight_of(&self, module: Module, address: KeyAddress) -> Option<usize> {
        let module = match module {
            Module::Head if self.is_tied => Module::Embedding,
            other => other,
        };
        self.weight_of.get(&(module, address)).copied()
    }

    pub(crate) fn saved_by(&self, module: Module) -> &KeyRule {
        &self.saved_by[&module]
    }

    fn list_weights(&mut self) {
        let mut rules = Vec::new();
        for rule in self.architecture.rules() {
            let first = rule.modules[0];
            if rule.variant.is_none() && first.occurs(&self.sizes) && !self.has_module(first) {
                let entries = rule.modules.iter().map(|&module| (module, rule.clone()));
                self.saved_by.extend(entries);
                rules.push(rule);
            }
        }
        rules.retain(|rule| !(self.is_tied && rule.modules == [Module::Head]));
        self.add_weights(&rules, Scope::BeforeLayers, None, None);
        for layer in 0..self.sizes[Size::Layers] {
            self.add_weights(&rules, Scope::EveryLayer, Some(layer), None);
            if !self.is_sparse(layer) {
                self.add_weights(&rules, Scope::DenseLayer, Some(layer), None);
                continue;
            }
            self.add_weights(&rules, Scope::SparseLayer, Some(layer), None);
            for expert in 0..self.sizes[Size::Experts] {
                self.add_weights(&rules, Scope::Expert, Some(layer), Some(expert));
            }
        }
        self.add_weights(&rules, Scope::AfterLayers, None, None);
    }

    fn add_weights(
        &mut self,
        rules: &[KeyRule],
        scope: Scope,
        layer: Option<u64>,
        expert: Option<u64>,
    ) {
        for rule in rules.iter().filter(|rule| rule.modules[0].scope() == scope) {
            for parameter in Parameter::BOTH {
                if parameter == Parameter::Bias && !self.has_bias(rule.modules[0]) {
                    continue;
                }
                let address = KeyAddress {
                    layer,
                    expert,
                    parameter,
                };
                for &module in rule.modules {
                    self.weight_of.insert((module, address), self.weights.len());
                }
                self.weights.push(Weight {
                    name: rule.key_at(address),
                    shape: packed_shape(rule, rule.modules, parameter, &self.sizes),
                    layer,
                    expert,
                    modules: rule.modules,
                    parameter,
                });
            }
        }
    }
}

fn check_sizes(sizes: &Sizes) -> Result<(), ModelError> {
    let heads = sizes[Size::Heads];
    let head_rows = sizes[Size::HeadDim] + sizes[Size::RopeDim] + sizes[Size::ValueDim];
    let layers = sizes[Size::Layers];
    for (what, count, limit) in [
        ("the number of layers", layers, MOST_LAYERS),
        ("the number of heads", heads, MOST_HEADS),
        (
            "layers times experts",
            layers * sizes[Size::Experts],
            MOST_EXPERTS,
        ),
        ("heads times their width", heads * head_rows, MOST_HEAD_ROWS),
    ] {
        if count > limit {
            return Err(ModelError::TooLarge { what, count, limit });
        }
    }
    if sizes[Size::HeadDim] == 0 {
        return divides(
            "the number of heads",
            heads,
            "the hidden size",
            sizes[Size::Hidden],
        );
    }
    divides(
        "num_key_value_heads",
        sizes[Size::KvHeads],
        "num_attention_heads",
        heads,
    )
}

pub(crate) fn divides(
    divisor_name: &'static str,
    divisor: u64,
    name: &str,
    size: u64,
) -> Result<(), ModelError> {
    if size.is_multiple_of(divisor) {
        return Ok(());
    }
    Err(ModelError::NotDivisible {
        name: name.to_owned(),
        size,
        divisor_name,
        divisor,
    })
}
