//! The table of contents of an uncompressed zip, held to the headers beside the data.
//!
//! General zip readers forgive damage: they search for a usable end record, let the last of two equal names
//! win and ignore the local headers. Here damage is the thing to find, so every repeated field must agree.

use reshardcheck_core::{Detail, Error, Limits, Refusal};
use reshardcheck_support::text::quoted;
use smallvec::SmallVec;

use crate::excess::check_bytes;
use crate::window::{BLOCK, Window};

pub(crate) const LOCAL_HEADER: &[u8] = b"PK\x03\x04";
const CENTRAL_HEADER: &[u8] = b"PK\x01\x02";
const DESCRIPTOR: &[u8] = b"PK\x07\x08";
const END: &[u8] = b"PK\x05\x06";
const END_64: &[u8] = b"PK\x06\x06";
const END_64_LOCATOR: &[u8] = b"PK\x06\x07";
const END_LEN: u64 = 22;
/// A 32-bit field with this value is continued in a zip64 record.
const SATURATED: u64 = u32::MAX as u64;
const ZIP64_FIELD: u64 = 1;
/// PyTorch aligns data with an extra field of this id, filled with `Z`.
const FILLER_FIELD: u64 = u16::from_le_bytes(*b"FB") as u64;

pub(super) struct ZipEntry {
    pub(super) name: String,
    /// The position of the entry's data, from the start of the zip.
    pub(super) at: u64,
    pub(super) len: u64,
    pub(super) crc32: u32,
    pub(super) is_plain: bool,
}

/// An entry as the central directory has it, before its data is located.
struct DirectoryRecord {
    name: SmallVec<[u8; 32]>,
    /// The flags, method, time and date, which the local header repeats.
    settings: [u8; 8],
    crc32: u64,
    stored_len: u64,
    len: u64,
    header_at: u64,
}

struct ExtraField<'a> {
    id: u64,
    bytes: &'a [u8],
}

/// What the end records say of the central directory.
struct DirectoryPlace {
    count: u64,
    at: u64,
    len: u64,
}

/// Whether either end of the range looks like a zip's, so that damage to the other end does not
/// hide the zip.
pub(crate) fn looks_like_zip(window: &mut Window) -> Result<bool, Error> {
    Ok(window.len >= END_LEN
        && (window.read(0, 4)? == LOCAL_HEADER || window.read(window.len - END_LEN, 4)? == END))
}

pub(super) fn read(window: &mut Window, limits: Limits) -> Result<Vec<ZipEntry>, Error> {
    let directory = locate_directory(window)?;
    check_bytes("its zip directory", directory.len, limits.manifest_bytes)?;
    let mut rest = window.read(directory.at, directory.len)?;
    let mut listed = Vec::with_capacity(8);
    while !rest.is_empty() {
        listed.push(next_listed(&mut rest).ok_or_else(|| damaged("its directory is unreadable"))?);
    }
    if listed.len() as u64 != directory.count {
        return Err(damaged("its directory and its end record count different entries").into());
    }
    listed.sort_by_key(|entry| entry.header_at);
    let mut entries = Vec::with_capacity(listed.len());
    for (index, entry) in listed.iter().enumerate() {
        let end = listed
            .get(index + 1)
            .map_or(directory.at, |next| next.header_at);
        entries.push(locate_data(window, entry, end)?);
    }
    Ok(entries)
}

fn damaged(why: &str) -> Refusal {
    Detail::ShardMalformed.because(format!("damaged zip: {why}"))
}

/// Reads a little-endian number.
#[inline]
fn field(bytes: &[u8], at: usize, width: usize) -> u64 {
    let mut wide = [0; 8];
    wide[..width].copy_from_slice(&bytes[at..at + width]);
    u64::from_le_bytes(wide)
}

/// Finds the end record, which is followed only by a comment whose length it gives.
fn locate_end(window: &mut Window) -> Result<u64, Error> {
    for reach in [BLOCK, END_LEN + u64::from(u16::MAX)] {
        let tail_at = window.len.saturating_sub(reach);
        let tail = window.read(tail_at, window.len - tail_at)?;
        let is_end = |&at: &usize| {
            let record = &tail[at..];
            let comment_len = (record.len() as u64).checked_sub(END_LEN);
            record.starts_with(END) && comment_len.is_some_and(|len| len == field(record, 20, 2))
        };
        if let Some(at) = (0..=tail.len().saturating_sub(END_LEN as usize))
            .rev()
            .find(is_end)
        {
            return Ok(tail_at + at as u64);
        }
    }
    Err(Detail::TruncatedShard
        .because("the zip has no end record: it is cut short or damaged")
        .into())
}

