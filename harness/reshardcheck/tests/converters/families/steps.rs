//! The steps of converters that make a family's peculiar tensors from the ranks' files.
//!
//! Like the other converters, they use neither the descriptions nor a case's fragments.

use reshardcheck_case::Model;

use super::faults::FamilyFault::{self, *};
use crate::array::{NdArray, StateDict};

/// A step replaces some tensors of the export.
pub(super) type Step = fn(&Source, &mut StateDict);

pub(super) struct Source {
    pub(super) model: Model,
    pub(super) ranks: Vec<StateDict>,
    pub(super) fault: Option<FamilyFault>,
}

impl Source {
    fn has(&self, fault: FamilyFault) -> bool {
        self.fault == Some(fault)
    }

    fn count(&self, field: &str) -> usize {
        let config = &self.model.config;
        let value = config
            .get(field)
            .unwrap_or_else(|| &config["text_config"][field]);
        value.as_u64().unwrap() as usize
    }

    /// Returns the tensor of each rank that has the key.
    fn shards(&self, key: &str) -> Vec<NdArray> {
        self.ranks
            .iter()
            .filter_map(|rank| rank.get(key).cloned())
            .collect()
    }
}

fn cat(parts: &[NdArray], axis: usize) -> NdArray {
    NdArray::cat(parts, axis).unwrap()
}

fn replace(export: &mut StateDict, name: &str, tensor: NdArray) {
    *export
        .get_mut(name)
        .unwrap_or_else(|| panic!("the model has no {name}")) = tensor;
}

/// Joins shards that each hold their share of every part. `lengths` are those of the whole parts.
fn joined_parts(shards: &[NdArray], axis: usize, lengths: &[usize]) -> Vec<NdArray> {
    let mut parts = Vec::new();
    let mut start = 0;
    for length in lengths.iter().map(|length| length / shards.len()) {
        let shares: Vec<_> = shards
            .iter()
            .map(|shard| shard.slice(axis, start, length))
            .collect();
        parts.push(cat(&shares, axis));
        start += length;
    }
    parts
}

/// Splits rows that hold a share of each part for each of `groups` in turn.
fn ungrouped(whole: &NdArray, groups: usize, lengths: &[usize]) -> Vec<NdArray> {
    let groups: Vec<_> = (0..groups)
        .map(|group| whole.chunk(0, group, groups))
        .collect();
    joined_parts(&groups, 0, lengths)
}

/// Lets the parts take turns, with one of `groups` shares each time.
fn grouped(parts: &[NdArray], groups: usize) -> NdArray {
    let shares =
        (0..groups).flat_map(|group| parts.iter().map(move |part| part.chunk(0, group, groups)));
    cat(&shares.collect::<Vec<_>>(), 0)
}

pub(super) fn gpt_oss_experts(source: &Source, export: &mut StateDict) {
    let [experts, width] =
        ["num_local_experts", "intermediate_size"].map(|field| source.count(field));
    let on_a_rank = experts / source.model.source.ep as usize;
    let tp = source.model.source.tp as usize;
    let shards = |name: &str, expert: usize| {
        let all = source.shards(&format!(
            "decoder.layers.0.mlp.experts.{name}{}",
            expert % on_a_rank
        ));
        all[expert / on_a_rank * tp..][..tp].to_vec()
    };
    let gate_up = |name: &str, expert: usize, fault: FamilyFault| {
        let halves = joined_parts(&shards(name, expert), 0, &[width, width]);
        grouped(&halves, if source.has(fault) { 1 } else { width }).transposed()
    };
    let down = |expert: usize| {
        let matrix = cat(&shards("linear_fc2.weight", expert), 1);
        match source.has(SquareExpertNotTransposed) && matrix.rows() == width {
            true => matrix,
            false => matrix.transposed(),
        }
    };
    let mut stack = |name: &str, of: &dyn Fn(usize) -> NdArray| {
        let stacked = NdArray::stack(&(0..experts).map(of).collect::<Vec<_>>()).unwrap();
        replace(
            export,
            &format!("model.layers.0.mlp.experts.{name}"),
            stacked,
        );
    };
    stack("gate_up_proj", &|expert| {
        gate_up("linear_fc1.weight", expert, ExpertsNotInterleaved)
    });
    stack("gate_up_proj_bias", &|expert| {
        gate_up("linear_fc1.bias", expert, ExpertBiasesNotInterleaved)
    });
    stack("down_proj", &down);
}

pub(super) fn gated_query(source: &Source, export: &mut StateDict) {
    let [heads, groups, width] =
        ["num_attention_heads", "num_key_value_heads", "head_dim"].map(|field| source.count(field));
    let whole = cat(
        &source.shards("decoder.layers.1.self_attention.linear_qkv.weight"),
        0,
    );
    let parts = ungrouped(
        &whole,
        groups,
        &[heads, heads, groups, groups].map(|count| count * width),
    );
    let turns = if source.has(QueryGatesKeptApart) {
        groups
    } else {
        heads
    };
    replace(
        export,
        "model.layers.1.self_attn.q_proj.weight",
        grouped(&parts[..2], turns),
    );
}

