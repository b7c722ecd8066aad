//! Checks the nesting depth and the duplicate keys of JSON, which serde_json does not check in
//! values that it skips.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::{Detail, Limits, Refusal};
use reshardcheck_support::text::{TextPosition, quoted};

/// The keys seen so far in one open object. The first few are kept in a list, which is quicker for
/// small records.
#[derive(Default)]
struct ObjectKeys<'a> {
    few: Vec<Cow<'a, str>>,
    many: HashSet<Cow<'a, str>>,
}

impl<'a> ObjectKeys<'a> {
    fn insert(&mut self, key: Cow<'a, str>) -> bool {
        if self.few.contains(&key) {
            return false;
        }
        if self.few.len() < 32 {
            self.few.push(key);
            return true;
        }
        self.many.insert(key)
    }
}

/// Refuses JSON that nests too deeply or repeats a key. Text that is not JSON may pass, and the
/// parser refuses it afterwards.
pub fn check_structure(text: &str) -> Result<(), Refusal> {
    let bytes = text.as_bytes();
    let refuse = |detail: Detail, what: String, offset: usize| {
        let TextPosition { line, column } = TextPosition::of(bytes, offset);
        Err(detail.because(format!("{what} at line {line} column {column}")))
    };
    let mut open: Vec<ObjectKeys> = (0..=Limits::NESTING)
        .map(|_| ObjectKeys::default())
        .collect();
    let mut depth = 0;
    let mut position = 0;
    let mut last_string = None;
    while let Some(&byte) = bytes.get(position) {
        match byte {
            b'{' | b'[' if depth == Limits::NESTING => {
                let what = format!("lists and objects nest more than {depth} deep");
                return refuse(Detail::ResourceManifestBomb, what, position);
            }
            b'{' | b'[' => {
                depth += 1;
                open[depth].few.clear();
                if !open[depth].many.is_empty() {
                    open[depth].many = HashSet::new();
                }
            }
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => {
                let start = position;
                position += 1;
                while let Some(&inner) = bytes.get(position).filter(|&&inner| inner != b'"') {
                    position += if inner == b'\\' { 2 } else { 1 };
                }
                last_string = text.get(start..=position).map(|literal| (start, literal));
            }
            b':' => {
                if let Some((start, literal)) = last_string.take()
                    && let Some(key) = unescape(literal)
                    && !open[depth].insert(key.clone())
                {
                    return refuse(
                        Detail::ManifestMalformed,
                        format!("duplicate key {}", quoted(&key)),
                        start,
                    );
                }
            }
            _ => {}
        }
        position += 1;
    }
    Ok(())
}

/// Returns the value of a JSON string literal, or `None` for any other JSON.
pub fn unescape(literal: &str) -> Option<Cow<'_, str>> {
    let inner = literal.strip_prefix('"')?.strip_suffix('"')?;
    if inner.contains('\\') {
        serde_json::from_str(literal).ok().map(Cow::Owned)
    } else {
        Some(inner.into())
    }
}
