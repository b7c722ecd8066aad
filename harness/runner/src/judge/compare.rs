//! Walks boxes of the output beside the oracles.

use std::collections::{BTreeSet, HashMap};

use reshardcheck_format::tensor_file::Header;
use reshardcheck_format::{Digest, Error, Hasher, Lazy, Oracle, Piece};
use reshardcheck_support::text::{counted, quoted, ranges};

use super::Finding;
use super::bytes::{Bytes, short_rows};
use super::evidence::gather;
use crate::TestCase;
use crate::report::Canvas;
use reshardcheck_compare::diagnose::{Evidence, Observed, Tally};

/// Boxes up to this size are kept for the diagnosis that needs them whole.
const OBSERVED_ELEMENTS: u64 = 1 << 19;

/// A stored tensor of the output.
pub(super) struct Written<'a, 'b> {
    pub(super) bytes: &'a mut Bytes<'b>,
    pub(super) start: u64,
    pub(super) lazy: Lazy,
    pub(super) place: &'a str,
}

/// The first wrong box, and where else its tensor is wrong.
struct Mismatch {
    piece: Piece,
    place: String,
    tally: Tally,
    /// The box as expected and as written, if it is small.
    whole: Option<[Vec<u8>; 2]>,
    canvas: Canvas,
}

pub(super) struct Comparison<'a> {
    case: &'a TestCase,
    oracles: HashMap<&'a str, &'a Oracle>,
    oracle_bytes: Bytes<'a>,
    oracle_header: Header,
    first: Option<Mismatch>,
    wrong_boxes: u64,
    wrong_tensors: BTreeSet<String>,
}

pub(super) fn set_bytes(bytes: &[u8]) -> u64 {
    // Counting in bytes, 255 at a time, is what the compiler turns into vector code.
    bytes
        .chunks(255)
        .map(|chunk| {
            u64::from(
                chunk
                    .iter()
                    .fold(0u8, |set, &byte| set.wrapping_add(u8::from(byte != 0))),
            )
        })
        .sum()
}

pub(super) fn box_digest(piece: &Piece, bytes: &mut Bytes, start: u64) -> Result<Digest, Error> {
    let (mut hasher, mut elements) = (Hasher::default(), Vec::new());
    for row in short_rows(piece) {
        bytes.read_row(start, row, piece.dtype.width(), &mut elements)?;
        hasher.update(&elements);
    }
    Ok(hasher.finish())
}

impl<'a> Comparison<'a> {
    pub(super) fn new(case: &'a TestCase) -> Result<Self, Error> {
        let oracle_bytes = case.open(&case.case.oracle_file)?;
        Ok(Self {
            case,
            oracles: case
                .case
                .oracles
                .iter()
                .map(|oracle| (&*oracle.logical_tensor_id, oracle))
                .collect(),
            oracle_header: oracle_bytes.header()?,
            oracle_bytes,
            first: None,
            wrong_boxes: 0,
            wrong_tensors: BTreeSet::new(),
        })
    }

    pub(super) fn oracle(&self, name: &str) -> Option<&'a Oracle> {
        self.oracles.get(name).copied()
    }

    /// Compares one box, and returns how many of its written bytes are not zero.
    pub(super) fn compare(&mut self, piece: &Piece, written: Written) -> Result<u64, Error> {
        let (name, width) = (&piece.logical_tensor_id, piece.dtype.width());
        let entry = self
            .oracle(name)
            .and_then(|oracle| self.oracle_header.entries.get(&oracle.payload_key));
        let oracle_start = entry
            .ok_or_else(|| Error::Failed(format!("tensor {} has no oracle", quoted(name))))?
            .start;
        let (mut tally, mut set, mut canvas) = (Tally::new(piece.dtype), 0, None);
        let mut whole = (self.first.is_none() && piece.elements() <= OBSERVED_ELEMENTS)
            .then(<[Vec<u8>; 2]>::default);
        let (mut expected, mut actual) = (Vec::new(), Vec::new());
        for row in short_rows(piece) {
            expected.resize(row.len as usize * width, 0);
            self.oracle_bytes
                .read(oracle_start + row.global * width as u64, &mut expected)?;
            written
                .bytes
                .read_row(written.start, row, width, &mut actual)?;
            written.lazy.apply(piece.dtype, &mut actual);
            set += set_bytes(&actual);
            tally.add(row.global, &expected, &actual);
            if let Some([all_expected, all_actual]) = &mut whole {
                all_expected.extend(&expected);
                all_actual.extend(&actual);
            }
            if expected != actual {
                let canvas = match &mut self.first {
                    None => canvas.get_or_insert_with(|| Canvas::new(piece, &self.case.case)),
                    Some(first) if first.piece.logical_tensor_id == *name => &mut first.canvas,
                    Some(_) => continue,
                };
                canvas.mark(row.global, &expected, &actual, width);
            }
        }
        if tally.wrong > 0 {
            self.wrong_boxes += 1;
            self.wrong_tensors.insert(name.clone());
        }
        if let Some(canvas) = canvas {
            self.first = Some(Mismatch {
                piece: piece.clone(),
                place: written.place.to_owned(),
                tally,
                whole,
                canvas,
            });
        }
        Ok(set)
    }

    pub(super) fn evidence(&mut self, piece: &Piece) -> Evidence {
        gather(
            self.case,
            &mut self.oracle_bytes,
            &self.oracle_header,
            piece,
        )
    }

    /// What the bytes of a stored tensor of the wrong shape show.
    pub(super) fn explain_misshapen(
        &mut self,
        piece: &Piece,
        shape: &[u64],
        stored: &[u8],
    ) -> Vec<String> {
        self.evidence(piece)
            .explain_misshapen(&piece.logical_tensor_id, shape, stored)
    }

    pub(super) fn finding(mut self, target: &[Piece]) -> Option<Finding> {
        let Mismatch {
            piece,
            place,
            tally,
            whole,
            canvas,
        } = self.first.take()?;
        let (name, offset, extent) = (
            &piece.logical_tensor_id,
            &piece.element_offset,
            &piece.element_extent,
        );
        let part = if *extent == piece.global_shape {
            String::new()
        } else {
            format!(" box {}", ranges(offset, extent))
        };
        let mut message = format!(
            "tensor {}{part}, {place}: {}",
            quoted(name),
            tally.describe(&piece.global_shape)
        );
        if self.wrong_boxes > 1 {
            message += &format!(
                "; {} boxes of {} are wrong in all",
                self.wrong_boxes,
                counted(self.wrong_tensors.len(), "tensor")
            );
        }
        let causes = match whole {
            Some([expected, actual]) => {
                let observed = Observed {
                    name,
                    offset,
                    extent,
                    expected: &expected,
                    actual: &actual,
                };
                self.evidence(&piece).explain(&observed, &tally)
            }
            None => tally.causes(),
        };
        Some(Finding {
            message,
            causes,
            picture: Some(canvas.finish(&self.case.case, target)),
        })
    }
}
