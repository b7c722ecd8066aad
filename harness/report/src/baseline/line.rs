//! Parses and writes one line of a baseline. Comments stay bytes, since they may be in any encoding.

use reshardcheck_case::to_compact_json;
use reshardcheck_support::text::quoted;

use crate::Verdict;

/// These characters are ignored: a byte-order mark, a zero-width space, and DOS's end of file.
const INVISIBLE: [char; 3] = ['\u{feff}', '\u{200b}', '\u{1a}'];

#[derive(Clone, Debug)]
pub(super) struct BaselineLine {
    pub(super) statement: Statement,
    /// The comment, from its `#` on. If the line has nothing else, this includes the indent.
    pub(super) comment: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Statement {
    Nothing,
    Expects { id: String, verdict: Verdict },
    Seen(Vec<String>),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LineFault {
    #[error("a quoted id is not a valid JSON string")]
    BadQuotes,
    #[error(
        "{} is followed by {}, not by one of the verdicts {}",
        quoted(id),
        quoted(found),
        Verdict::all().map(Verdict::name).collect::<Vec<_>>().join(", ")
    )]
    NoVerdict { id: String, found: String },
    #[error("{} is listed as both {earlier} and {later}", quoted(id))]
    Contradiction {
        id: String,
        earlier: Verdict,
        later: Verdict,
    },
}

impl BaselineLine {
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, LineFault> {
        let text = readable(bytes).replace(INVISIBLE, "");
        let text = text.trim();
        if text.is_empty() || text.starts_with('#') {
            let comment = if text.is_empty() {
                &[]
            } else {
                bytes.trim_ascii_end()
            };
            return Ok(Self {
                statement: Statement::Nothing,
                comment: comment.to_vec(),
            });
        }
        let (id, rest) = split_id(text)?;
        let words = rest.split('#').next().unwrap_or_default().trim();
        // The comment starts at the first `#` that is not in the id.
        let mut marks = (0..bytes.len()).filter(|&at| bytes[at] == b'#');
        let start = marks.nth(text.matches('#').count() - rest.matches('#').count());
        let comment = start.map_or(&[][..], |start| bytes[start..].trim_ascii_end());

        let statement = if id == "@seen" && !text.starts_with('"') {
            Statement::Seen(words.split_whitespace().map(str::to_lowercase).collect())
        } else if let Ok(verdict) = words.parse() {
            Statement::Expects { id, verdict }
        } else {
            let found = words.to_owned();
            return Err(LineFault::NoVerdict { id, found });
        };
        Ok(Self {
            statement,
            comment: comment.to_vec(),
        })
    }
}

pub(super) fn spell_entry(id: &str, verdict: Verdict, comment: &[u8]) -> Vec<u8> {
    let is_bare = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte);
    let mut line = if id.bytes().all(is_bare) {
        id.as_bytes().to_vec()
    } else {
        to_compact_json(&id)
    };
    line.extend(format!(" {verdict}").bytes());
    if !comment.is_empty() {
        line.extend(b"  ");
        line.extend(comment);
    }
    line
}

/// Decodes a line. Bytes that are not UTF-8 are read as Latin-1, in which any byte is a character.
fn readable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().copied().map(char::from));
    }
    text
}

/// Splits a line into its id, which is a bare word or a JSON string, and the rest.
fn split_id(text: &str) -> Result<(String, &str), LineFault> {
    if !text.starts_with('"') {
        let (id, rest) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
        return Ok((id.to_owned(), rest));
    }
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    match strings.next() {
        Some(Ok(id)) => Ok((id, &text[strings.byte_offset()..])),
        _ => Err(LineFault::BadQuotes),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_with_an_odd_id_and_a_foreign_comment_reads_back() {
        let id = "é #1";
        let comment = b"# \x83\x85\x83\x85 # \xa0";
        let line = BaselineLine::parse(&spell_entry(id, Verdict::Wrong, comment)).unwrap();
        let expected = Statement::Expects {
            id: id.to_owned(),
            verdict: Verdict::Wrong,
        };
        assert_eq!(line.statement, expected);
        assert_eq!(line.comment, comment);
    }
}
