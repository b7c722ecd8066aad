//! Lists a model's weights, in the order of the model.

use crate::layout::packing::packed_shape;
use crate::model::config::ModelConfig;
use crate::model::module::{Module, Parameter, Scope};
use crate::model::size::Size;
use crate::model::weights::{Weight, WeightList};
use crate::naming::key_pattern::KeyAddress;
use crate::naming::rule::KeyRule;

impl WeightList {
    pub(crate) fn of(config: &ModelConfig) -> Self {
        let mut rules = config.written_rules();
        rules.retain(|rule| !(config.is_tied() && rule.modules == [Module::HEAD]));
        // Within a layer, what only dense or only sparse layers have comes after the rest.
        rules.sort_by_key(|rule| {
            let kind = &config.module(config.modules_in(rule)[0]).layer_kind;
            matches!(kind.as_deref(), Some("dense" | "sparse"))
        });
        let in_scope = |scope: Scope| rules.iter().filter(move |rule| rule.scope == scope);
        let mut list = Self::default();
        for rule in in_scope(Scope::Start) {
            for block in config.blocks_of(rule) {
                list.add(config, rule, block, None);
            }
        }
        let layers = config.size(Size::Layers);
        for layer in (0..layers + config.prediction_layers()).map(Some) {
            let is_prediction = layer >= Some(layers);
            for rule in in_scope(Scope::PredictionLayer).filter(|_| is_prediction) {
                list.add(config, rule, layer, None);
            }
            let stacks = in_scope(Scope::Expert).filter(|rule| rule.has_expert_axis());
            for rule in in_scope(Scope::Layer).chain(stacks) {
                list.add(config, rule, layer, None);
            }
            for expert in (0..config.size(Size::Experts)).map(Some) {
                for rule in in_scope(Scope::Expert).filter(|rule| !rule.has_expert_axis()) {
                    list.add(config, rule, layer, expert);
                }
            }
        }
        for rule in in_scope(Scope::End) {
            list.add(config, rule, None, None);
        }
        list
    }

    /// Adds the weight and the bias that a rule has at one place, if the layer there has its modules.
    fn add(
        &mut self,
        config: &ModelConfig,
        rule: &KeyRule,
        number: Option<u64>,
        expert: Option<u64>,
    ) {
        let modules = config.modules_in(rule);
        let first = config.module(modules[0]);
        let layer = number.filter(|_| first.count.is_none());
        if let (Some(layer), Some(kind)) = (layer, &first.layer_kind)
            && !config.is_of_kind(layer, kind)
        {
            return;
        }
        for parameter in Parameter::BOTH {
            if !config.has_parameter(modules[0], parameter) || rule.pattern(parameter).is_none() {
                continue;
            }
            let address = KeyAddress {
                layer: number,
                expert,
                parameter,
            };
            for &module in &modules {
                self.positions.insert((module, address), self.all.len());
            }
            let mut shape = packed_shape(config, rule, &modules, parameter);
            if rule.has_expert_axis() {
                shape.insert(0, config.size(Size::Experts));
            }
            self.all.push(Weight {
                name: config.saved_key(rule, address),
                shape,
                layer,
                block: number.filter(|_| first.count.is_some()),
                expert,
                modules: modules.clone(),
                parameter,
                is_prediction: first.is_for_prediction || layer >= Some(config.size(Size::Layers)),
                is_buffer: first.is_buffer,
            });
        }
    }
}

impl ModelConfig {
    /// The numbers of a rule's tensors outside the decoder's layers. One that is in no list has `None`.
    pub(crate) fn blocks_of(&self, rule: &KeyRule) -> Vec<Option<u64>> {
        let first = self.modules_in(rule).first().copied();
        match first.and_then(|module| self.module(module).count) {
            Some(count) => (0..count).map(Some).collect(),
            None => vec![None],
        }
    }

    /// The name of a rule's tensor. A prediction layer may have it under another prefix, in a twin of the rule.
    fn saved_key(&self, rule: &KeyRule, address: KeyAddress) -> String {
        let serves_layer = |rule: &&KeyRule| {
            let layers = &rule.weight_key.numbering.layers;
            address.layer.is_none_or(|layer| layers.contains(&layer))
        };
        let is_twin = |other: &&KeyRule| other.modules == rule.modules && other.variant.is_none();
        let twins = self.saved_rules().iter().filter(is_twin);
        let serving = [rule].into_iter().chain(twins).find(serves_layer);
        serving.unwrap_or(rule).key_at(address)
    }
}
