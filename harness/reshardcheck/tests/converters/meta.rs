//! Exports Meta's `consolidated` files.

use crate::array::{Attempt, NdArray, StateDict, get};
use crate::converter::Converter;
use crate::faults::ConverterFault::*;

/// Each row has a module's name in Meta's files, its name in Hugging Face's, and the axis that is cut.
const LAYER: [(&str, &str, Option<usize>); 9] = [
    ("attention.wq", "self_attn.q_proj", Some(0)),
    ("attention.wk", "self_attn.k_proj", Some(0)),
    ("attention.wv", "self_attn.v_proj", Some(0)),
    ("attention.wo", "self_attn.o_proj", Some(1)),
    ("feed_forward.w1", "mlp.gate_proj", Some(0)),
    ("feed_forward.w2", "mlp.down_proj", Some(1)),
    ("feed_forward.w3", "mlp.up_proj", Some(0)),
    ("attention_norm", "input_layernorm", None),
    ("ffn_norm", "post_attention_layernorm", None),
];

pub(crate) fn export(converter: &Converter) -> Attempt<StateDict> {
    let ranks = converter.ranks()?;
    let joined = |module: &str, axis: Option<usize>| {
        let shards = ranks
            .iter()
            .map(|rank| get(rank, &format!("{module}.weight")).cloned());
        let shards = shards.collect::<Attempt<Vec<_>>>()?;
        axis.map_or_else(
            || converter.one_of(&shards),
            |axis| NdArray::cat(&shards, axis),
        )
    };
    let is_narrow = get(&ranks[0], "tok_embeddings.weight")?.shape[1] < converter.hidden();
    let embedding_axis = usize::from(is_narrow && !converter.has(EmbeddingAxisAssumed));
    let mut model = StateDict::from([
        (
            "model.embed_tokens.weight".to_owned(),
            joined("tok_embeddings", Some(embedding_axis))?,
        ),
        ("model.norm.weight".to_owned(), joined("norm", None)?),
        ("lm_head.weight".to_owned(), joined("output", Some(0))?),
    ]);
    for layer in 0..converter.layers() {
        for (theirs, ours, axis) in LAYER {
            let whole = joined(&format!("layers.{layer}.{theirs}"), axis)?;
            let whole = match theirs {
                "attention.wk" if !converter.has(RotaryKeysByQueryHeads) => {
                    converter.unpaired(whole, converter.kv_heads())
                }
                "attention.wq" | "attention.wk" => converter.unpaired(whole, converter.heads()),
                _ => whole,
            };
            model.insert(format!("model.layers.{layer}.{ours}.weight"), whole);
        }
    }
    converter.without_tied_head(model)
}
