//! Refuses a config whose sizes contradict each other, or are so large that listing its tensors would not end.

use crate::error::{ModelError, divides};
use crate::model::config::ModelConfig;
use crate::model::dimensions::within_limit;
use crate::model::module::Scope;
use crate::model::size::Size;
use crate::naming::rule::Packing;

/// Layers times experts. The largest open models have under 25,000.
const MOST_EXPERTS: u64 = 1 << 18;
const MOST_HEAD_ROWS: u64 = 1 << 24;
const MOST_HEADS: u64 = 1 << 10;
const MOST_LAYERS: u64 = 1 << 14;
const MOST_AXIS_LENGTH: u64 = 1 << 40;
const MOST_TENSORS: u64 = 1 << 22;

/// Checks the sizes that every architecture has, before any layer is looked at.
pub(crate) fn check_sizes(config: &ModelConfig) -> Result<(), ModelError> {
    let sizes = config.sizes();
    let heads = sizes[Size::Heads];
    let head_parts = [Size::HeadDim, Size::RopeDim, Size::ValueDim].map(|size| sizes[size]);
    let head_rows = head_parts.into_iter().fold(0, u64::saturating_add);
    let layers = sizes[Size::Layers].saturating_add(config.prediction_layers());
    within_limit("the number of layers", layers, MOST_LAYERS)?;
    within_limit("the number of heads", heads, MOST_HEADS)?;
    let experts = layers.saturating_mul(sizes[Size::Experts]);
    within_limit("layers times experts", experts, MOST_EXPERTS)?;
    let rows = heads.saturating_mul(head_rows);
    within_limit("heads times their width", rows, MOST_HEAD_ROWS)?;
    if heads > 0 && sizes[Size::HeadDim] == 0 {
        let hidden = sizes[Size::Hidden];
        return divides("the number of heads", heads, "the hidden size", hidden);
    }
    let kv_heads = sizes[Size::KvHeads].max(1);
    divides(
        "num_key_value_heads",
        kv_heads,
        "num_attention_heads",
        heads,
    )
}

/// Checks the sizes of the modules, before their tensors are listed.
pub(crate) fn check_modules(config: &ModelConfig) -> Result<(), ModelError> {
    let layers = config.size(Size::Layers) + config.prediction_layers();
    let mut tensors = 0u64;
    for rule in config.written_rules() {
        let modules = config.modules_in(rule);
        within_limit("the number of groups", rule.groups, MOST_HEADS)?;
        for &module in &modules {
            let sized = config.module(module);
            let longest = sized.shape.iter().copied().max().unwrap_or(0);
            within_limit(&format!("an axis of {module}"), longest, MOST_AXIS_LENGTH)?;
            let count = sized.count.unwrap_or(0);
            within_limit(
                &format!("the number of {module} modules"),
                count,
                MOST_LAYERS,
            )?;
            let heads = sized.heads.unwrap_or(1).max(1);
            within_limit(&format!("the heads of {module}"), heads, MOST_HEADS)?;
            let rows = format!("the rows of {module}");
            divides("the number of groups", rule.groups, &rows, sized.rows())?;
            let needs_equal_rows = matches!(rule.packing, Packing::Interleaved | Packing::Stacked);
            if needs_equal_rows && sized.rows() != config.rows(modules[0]) {
                return Err(ModelError::UnequalRows([modules[0], module]));
            }
        }
        tensors += match rule.scope {
            Scope::Expert => layers * config.size(Size::Experts),
            Scope::Layer | Scope::PredictionLayer => layers,
            Scope::Start | Scope::End => config.module(modules[0]).count.unwrap_or(1),
        };
    }
    within_limit("the number of tensors", tensors, MOST_TENSORS)
}
