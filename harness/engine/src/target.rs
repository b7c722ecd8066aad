//! Checks that a target can be produced from a source, and that it gives no stored element two
//! values.

use reshardcheck_case::Target;
use reshardcheck_core::tensor_file::METADATA_KEY;
use reshardcheck_core::{Detail, Piece, Refusal, Region};
use reshardcheck_support::files::is_plain_name;
use reshardcheck_support::text::quoted;

use crate::address::PayloadAddress;
use crate::assembly::GroupedCheckpoint;
use crate::geometry::{distance, windows};

/// Interleaved views may range over at most this many stored elements, since their check takes one
/// bit for each.
const INTERLEAVED_ELEMENTS: u64 = 1 << 29;

pub(crate) fn check(target: &Target, grouped: &GroupedCheckpoint) -> Result<(), Refusal> {
    for piece in &target.fragments {
        check_tensor(piece, grouped)?;
    }
    for (file, payloads) in target.by_payload() {
        let file_name = quoted(file);
        if !is_plain_name(file) {
            let why = format!("the target's file {file_name} is not the plain name of a file");
            return Err(Detail::PathTraversal.because(why));
        }
        for (key, pieces) in payloads {
            check_payload(key, &pieces, grouped).map_err(|fault| {
                fault.within(format_args!(
                    "the target's key {} in {file_name}",
                    quoted(key)
                ))
            })?;
        }
    }
    Ok(())
}

fn check_tensor(piece: &Piece, grouped: &GroupedCheckpoint) -> Result<(), Refusal> {
    let name = &piece.logical_tensor_id;
    let Some(tensor) = grouped.tensor(name) else {
        return Err(Detail::CoverageGap.because(format!(
            "the target asks for tensor {}, which no fragment holds",
            quoted(name)
        )));
    };
    if piece.dtype != tensor.dtype || piece.global_shape != tensor.shape {
        return Err(Detail::LogicalTensorMetadataMismatch.because(format!(
            "tensor {} is {} {:?} in the source but {} {:?} in the target",
            quoted(name),
            tensor.dtype,
            tensor.shape,
            piece.dtype,
            piece.global_shape
        )));
    }
    Ok(())
}

/// A region of values and its place in a payload. Two equal entries do not conflict.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PlacedValues<'a> {
    address: PayloadAddress,
    region: Region,
    values: ValueSource<'a>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ValueSource<'a> {
    Tensor(&'a str),
    TieGroup(&'a str),
}

impl<'a> PlacedValues<'a> {
    fn of(piece: &'a Piece, grouped: &GroupedCheckpoint<'a>) -> Self {
        let name = &piece.logical_tensor_id;
        let tie = grouped
            .tensor(name)
            .and_then(|tensor| tensor.tie_group.as_deref());
        Self {
            address: PayloadAddress::of(piece),
            region: piece.region(),
            values: tie.map_or(ValueSource::Tensor(name), ValueSource::TieGroup),
        }
    }

    fn axes(&self) -> impl Iterator<Item = (u64, u64)> {
        let strides = self.address.strides.iter().copied();
        strides.zip(self.region.extent.iter().copied())
    }

    /// Returns the position just past its last stored element.
    fn end(&self) -> u64 {
        let reach: u64 = self.axes().map(|(stride, len)| (len - 1) * stride).sum();
        self.address.first + reach + 1
    }

    /// Returns whether each stride steps past everything that the smaller strides reach, so that no
    /// element is named twice.
    fn is_nested(&self) -> bool {
        let mut axes: Vec<_> = self.axes().filter(|&(_, len)| len > 1).collect();
        axes.sort_unstable();
        let mut reach = 0;
        for (stride, len) in axes {
            if stride <= reach {
                return false;
            }
            reach += (len - 1) * stride;
        }
        true
    }
}

fn check_payload<'a>(
    key: &str,
    pieces: &[&'a Piece],
    grouped: &GroupedCheckpoint<'a>,
) -> Result<(), Refusal> {
    if key == METADATA_KEY {
        return Err(Detail::TargetInvalid.because("safetensors reserves that key"));
    }
    let first = pieces[0];
    for other in pieces {
        if other.dtype != first.dtype || other.payload_shape() != first.payload_shape() {
            let [first, other] =
                [first, other].map(|piece| format!("{} {:?}", piece.dtype, piece.payload_shape()));
            let why = format!("one fragment stores it as {first}, another as {other}");
            return Err(Detail::TargetInvalid.because(why));
        }
    }
    if first.dtype.header_shape(first.payload_shape()).is_none() {
        let why = format!("safetensors cannot store a scalar of {}", first.dtype);
        return Err(Detail::TargetInvalid.because(why));
    }
    let filled = pieces.iter().filter(|piece| !piece.is_empty());
    let mut placements: Vec<PlacedValues> = filled
        .map(|piece| PlacedValues::of(piece, grouped))
        .collect();
    placements.sort();
    placements.dedup();

    // Only regions whose ranges in the payload overlap need a closer look.
    let mut rest = placements.as_slice();
    while let Some(first) = rest.first() {
        let mut end = first.end();
        let mut count = 1;
        while let Some(next) = rest.get(count).filter(|next| next.address.first < end) {
            end = end.max(next.end());
            count += 1;
        }
        if count > 1 || !first.is_nested() {
            check_disjoint(&rest[..count], first.address.first, end)?;
        }
        rest = &rest[count..];
    }
    Ok(())
}

fn check_disjoint(placements: &[PlacedValues], start: u64, end: u64) -> Result<(), Refusal> {
    if end - start > INTERLEAVED_ELEMENTS {
        return Err(Detail::ResourceManifestBomb.because(format!(
            "its views interleave over {} elements, and the limit is {INTERLEAVED_ELEMENTS}",
            end - start
        )));
    }
    let mut taken = TakenBits(vec![0; (end - start).div_ceil(64) as usize]);
    for placement in placements {
        let (step, len) = placement.axes().last().unwrap_or((1, 1));
        for row in windows(placement.region.clone(), len) {
            let first = placement.address.first
                + distance(&placement.region, &row, &placement.address.strides);
            if let Some(twice) = taken.take(first - start, step, len) {
                let by = match placement.values {
                    ValueSource::Tensor(name) => format!("tensor {}", quoted(name)),
                    ValueSource::TieGroup(id) => format!("tie group {}", quoted(id)),
                };
                let element = start + twice;
                let why = format!("stored element {element} is given two values, one by {by}");
                return Err(Detail::TargetInvalid.because(why));
            }
        }
    }
    Ok(())
}

struct TakenBits(Vec<u64>);

impl TakenBits {
    /// Sets `len` bits that are `step` apart. Returns one that was set before, if any.
    fn take(&mut self, first: u64, step: u64, len: u64) -> Option<u64> {
        let mut done = 0;
        while done < len {
            let bit = first + done * step;
            let count = match step {
                1 => (len - done).min(64 - bit % 64),
                _ => 1,
            };
            let word = &mut self.0[(bit / 64) as usize];
            let mask = u64::MAX >> (64 - count) << (bit % 64);
            if *word & mask != 0 {
                return Some(bit / 64 * 64 + u64::from((*word & mask).trailing_zeros()));
            }
            *word |= mask;
            done += count;
        }
        None
    }
}
