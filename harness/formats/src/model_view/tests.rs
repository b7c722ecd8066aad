//! The forms that no case is staged in, on checkpoints that are only records.

use reshardcheck_core::{
    Chunk, Dtype, LogicalTensor, PendingOperations, Region, row_major_strides,
};
use reshardcheck_models::{Arrangement, Convention, ModelConfig};
use serde_json::json;

use super::*;
use crate::opened::Opened;

/// Each tensor of a test starts so many bytes after the one before.
const SPACING: u64 = 10_000;

fn config() -> ModelConfig {
    let json = json!({
        "model_type": "qwen3_moe", "num_hidden_layers": 2, "hidden_size": 3, "num_attention_heads": 1,
        "head_dim": 4, "intermediate_size": 6, "vocab_size": 6, "num_experts": 2, "moe_intermediate_size": 5,
        "num_key_value_heads": 1, "tie_word_embeddings": true,
    });
    ModelConfig::parse(json.as_object().unwrap()).unwrap()
}

/// Whole tensors of one byte an element.
fn opened(tensors: &[(&str, &[u64])]) -> Opened {
    let mut opened = Opened::default();
    for (tensor, &(name, shape)) in tensors.iter().enumerate() {
        opened
            .checkpoint
            .tensors
            .push(LogicalTensor::new(name, Dtype::Uint8, shape));
        opened.checkpoint.chunks.push(Chunk {
            tensor,
            file: 0,
            region: Region::whole(shape),
            start: tensor as u64 * SPACING,
            strides: row_major_strides(shape).into(),
            lazy: PendingOperations::default(),
            replica_group: None,
        });
    }
    opened
}

fn view(opened: &Opened) -> ModelView {
    ModelView::of(opened, &config(), None).unwrap()
}

/// Where each row of a weight starts, for every copy of it.
fn row_starts(view: &ModelView, name: &str) -> Vec<u64> {
    let checkpoint = &view.checkpoint;
    let mut rows = Vec::new();
    for chunk in checkpoint
        .chunks
        .iter()
        .filter(|chunk| checkpoint.tensors[chunk.tensor].name == name)
    {
        let place = |row| {
            [
                chunk.region.offset[0] + row,
                chunk.start + row * chunk.strides[0],
            ]
        };
        rows.extend((0..chunk.region.extent[0]).map(place));
    }
    rows.sort_unstable();
    rows.iter().map(|[_, start]| *start).collect()
}

#[test]
fn singleton_shards_have_gate_and_up_apart() {
    let view = view(&opened(&[
        (
            "decoder.layers.1.mlp.experts.experts.1.linear_fc1.weight_w",
            &[5, 3],
        ),
        (
            "decoder.layers.1.mlp.experts.experts.1.linear_fc1.weight_v",
            &[5, 3],
        ),
    ]));
    assert_eq!(view.unaccounted, []);
    assert_eq!(
        row_starts(&view, "model.layers.1.mlp.experts.1.gate_proj.weight")[0],
        0
    );
    assert_eq!(
        row_starts(&view, "model.layers.1.mlp.experts.1.up_proj.weight")[0],
        SPACING
    );
}

#[test]
fn megatron_reorders_rotary_rows_if_its_args_say_so() {
    let mut opened = opened(&[(
        "decoder.layers.0.self_attention.linear_qkv.weight",
        &[12, 3],
    )]);
    let key = "model.layers.0.self_attn.k_proj.weight";
    assert_eq!(row_starts(&view(&opened), key), [12, 15, 18, 21]);
    opened
        .args
        .insert("rotary_interleaved".to_owned(), true.into());
    assert_eq!(row_starts(&view(&opened), key), [12, 18, 15, 21]);
}

#[test]
fn a_norm_that_megatron_stores_minus_one_is_read_plus_one() {
    let mut opened = opened(&[("decoder.final_layernorm.weight", &[3])]);
    let read = |opened: &Opened| {
        let mut element = (-0.25f32).to_le_bytes();
        let pending = view(opened).checkpoint.chunks[0].lazy;
        pending.apply(Dtype::Float32, &mut element);
        f32::from_le_bytes(element)
    };
    assert_eq!(read(&opened), -0.25);
    let flag = "layernorm_zero_centered_gamma";
    opened.args.insert(flag.to_owned(), true.into());
    assert_eq!(read(&opened), 0.75);
}

#[test]
fn earlier_vllm_releases_name_experts_and_router_plainly() {
    let view = view(&opened(&[
        ("model.layers.0.mlp.experts.w13_weight", &[2, 10, 3]),
        ("model.layers.0.mlp.gate.weight", &[2, 3]),
    ]));
    assert_eq!(view.convention, Convention::Vllm);
    assert_eq!(view.unaccounted, []);
    assert_eq!(
        row_starts(&view, "model.layers.0.mlp.experts.1.up_proj.weight")[0],
        45
    );
}

#[test]
fn vllm_ranks_must_pad_the_vocabulary_as_vllm_does() {
    for (rows, is_sound) in [(64, true), (6, false), (128, false)] {
        let mut opened = opened(&[("lm_head.weight", &[rows, 3])]);
        opened.convention = Some(Convention::Vllm);
        opened.sizes = Some(Arrangement::whole(Convention::Vllm));
        assert_eq!(view(&opened).unaccounted.is_empty(), is_sound, "{rows}");
    }
}

#[test]
fn padding_that_an_export_kept_stays_in_its_shape() {
    let view = view(&opened(&[("model.embed_tokens.weight", &[8, 3])]));
    assert_eq!(view.checkpoint.tensors[0].shape, [8, 3]);
    assert_eq!(view.misshapen[0].expected, [6, 3]);
}

#[test]
fn a_tied_head_that_is_cut_otherwise_still_becomes_replicas() {
    let mut opened = opened(&[
        ("model.embed_tokens.weight", &[6, 3]),
        ("lm_head.weight", &[6, 3]),
    ]);
    let chunks = &mut opened.checkpoint.chunks;
    chunks[1].region = Region::new(&[0, 0], &[4, 3]);
    chunks.push(Chunk {
        region: Region::new(&[4, 0], &[2, 3]),
        start: 2 * SPACING,
        ..chunks[1].clone()
    });
    let view = view(&opened);
    assert!(
        view.checkpoint
            .chunks
            .iter()
            .all(|chunk| chunk.replica_group.is_some())
    );
    let starts = row_starts(&view, "model.embed_tokens.weight");
    assert_eq!(starts[6..10], [9, SPACING + 9, 12, 2 * SPACING]);
}