fn locate_directory(window: &mut Window) -> Result<DirectoryPlace, Error> {
    let mut end_at = locate_end(window)?;
    let end = window.read(end_at, END_LEN)?;
    let mut agrees = field(end, 4, 4) == 0 && field(end, 8, 2) == field(end, 10, 2);
    let mut count = field(end, 10, 2);
    let mut len = field(end, 12, 4);
    let mut at = field(end, 16, 4);
    if end_at >= 20 && window.read(end_at - 20, 4)? == END_64_LOCATOR {
        let locator_at = end_at - 20;
        let locator = window.read(locator_at, 20)?;
        agrees &= field(locator, 4, 4) == 0 && field(locator, 16, 4) <= 1;
        end_at = field(locator, 8, 8);
        let end = window.read(end_at, 56)?;
        agrees &= end.starts_with(END_64)
            && field(end, 16, 8) == 0
            && field(end, 24, 8) == field(end, 32, 8);
        agrees &= field(end, 4, 8).checked_add(end_at + 12) == Some(locator_at);
        let wide = [
            (&mut count, 32, u64::from(u16::MAX)),
            (&mut len, 40, SATURATED),
            (&mut at, 48, SATURATED),
        ];
        for (value, position, saturated) in wide {
            agrees &= *value == saturated || *value == field(end, position, 8);
            *value = field(end, position, 8);
        }
    }
    if !agrees || at.checked_add(len) != Some(end_at) {
        return Err(damaged("its end records do not lead to its directory").into());
    }
    Ok(DirectoryPlace { count, at, len })
}

/// Splits a header's extra fields, or gives `None` if they do not fill their space.
fn extra_fields(mut rest: &[u8]) -> Option<SmallVec<[ExtraField<'_>; 2]>> {
    let mut fields = SmallVec::new();
    while !rest.is_empty() {
        let head = rest.split_off(..4)?;
        let bytes = rest.split_off(..field(head, 2, 2) as usize)?;
        fields.push(ExtraField {
            id: field(head, 0, 2),
            bytes,
        });
    }
    Some(fields)
}

fn next_listed(rest: &mut &[u8]) -> Option<DirectoryRecord> {
    let head = rest
        .split_off(..46)
        .filter(|head| head.starts_with(CENTRAL_HEADER))?;
    let name = rest.split_off(..field(head, 28, 2) as usize)?;
    let extras = extra_fields(rest.split_off(..field(head, 30, 2) as usize)?)?;
    let _comment = rest.split_off(..field(head, 32, 2) as usize)?;
    let mut wide = extras
        .iter()
        .find(|extra| extra.id == ZIP64_FIELD)
        .map_or(&[][..], |extra| extra.bytes);
    let mut widened = |at| match field(head, at, 4) {
        SATURATED => wide.split_off(..8).map(|value| field(value, 0, 8)),
        narrow => Some(narrow),
    };
    // In the order that the zip64 field keeps them.
    let len = widened(24)?;
    let stored_len = widened(20)?;
    let header_at = widened(42)?;
    let settings = *head[8..].first_chunk()?;
    Some(DirectoryRecord {
        name: SmallVec::from_slice(name),
        settings,
        crc32: field(head, 16, 4),
        stored_len,
        len,
        header_at,
    })
}

/// Checks all that lies between an entry's header and `end`, where the next one starts, except its data.
fn locate_data(window: &mut Window, listed: &DirectoryRecord, end: u64) -> Result<ZipEntry, Error> {
    let name = String::from_utf8_lossy(&listed.name).into_owned();
    let disagrees = || damaged(&format!("the headers of {} are altered", quoted(&name)));
    let head = window.read(listed.header_at, 30)?;
    let flags = field(head, 6, 2);
    let method = field(head, 8, 2);
    let is_encrypted = flags & 1 != 0;
    let has_descriptor = flags & 8 != 0;
    let repeats = |at, value| {
        let local = field(head, at, 4);
        local == value || local == SATURATED || local == 0 && has_descriptor
    };
    let mut agrees = head.starts_with(LOCAL_HEADER) && head[6..14] == listed.settings;
    agrees &=
        repeats(14, listed.crc32) && repeats(18, listed.stored_len) && repeats(22, listed.len);
    let name_len = field(head, 26, 2);
    let extras_len = field(head, 28, 2);
    let at = listed.header_at + 30 + name_len + extras_len;
    let data_end = at
        .checked_add(listed.stored_len)
        .filter(|&data_end| agrees && data_end <= end);
    let data_end = data_end.ok_or_else(disagrees)?;

    let rest = window.read(listed.header_at + 30, name_len + extras_len)?;
    let (local_name, extras) = rest.split_at(name_len as usize);
    let is_sound = |extra: &ExtraField| {
        extra.id != FILLER_FIELD || extra.bytes.iter().all(|&byte| byte == b'Z')
    };
    agrees = *local_name == *listed.name
        && extra_fields(extras).is_some_and(|all| all.iter().all(is_sound));
    agrees &= match end - data_end {
        0 => true,
        len @ (16 | 24) => describes(window.read(data_end, len)?, listed),
        _ => false,
    };
    let is_plain = method == 0 && !is_encrypted;
    if !agrees || is_plain && listed.len != listed.stored_len {
        return Err(disagrees().into());
    }
    Ok(ZipEntry {
        name,
        at,
        len: listed.stored_len,
        crc32: listed.crc32 as u32,
        is_plain,
    })
}

/// Whether the descriptor after an entry's data repeats its CRC and sizes, which take 4 or 8 bytes each.
fn describes(descriptor: &[u8], listed: &DirectoryRecord) -> bool {
    let width = (descriptor.len() - 8) / 2;
    descriptor.starts_with(DESCRIPTOR)
        && field(descriptor, 4, 4) == listed.crc32
        && field(descriptor, 8, width) == listed.stored_len
        && field(descriptor, 8 + width, width) == listed.len
}
