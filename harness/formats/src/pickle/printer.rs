//! Plain values as text, much as Python prints them, so that two can be compared and shown.

use reshardcheck_core::{Digest, Limits};

use super::heap::{Handle, HeapObject, UNSET};
use super::value::Pickled;

/// The longest text that is shown whole. A longer one is cut, and ends in a hash of the whole.
const SHOWN_CHARACTERS: usize = 100;
/// The most text that may be printed for each byte of the pickle. Only shared references can make a
/// value larger.
const TEXT_PER_PICKLE_BYTE: u64 = 8;
const LEAST_TEXT: u64 = 16 << 10;

/// Prints values of one pickle, within one allowance for all of them.
pub(crate) struct ValuePrinter {
    text: String,
    bytes_left: u64,
}

impl ValuePrinter {
    pub(crate) fn new(root: Pickled) -> Self {
        Self {
            text: String::new(),
            bytes_left: LEAST_TEXT + root.pickle_len() * TEXT_PER_PICKLE_BYTE,
        }
    }

    /// Prints a value, or gives `None` if it holds a tensor or itself, or would pass the allowance.
    pub(crate) fn print(&mut self, value: Pickled) -> Option<String> {
        self.text.clear();
        self.value(value, 0)?;
        let Some((cut, _)) = self.text.char_indices().nth(SHOWN_CHARACTERS) else {
            return Some(self.text.clone());
        };
        let digest = Digest::of(self.text.as_bytes());
        Some(format!(
            "{}... (hash {})",
            &self.text[..cut],
            hex::encode(&digest.bytes()[..8])
        ))
    }

    fn spend(&mut self, bytes: usize) -> Option<()> {
        let left = self.bytes_left.checked_sub(bytes as u64);
        self.bytes_left = left.unwrap_or(0);
        left.map(drop)
    }

    fn put(&mut self, text: &str) -> Option<()> {
        self.spend(text.len())?;
        self.text.push_str(text);
        Some(())
    }

    fn value(&mut self, value: Pickled, depth: usize) -> Option<()> {
        if depth > Limits::NESTING || self.bytes_left == 0 {
            return None;
        }
        match value.object() {
            HeapObject::None => self.put("None"),
            HeapObject::Bool(truth) => self.put(if truth { "True" } else { "False" }),
            HeapObject::Int(number) => self.put(&number.to_string()),
            HeapObject::Float(number) => self.put(&format!("{number:?}")),
            HeapObject::Text(text) => self.put(&format!("'{}'", text.escape_debug())),
            HeapObject::Bytes(bytes) => self.put(&format!("b'{}'", bytes.escape_ascii())),
            HeapObject::BigInt(bytes) => self.put(&big_int(bytes)),
            HeapObject::Tuple(items) => self.sequence(value, items, ["(", ")"], depth),
            HeapObject::List(items) => self.sequence(value, items, ["[", "]"], depth),
            HeapObject::Dict(_) => self.dict(value, depth),
            HeapObject::Set(_) => self.set(value, depth),
            HeapObject::Global { .. } => self.put(&value.global()?.describe()),
            HeapObject::Call {
                callee,
                arguments,
                state,
                items,
            } => {
                if let Some(number) = numpy_scalar(value) {
                    return self.put(&number);
                }
                if let Some("set" | "frozenset") = value.class().map(|class| class.name) {
                    return self.set(value.argument(0)?, depth);
                }
                for part in [callee, arguments, state, items] {
                    if part != UNSET {
                        self.value(value.at(part), depth + 1)?;
                    }
                }
                Some(())
            }
            HeapObject::Persistent(_) => None,
        }
    }

    fn sequence(
        &mut self,
        owner: Pickled,
        items: &[Handle],
        [open, close]: [&str; 2],
        depth: usize,
    ) -> Option<()> {
        self.put(open)?;
        for (index, &item) in items.iter().enumerate() {
            self.put(if index == 0 { "" } else { ", " })?;
            self.value(owner.at(item), depth + 1)?;
        }
        self.put(close)
    }

    fn dict(&mut self, dict: Pickled, depth: usize) -> Option<()> {
        self.put("{")?;
        for (index, (key, value)) in dict.entries()?.enumerate() {
            self.put(if index == 0 { "" } else { ", " })?;
            self.value(key, depth + 1)?;
            self.put(": ")?;
            self.value(value, depth + 1)?;
        }
        self.put("}")
    }

    /// Prints a set in sorted order, because the order in which Python pickles one differs from run
    /// to run.
    fn set(&mut self, set: Pickled, depth: usize) -> Option<()> {
        let start = self.text.len();
        let mut members = Vec::new();
        for item in set.items()? {
            self.spend(size_of::<String>())?;
            self.value(item, depth + 1)?;
            members.push(self.text.split_off(start));
        }
        members.sort();
        self.put(&format!("{{{}}}", members.join(", ")))
    }
}

fn big_int(bytes: &[u8]) -> String {
    let high_first: Vec<u8> = bytes.iter().rev().copied().collect();
    format!("0x{}", hex::encode(high_first))
}

/// Prints the common NumPy scalars, which metrics and learning rates often are.
fn numpy_scalar(value: Pickled) -> Option<String> {
    let class = value.class()?;
    if class.name != "scalar" || !class.module.starts_with("numpy.") {
        return None;
    }
    let encoded = value.argument(1)?;
    if encoded
        .argument(0)
        .and_then(Pickled::text)
        .is_some_and(|text| text.len() > 16)
    {
        return None;
    }
    let bytes = encoded.bytes()?;
    Some(match value.argument(0)?.argument(0)?.text()? {
        "f8" => format!("{:?}", f64::from_le_bytes(*bytes.first_chunk()?)),
        "f4" => format!("{:?}", f32::from_le_bytes(*bytes.first_chunk()?)),
        "i8" => i64::from_le_bytes(*bytes.first_chunk()?).to_string(),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use reshardcheck_core::Detail;

    use super::super::machine::unpickle;
    use super::*;

    fn printed(body: &[u8]) -> Option<String> {
        let bytes = [b"\x80\x04", body, b"."].concat();
        let len = bytes.len() as u64;
        let detail = Detail::ShardMalformed;
        let pickle = unpickle(&bytes[..], len, "".as_ref(), detail, Limits::default()).unwrap();
        ValuePrinter::new(pickle.root()).print(pickle.root())
    }

    #[test]
    fn values_read_as_in_python() {
        let list = b"](N\x88J\xff\xff\xff\xffG\x3f\x50\x62\x4d\xd2\xf1\xa9\xfc\x8c\x01ae";
        assert_eq!(printed(list).unwrap(), "[None, True, -1, 0.001, 'a']");
        let key = b"ctorch\nbfloat16\nctorch\nfloat32\n\x86";
        assert_eq!(printed(key).unwrap(), "(torch.bfloat16, torch.float32)");
    }

    #[test]
    fn the_order_of_a_set_does_not_count() {
        assert_eq!(printed(b"\x8f(K\x02K\x01\x90").unwrap(), "{1, 2}");
    }

    #[test]
    fn long_values_differ_by_their_hash() {
        let list = |last: u8| [b"](", &b"K\x01".repeat(500)[..], &[b'K', last, b'e']].concat();
        let first = printed(&list(1)).unwrap();
        assert!(first.len() < 140);
        assert_ne!(first, printed(&list(2)).unwrap());
    }

    #[test]
    fn cycles_and_huge_unfoldings_have_no_text() {
        assert_eq!(printed(b"]q\x01h\x01a"), None);
        assert_eq!(printed(&[b"N", &b"2\x86".repeat(60)[..]].concat()), None);
    }
}
