//! Users' text and numbers, made fit for a message.

/// A name in quotes, with control characters escaped and the middle of a long one left out.
pub fn quoted(name: &str) -> String {
    format!("{:?}", shortened(name, 160))
}

/// At most about `limit` characters: the start and the end, where causes and names are told apart.
pub fn shortened(text: &str, limit: usize) -> String {
    let count = text.chars().count();
    if count <= limit {
        return text.to_owned();
    }
    let (head, tail) = (
        text.chars().take(limit / 2),
        text.chars().skip(count - limit / 2),
    );
    head.chain("...".chars()).chain(tail).collect()
}

/// Text that cannot steer a terminal: control characters other than newline and tab are escaped.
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

/// [`printable`], and on one line.
pub fn one_line(text: &str) -> String {
    printable(text).replace('\n', "\\n").replace('\t', "\\t")
}

/// A box as half-open ranges: `[0..2, 3..5]`.
pub fn ranges(offset: &[u64], extent: &[u64]) -> String {
    let axes: Vec<String> = offset
        .iter()
        .zip(extent)
        .map(|(start, size)| format!("{start}..{}", start.saturating_add(*size)))
        .collect();
    format!("[{}]", axes.join(", "))
}

/// "1 case", "2 cases".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The text of a file as editors save it: UTF-8, or UTF-16 with a byte-order mark.
pub fn decode(mut bytes: Vec<u8>) -> Result<String, String> {
    let utf16 = |from: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes[2..].as_chunks::<2>();
        let text = String::from_utf16(&pairs.iter().map(|&pair| from(pair)).collect::<Vec<_>>());
        text.ok()
            .filter(|_| odd.is_empty())
            .ok_or_else(|| "it is marked as UTF-16 but is not".to_owned())
    };
    match bytes.as_slice() {
        [0xff, 0xfe, ..] => return utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => return utf16(u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, ..] => drop(bytes.drain(..3)),
        _ => {}
    }
    String::from_utf8(bytes).map_err(|error| {
        let (line, column) = line_and_column(error.as_bytes(), error.utf8_error().valid_up_to());
        format!("not UTF-8 at line {line} column {column}; save it as UTF-8")
    })
}

pub fn line_and_column(text: &[u8], offset: usize) -> (usize, usize) {
    let before = &text[..offset.min(text.len())];
    let line_start = before
        .iter()
        .rposition(|&byte| byte == b'\n')
        .map_or(0, |newline| newline + 1);
    (
        before.iter().filter(|&&byte| byte == b'\n').count() + 1,
        before.len() - line_start + 1,
    )
}
