//! The `args` that Megatron saves with a model.

use serde_json::{Map, Value};

use crate::pickle::Pickled;

/// The most arguments, and the most items of a list, that are read. Megatron has far fewer.
const MOST_ITEMS: usize = 4096;
const TEXT_BYTES: usize = 256;

/// Reads the arguments that are numbers, words, flags or lists of numbers. The others do not
/// describe the model.
pub(crate) fn args_of(args: Option<Pickled>) -> Map<String, Value> {
    let attributes = args.and_then(|args| args.state().unwrap_or(args).entries());
    let mut map = Map::new();
    let mut items_left = 16 * MOST_ITEMS;
    for (name, value) in attributes.into_iter().flatten().take(MOST_ITEMS) {
        let json = match value.items() {
            Some(items) if items.len() <= items_left => {
                items_left -= items.len();
                items.map(number_of).collect()
            }
            _ => scalar_of(value),
        };
        if let (Some(name), Some(json)) = (short_text(name), json) {
            map.insert(name.to_owned(), json);
        }
    }
    map
}

fn short_text(value: Pickled<'_>) -> Option<&str> {
    value.text().filter(|text| text.len() <= TEXT_BYTES)
}

fn number_of(value: Pickled) -> Option<Value> {
    value
        .int()
        .map(Value::from)
        .or_else(|| value.number().map(Value::from))
}

fn scalar_of(value: Pickled) -> Option<Value> {
    if value.is_none() {
        return Some(Value::Null);
    }
    if let Some(constant) = value.global() {
        return Some(constant.describe().into());
    }
    let word = short_text(value).map(Value::from);
    word.or_else(|| value.bool().map(Value::from))
        .or_else(|| number_of(value))
}
