//! Writes the files that lie beside a model's weights: its config, and a tokenizer that fits it.

use std::path::Path;

use reshardcheck_support::SystemError;
use serde_json::{Map, Value, json};

use super::output::write_json;

/// The tokenizer's special tokens, in the order of their ids.
pub(super) const SPECIAL_TOKENS: [&str; 3] = ["<unk>", "<s>", "</s>"];

/// Writes `config.json` and a tokenizer of `vocab_size` tokens, which converters copy or load.
pub fn write_model_files(config: &Map<String, Value>, folder: &Path) -> Result<(), SystemError> {
    let [unknown, start, end] = SPECIAL_TOKENS;
    let settings = json!({
        "tokenizer_class": "PreTrainedTokenizerFast",
        "unk_token": unknown,
        "bos_token": start,
        "eos_token": end,
        "pad_token": end,
    });
    let text_config = config.get("text_config").and_then(Value::as_object);
    let vocab_size = text_config
        .unwrap_or(config)
        .get("vocab_size")
        .and_then(Value::as_u64);
    write_json(&folder.join("config.json"), &Value::from(config.clone()))?;
    write_json(&folder.join("tokenizer_config.json"), &settings)?;
    write_json(
        &folder.join("tokenizer.json"),
        &tokenizer(vocab_size.unwrap_or(0)),
    )
}

/// Lists the vocabulary: the special tokens, and then single characters.
pub(super) fn tokens(vocab_size: u64) -> impl Iterator<Item = String> {
    let characters = ('a'..='z').chain('A'..='Z').chain('\u{100}'..=char::MAX);
    let special = SPECIAL_TOKENS.into_iter().map(str::to_owned);
    let count = usize::try_from(vocab_size).unwrap_or(usize::MAX);
    special
        .chain(characters.map(String::from))
        .take(count.max(SPECIAL_TOKENS.len()))
}

fn tokenizer(vocab_size: u64) -> Value {
    let ids = (0..).map(|id: u64| Value::from(id));
    let vocab: Map<String, Value> = tokens(vocab_size).zip(ids).collect();
    let added: Vec<Value> = SPECIAL_TOKENS.iter().zip(0..).map(added_token).collect();
    json!({
        "version": "1.0",
        "added_tokens": added,
        "model": {"type": "BPE", "unk_token": SPECIAL_TOKENS[0], "vocab": vocab, "merges": []},
    })
}

fn added_token((content, id): (&&str, u64)) -> Value {
    json!({
        "id": id,
        "content": content,
        "single_word": false,
        "lstrip": false,
        "rstrip": false,
        "normalized": false,
        "special": true,
    })
}
