//! The tensors that a config implies, spelled as a part spells them.

use std::collections::BTreeSet;

use reshardcheck_models::{Arrangement, Convention, ModelConfig, Size, Variant, arrange};

use super::table::WeightTable;

/// The embedding and about one layer.
const MOST_ANCHORS: usize = 12;
const MOST_PREFIXES: usize = 8;

pub(super) struct ImpliedTensor {
    pub(super) name: String,
    pub(super) shape: Vec<u64>,
    pub(super) layer: Option<u64>,
}

/// The tensors of the model without its head.
pub(super) struct ImpliedBase {
    /// What stands before the base model's own names: a wrapper's prefix, and that of the base model.
    pub(super) prefix: String,
    pub(super) tensors: Vec<ImpliedTensor>,
}

/// What a model with a head calls its base model, such as `model.`
pub(super) fn base_prefix(config: &ModelConfig) -> String {
    let embedding = config.embedding_name();
    let first = embedding.split_inclusive('.').next();
    first.unwrap_or_default().to_owned()
}

impl ImpliedBase {
    /// Under the prefix with which most of them are stored.
    pub(super) fn matching(config: &ModelConfig, weights: &WeightTable) -> Self {
        let base = base_prefix(config);
        let mut tensors = saved_tensors(config, weights);
        tensors.retain(|tensor| tensor.name.starts_with(&base));
        for tensor in &mut tensors {
            tensor.name.drain(..base.len());
        }
        let stored_under = |prefix: &&str| {
            let names = tensors.iter().map(|it| format!("{prefix}{}", it.name));
            names.filter(|name| weights.holds(name)).count()
        };
        // Of equals the last counts, which is the usual one.
        let prefixes = candidate_prefixes(&tensors, weights).into_iter();
        let prefix = prefixes.chain([&*base]).max_by_key(stored_under);
        let prefix = prefix.unwrap_or_default().to_owned();
        for tensor in &mut tensors {
            tensor.name.insert_str(0, &prefix);
        }
        Self { prefix, tensors }
    }
}

/// What transformers saves, with experts stacked if the part has them so.
fn saved_tensors(config: &ModelConfig, weights: &WeightTable) -> Vec<ImpliedTensor> {
    let implied = |name: &str, shape: &[u64], layer| ImpliedTensor {
        name: name.to_owned(),
        shape: shape.to_vec(),
        layer,
    };
    let apart = config.weights();
    let is_stacked = weights
        .iter()
        .any(|it| it.name.contains(".experts.down_proj"));
    let mut stacked = Arrangement::whole(Convention::Hf);
    stacked.variants.insert(Variant::Stacked);
    if is_stacked
        && config.size(Size::Experts) > 0
        && let Ok(ranks) = arrange(config, &stacked)
    {
        let tensors = ranks.iter().flat_map(|rank| &rank.tensors);
        return tensors
            .map(|it| implied(&it.key, &it.shape, apart[it.weight].layer))
            .collect();
    }
    apart
        .iter()
        .map(|it| implied(&it.name, &it.shape, it.layer))
        .collect()
}

/// What stands before the first few of the base model's names, wherever they are stored.
fn candidate_prefixes<'a>(
    tensors: &[ImpliedTensor],
    weights: &WeightTable<'a>,
) -> BTreeSet<&'a str> {
    let mut prefixes = BTreeSet::from([""]);
    for anchor in tensors.iter().take(MOST_ANCHORS) {
        let found = weights
            .iter()
            .filter_map(|it| it.name.strip_suffix(&anchor.name));
        prefixes.extend(found.filter(|it| it.ends_with('.')).take(MOST_PREFIXES));
    }
    prefixes
}