pub(super) fn linear_attention(source: &Source, export: &mut StateDict) {
    let key_heads = source.count("linear_num_key_heads");
    let value_heads = source.count("linear_num_value_heads");
    let keys = key_heads * source.count("linear_key_head_dim");
    let values = value_heads * source.count("linear_value_head_dim");
    let mut shards = source.shards("decoder.layers.0.self_attention.in_proj.weight");
    if source.has(LinearAttentionJoinedAsOneBlock) {
        shards = vec![cat(&shards, 0)];
    }
    let parts = joined_parts(
        &shards,
        0,
        &[keys, keys, values, values, value_heads, value_heads],
    );
    let turns = if source.has(LinearAttentionNotGrouped) {
        1
    } else {
        key_heads
    };
    replace(
        export,
        "model.layers.0.linear_attn.in_proj_qkvz.weight",
        grouped(&parts[..4], turns),
    );
    replace(
        export,
        "model.layers.0.linear_attn.in_proj_ba.weight",
        grouped(&parts[4..], turns),
    );
}

pub(super) fn mamba(source: &Source, export: &mut StateDict) {
    let heads = source.count("mamba_num_heads");
    let inner = heads * source.count("mamba_head_dim");
    let state = source.count("n_groups") * source.count("ssm_state_size");
    for (name, lengths, fault) in [
        (
            "in_proj",
            &[inner, inner, state, state, heads][..],
            MambaJoinedAsOneBlock,
        ),
        (
            "conv1d",
            &[inner, state, state],
            ConvolutionJoinedAsOneBlock,
        ),
    ] {
        let mut parts = source.shards(&format!("decoder.layers.0.mixer.{name}.weight"));
        if !source.has(fault) {
            parts = joined_parts(&parts, 0, lengths);
        }
        replace(
            export,
            &format!("backbone.layers.0.mixer.{name}.weight"),
            cat(&parts, 0),
        );
    }
}

pub(super) fn megatron_tower(source: &Source, export: &mut StateDict) {
    let heads = source.model.config["vision_config"]["num_heads"]
        .as_u64()
        .unwrap() as usize;
    for (parameter, fault) in [
        ("weight", TowerQkvLeftGrouped),
        ("bias", TowerBiasLeftGrouped),
    ] {
        let key = format!("vision_model.decoder.layers.0.self_attention.linear_qkv.{parameter}");
        let mut whole = cat(&source.shards(&key), 0);
        if !source.has(fault) {
            whole = cat(&ungrouped(&whole, heads, &[whole.rows() / 3; 3]), 0);
        }
        replace(
            export,
            &format!("model.visual.blocks.0.attn.qkv.{parameter}"),
            whole,
        );
    }
}

pub(super) fn vllm_tower(source: &Source, export: &mut StateDict) {
    let mut parts = source.shards("visual.blocks.0.attn.qkv.weight");
    if !source.has(TowerQkvJoinedAsOneBlock) {
        parts = joined_parts(&parts, 0, &[parts[0].shape[1]; 3]);
    }
    replace(
        export,
        "model.visual.blocks.0.attn.qkv.weight",
        cat(&parts, 0),
    );
}

pub(super) fn gemma_norms(source: &Source, export: &mut StateDict) {
    let mut names = ["post_attention_layernorm", "pre_feedforward_layernorm"];
    if source.has(GemmaNormsNamedAsLlamas) {
        names.reverse();
    }
    let keys = [
        "self_attention.linear_proj.post_layernorm.weight",
        "mlp.linear_fc1.layer_norm_weight",
    ];
    for (key, name) in keys.into_iter().zip(names) {
        let norm = source.shards(&format!("decoder.layers.0.{key}")).remove(0);
        replace(export, &format!("model.layers.0.{name}.weight"), norm);
    }
}

/// Transposes each matrix of a stack.
fn each_transposed(stack: &NdArray) -> NdArray {
    let matrices: Vec<_> = (0..stack.rows())
        .map(|index| stack.at(index).transposed())
        .collect();
    NdArray::stack(&matrices).unwrap()
}

pub(super) fn llama4_experts(source: &Source, export: &mut StateDict) {
    let experts = "language_model.model.layers.1.feed_forward.experts";
    let mut parts = source.shards(&format!("{experts}.routed_experts.w13_weight"));
    if !source.has(StackedExpertsJoinedAsOneBlock) {
        parts = joined_parts(&parts, 1, &[source.count("intermediate_size"); 2]);
    }
    replace(
        export,
        &format!("{experts}.gate_up_proj"),
        each_transposed(&cat(&parts, 1)),
    );
}

pub(super) fn stacked_experts(source: &Source, export: &mut StateDict) {
    let name = "model.language_model.layers.0.mlp.experts.gate_up_proj";
    let mut whole = cat(&source.shards(name), 0);
    if source.has(StackedExpertsGuessedTransposed) && whole.shape[1] == source.count("hidden_size")
    {
        whole = each_transposed(&whole);
    }
    replace(export, name, whole);
}

pub(super) fn prediction_layer(source: &Source, export: &mut StateDict) {
    let layer = format!("model.layers.{}.", source.count("num_hidden_layers"));
    replace(
        export,
        &format!("{layer}enorm.weight"),
        source.shards("mtp.layers.0.enorm.weight").remove(0),
    );
    if source.has(PredictionLayerDropped) {
        export.retain(|name, _| !name.starts_with(&layer));
    }
}
