//! Writes JSON as the base format does, with sorted keys and nothing outside printable ASCII.

use serde::Serialize;

/// Returns `value` as ASCII JSON with sorted keys, a two-space indent and a final newline.
pub fn to_canonical_json(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    escape_into(&format!("{:#}\n", sorted(value)), &mut bytes);
    bytes
}

/// Returns `value` as ASCII JSON with sorted keys and no white space. Digests are made from this
/// form.
pub fn to_compact_json(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    escape_into(&sorted(value).to_string(), &mut bytes);
    bytes
}

/// Returns `value` as ASCII JSON with no white space, and with keys in the order of serialisation.
pub fn to_ascii_json(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_string(value).expect("our documents have string keys only");
    let mut bytes = Vec::new();
    escape_into(&json, &mut bytes);
    bytes
}

fn sorted(value: &impl Serialize) -> serde_json::Value {
    let mut value = serde_json::to_value(value).expect("our documents have string keys only");
    value.sort_all_objects();
    value
}

/// Appends `json` to `bytes`, escaping the non-ASCII characters that serde_json leaves alone. Such
/// characters occur only inside strings.
fn escape_into(json: &str, bytes: &mut Vec<u8>) {
    if json.bytes().all(|byte| byte < 0x7f) {
        return bytes.extend(json.as_bytes());
    }
    for character in json.chars() {
        if character < '\x7f' {
            bytes.push(character as u8);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                bytes.extend(format!("\\u{unit:04x}").as_bytes());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_outside_printable_ascii_is_escaped() {
        let json = to_canonical_json(&"/\"\\\u{8}\u{c}\n\r\t\u{1f}\u{7f}é😀");
        let expected = r#""/\"\\\b\f\n\r\t\u001f\u007f\u00e9\ud83d\ude00""#;
        assert_eq!(String::from_utf8(json).unwrap(), format!("{expected}\n"));
    }
}
