//! Finds that the last ranks of a vLLM save are lost. No file says how many ranks there were, so only the
//! sizes of the tensors can show it.

use reshardcheck_core::{Detail, Refusal};
use reshardcheck_models::name_guesses::{is_embedding, is_side_tower, layer_number};
use reshardcheck_support::text::{counted, quoted};
use serde_json::{Map, Value};

use crate::ranks::RankSet;
use crate::stored::StoredTensor;

/// vLLM and SGLang pad the whole vocabulary to a multiple of this.
const VOCABULARY_MULTIPLE: u64 = 64;
/// The endings of the names of the attention's output projection, which every rank has some columns of.
const OUTPUT_PROJECTIONS: [&str; 3] = [
    "self_attn.o_proj.weight",
    "attn.c_proj.weight",
    "attention.dense.weight",
];

/// Fails if the ranks that are there cannot add up to the whole model.
pub(super) fn check_last_ranks(set: &RankSet) -> Result<(), Refusal> {
    let no_config = Map::new();
    let config = set.config.as_ref().unwrap_or(&no_config);
    let text = config.get("text_config").and_then(Value::as_object);
    let count = |fields: &[&str]| {
        let mut fields = fields.iter();
        fields.find_map(|field| text.unwrap_or(config).get(*field)?.as_u64())
    };
    let ranks = set.sizes.tp;
    let too_few = |name: &str, held: u64, unit: &str, claim: String| {
        Detail::MissingShard.because(format!(
            "the files of the last ranks are missing: the {} there have {held} {unit} of {}, but {claim}",
            counted(ranks, "rank"),
            quoted(name)
        ))
    };

    let heads = count(&["num_attention_heads", "n_head"]);
    let head_width = count(&["v_head_dim", "head_dim"])
        .or_else(|| count(&["hidden_size", "n_embd"])?.checked_div(heads?));
    let is_output = |name: &str| OUTPUT_PROJECTIONS.iter().any(|it| name.ends_with(it));
    if let Some((name, [_, columns])) = plain_matrix(set, is_output)
        && let Some(all) = heads.zip(head_width).and_then(|(a, b)| a.checked_mul(b))
        && columns.saturating_mul(ranks) < all
        && all.is_multiple_of(columns)
    {
        let claim = format!("the config implies {all}, or {} ranks", all / columns);
        return Err(too_few(name, columns * ranks, "columns", claim));
    }
    if let Some((name, [rows, _])) = plain_matrix(set, is_embedding) {
        let held = rows.saturating_mul(ranks);
        match count(&["vocab_size"]) {
            Some(all) if held < all => {
                return Err(too_few(
                    name,
                    held,
                    "rows",
                    format!("the vocabulary has {all}"),
                ));
            }
            None if !held.is_multiple_of(VOCABULARY_MULTIPLE) => {
                let claim = format!("all ranks together have a multiple of {VOCABULARY_MULTIPLE}");
                return Err(too_few(name, held, "rows", claim));
            }
            _ => {}
        }
    }
    check_last_stage(set)
}

/// Only the last pipeline stage has the norm that follows the layers, whatever the config says.
fn check_last_stage(set: &RankSet) -> Result<(), Refusal> {
    let names = || set.ranks.iter().flat_map(|rank| rank.tensors.keys());
    let is_final_norm = |name: &String| {
        let is_norm = name.contains("norm") || name.contains("ln_f");
        is_norm && layer_number(name).is_none() && !is_side_tower(name)
    };
    let has_start = names().any(|name| is_embedding(name));
    let last_layer = names()
        .filter(|it| !is_side_tower(it))
        .filter_map(|it| layer_number(it))
        .max();
    let config = set.config.as_ref();
    let layers = config.and_then(|it| it.get("num_hidden_layers")?.as_u64());
    match last_layer {
        Some(last) if has_start && layers != Some(last + 1) && !names().any(is_final_norm) => {
            Err(Detail::MissingShard.because(format!(
                "the files of the last pipeline stage are missing: the layers end at {last}, and no \
                 final norm follows"
            )))
        }
        _ => Ok(()),
    }
}

/// Returns the name and the shape of the first rank's first wanted matrix of the language model, unless that
/// is quantised, and so may be packed or transposed.
fn plain_matrix(set: &RankSet, is_wanted: impl Fn(&str) -> bool) -> Option<(&str, [u64; 2])> {
    let mut tensors = set.ranks.first()?.tensors.iter();
    let (name, held) = tensors.find(|(name, _)| is_wanted(name) && !is_side_tower(name))?;
    let StoredTensor { dtype, shape, .. } = &held.stored;
    let is_plain = dtype.is_float() && dtype.width() > 1;
    match shape[..] {
        [rows, columns] if is_plain && rows > 0 && columns > 0 => Some((name, [rows, columns])),
        _ => None,
    }
}
