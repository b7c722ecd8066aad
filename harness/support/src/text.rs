//! Formats users' text and numbers for messages.

/// Returns `name` in quotes, with control characters escaped and the middle of a long name left
/// out.
pub fn quoted(name: &str) -> String {
    format!("{:?}", shortened(name, 160))
}

/// Shortens `text` to about `limit` characters. It keeps the start and the end, where names and
/// causes usually differ.
pub fn shortened(text: &str, limit: usize) -> String {
    let count = text.chars().count();
    if count <= limit {
        return text.to_owned();
    }
    let head = text.chars().take(limit / 2);
    let tail = text.chars().skip(count - limit / 2);
    head.chain("...".chars()).chain(tail).collect()
}

/// Escapes control characters other than newline and tab, so that the text cannot steer a terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let unassigned = matches!(character, '\u{fffe}' | '\u{ffff}');
        if reorders || unassigned || character.is_control() && !matches!(character, '\n' | '\t') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Works like [`printable`], and also escapes newlines and tabs.
pub fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n").replace('\t', "\\t")
}

/// Formats a region as half-open ranges, such as `[0..2, 3..5]`.
pub fn ranges(offset: &[u64], extent: &[u64]) -> String {
    let axes: Vec<String> = offset
        .iter()
        .zip(extent)
        .map(|(start, size)| format!("{start}..{}", start.saturating_add(*size)))
        .collect();
    format!("[{}]", axes.join(", "))
}

/// Formats a count with its noun, such as "1 case" or "2 cases".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The reason why some bytes cannot be decoded as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotText {
    #[error("not UTF-8 at line {} column {}; save it as UTF-8", .0.line, .0.column)]
    Utf8(TextPosition),
    #[error("it is marked as UTF-16 but is not")]
    Utf16,
}

/// A line and a column in a text, both counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TextPosition {
    pub line: usize,
    pub column: usize,
}

impl TextPosition {
    pub fn of(text: &[u8], offset: usize) -> Self {
        let before = &text[..offset.min(text.len())];
        let newline = before.iter().rposition(|&byte| byte == b'\n');
        Self {
            line: before.iter().filter(|&&byte| byte == b'\n').count() + 1,
            column: before.len() - newline.map_or(0, |newline| newline + 1) + 1,
        }
    }
}

/// Decodes a file as editors save it: as UTF-8, or in the encoding that its byte-order mark names.
pub fn to_text(mut bytes: Vec<u8>) -> Result<String, NotText> {
    #[cfg(feature = "utf16")]
    if let Some((encoding, mark)) = encoding_rs::Encoding::for_bom(&bytes)
        && encoding != encoding_rs::UTF_8
    {
        let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
        return text.map(String::from).ok_or(NotText::Utf16);
    }
    if bytes.starts_with("\u{feff}".as_bytes()) {
        bytes.drain(..3);
    }
    String::from_utf8(bytes).map_err(|error| {
        let offset = error.utf8_error().valid_up_to();
        NotText::Utf8(TextPosition::of(error.as_bytes(), offset))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(feature = "utf16")]
    fn marked_text_is_read_and_other_bytes_are_located() {
        for bytes in [
            &b"a\n"[..],
            b"\xef\xbb\xbfa\n",
            b"\xff\xfea\0\n\0",
            b"\xfe\xff\0a\0\n",
        ] {
            assert_eq!(to_text(bytes.to_vec()).unwrap(), "a\n");
        }
        let place = TextPosition { line: 2, column: 2 };
        assert_eq!(to_text(b"a\nb\xe9".to_vec()), Err(NotText::Utf8(place)));
        assert_eq!(to_text(b"\xff\xfea".to_vec()), Err(NotText::Utf16));
    }

    #[test]
    fn text_cannot_steer_a_terminal() {
        assert_eq!(one_line("a\x1b[2J\n\u{202e}"), "a\\u{1b}[2J\\n\\u{202e}");
    }
}
