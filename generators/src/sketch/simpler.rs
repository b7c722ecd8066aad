//! Takes one step of shrinking for any JSON value that is made of plain numbers.

use serde_json::Value;

/// Every number below this is tried in turn.
const SMALL: u64 = 40;

/// Returns every variant of `value` in which one part is removed or one number is lowered.
pub(crate) fn simpler_values(value: &Value) -> Vec<Value> {
    let mut variants = vec![Value::Null];
    match value {
        Value::Null => variants.clear(),
        Value::Number(number) => {
            let lower = lower_numbers(number.as_u64().unwrap_or(0));
            variants.extend(lower.map(Value::from));
        }
        Value::Array(items) => {
            for index in 0..items.len() {
                let mut shorter = items.clone();
                shorter.remove(index);
                variants.push(shorter.into());
            }
            for (index, item) in items.iter().enumerate() {
                variants.extend(with_simpler(value, index, item));
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                variants.extend(with_simpler(value, key, field));
            }
        }
        Value::Bool(_) | Value::String(_) => {}
    }
    variants
}

fn with_simpler(whole: &Value, at: impl serde_json::value::Index, part: &Value) -> Vec<Value> {
    let mut variants = Vec::new();
    for simpler in simpler_values(part) {
        let mut variant = whole.clone();
        variant[&at] = simpler;
        variants.push(variant);
    }
    variants
}

/// Returns lower numbers to try. A large number is approached by halving the distance, which finds
/// a threshold in few steps.
fn lower_numbers(number: u64) -> impl Iterator<Item = u64> {
    let approach = (1..u64::BITS).map(move |halvings| number - (number >> halvings));
    (0..number.min(SMALL)).chain(approach.filter(move |lower| (SMALL..number).contains(lower)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_list_loses_an_item_or_one_is_lowered() {
        let variants = simpler_values(&json!({"a": [1]}));
        assert!(variants.contains(&json!({"a": []})) && variants.contains(&json!({"a": [0]})));
        assert!(!variants.contains(&json!({"a": [1]})));
    }

    #[test]
    fn a_threshold_is_reached_exactly_in_few_steps() {
        let mut number = 4_000_000;
        let mut steps = 0;
        while let Some(lower) = lower_numbers(number).find(|&lower| lower > 65_536) {
            number = lower;
            steps += 1;
        }
        assert_eq!(number, 65_537);
        assert!(steps < 30, "{steps}");
    }
}
