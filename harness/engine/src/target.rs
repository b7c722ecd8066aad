//! Whether a target can be produced from a source, and says one thing about every stored element.

use reshardcheck_format::tensor_file::METADATA_KEY;
use reshardcheck_format::{Detail, Piece, Refusal, Target};
use reshardcheck_support::files::is_plain_name;
use reshardcheck_support::text::quoted;

use crate::tensor::{self, Tensor};

/// Interleaved views are checked with one bit for each stored element that they range over.
const INTERLEAVED_ELEMENTS: u64 = 1 << 29;

pub(crate) fn check(target: &Target, tensors: &[Tensor]) -> Result<(), Refusal> {
    for piece in &target.fragments {
        let name = || quoted(&piece.logical_tensor_id);
        let Some(tensor) = tensor::find(tensors, &piece.logical_tensor_id) else {
            return Err(Detail::CoverageGap.because(format!(
                "the target asks for tensor {}, which no fragment holds",
                name()
            )));
        };
        let (dtype, shape) = (tensor.first.piece.dtype, tensor.shape());
        if (piece.dtype, &*piece.global_shape) != (dtype, shape) {
            let asked = format!("{} {:?}", piece.dtype, piece.global_shape);
            let why = format!(
                "tensor {} is {dtype} {shape:?} in the source but {asked} in the target",
                name()
            );
            return Err(Detail::LogicalTensorMetadataMismatch.because(why));
        }
    }
    for (file, payloads) in target.by_payload() {
        if !is_plain_name(file) {
            let why = format!(
                "the target's file {} is not the plain name of a file",
                quoted(file)
            );
            return Err(Detail::PathTraversal.because(why));
        }
        for (key, pieces) in payloads {
            let located = |fault: Refusal| {
                fault.within(format_args!(
                    "the target's key {} in {}",
                    quoted(key),
                    quoted(file)
                ))
            };
            check_payload(key, pieces, tensors).map_err(located)?;
        }
    }
    Ok(())
}

fn check_payload(key: &str, mut pieces: Vec<&Piece>, tensors: &[Tensor]) -> Result<(), Refusal> {
    if key == METADATA_KEY {
        return Err(Detail::TargetInvalid.because("safetensors reserves that key"));
    }
    let kind = |piece: &Piece| format!("{} {:?}", piece.dtype, piece.payload_shape());
    let first = pieces[0];
    if let Some(other) = pieces
        .iter()
        .find(|other| (other.dtype, other.payload_shape()) != (first.dtype, first.payload_shape()))
    {
        return Err(Detail::TargetInvalid.because(format!(
            "one fragment stores it as {}, another as {}",
            kind(first),
            kind(other)
        )));
    }
    // Fragments that put the same values in the same place do not conflict.
    let identity = |piece: &&Piece| {
        let tie = tensor::find(tensors, &piece.logical_tensor_id)
            .and_then(|tensor| tensor.first.tie_group_id.clone());
        let values = tie.ok_or_else(|| piece.logical_tensor_id.clone());
        (
            piece.stored_at(),
            piece.element_offset.clone(),
            piece.element_extent.clone(),
            values,
        )
    };
    pieces.retain(|piece| !piece.is_empty());
    pieces.sort_by_cached_key(identity);
    pieces.dedup_by_key(|piece| identity(&&**piece));

    let mut rest = pieces.as_slice();
    while let Some(&first) = rest.first() {
        let (start, mut end) = (first.stored_at().0, stored_end(first));
        let reaching = rest[1..].iter().take_while(|piece| {
            let reaches = piece.stored_at().0 < end;
            end = if reaches {
                end.max(stored_end(piece))
            } else {
                end
            };
            reaches
        });
        let (cluster, later) = rest.split_at(1 + reaching.count());
        if cluster.len() > 1 || !is_nested(first) {
            check_disjoint(cluster, start, end)?;
        }
        rest = later;
    }
    Ok(())
}

fn stored_end(piece: &Piece) -> u64 {
    let (first, strides) = piece.stored_at();
    first
        + 1
        + piece
            .element_extent
            .iter()
            .zip(strides)
            .map(|(len, stride)| (len - 1) * stride)
            .sum::<u64>()
}

/// Whether each stride steps past all that the smaller ones reach, so that no element is named twice.
fn is_nested(piece: &Piece) -> bool {
    let mut axes: Vec<_> = piece
        .stored_at()
        .1
        .into_iter()
        .zip(&piece.element_extent)
        .filter(|axis| *axis.1 > 1)
        .collect();
    axes.sort_unstable();
    axes.iter()
        .try_fold(0, |reach, &(stride, len)| {
            (stride > reach).then_some(reach + (len - 1) * stride)
        })
        .is_some()
}

fn check_disjoint(pieces: &[&Piece], start: u64, end: u64) -> Result<(), Refusal> {
    if end - start > INTERLEAVED_ELEMENTS {
        let why = format!(
            "its views interleave over {} elements, and the limit is {INTERLEAVED_ELEMENTS}",
            end - start
        );
        return Err(Detail::ResourceManifestBomb.because(why));
    }
    let mut taken = vec![0u64; (end - start).div_ceil(64) as usize];
    for piece in pieces {
        for row in piece.rows() {
            let mut done = 0;
            while done < row.len {
                let bit = row.stored + done * row.step - start;
                let count = if row.step == 1 {
                    (row.len - done).min(64 - bit % 64)
                } else {
                    1
                };
                let (word, mask) = (
                    &mut taken[(bit / 64) as usize],
                    u64::MAX >> (64 - count) << (bit % 64),
                );
                if *word & mask != 0 {
                    let element =
                        start + bit / 64 * 64 + u64::from((*word & mask).trailing_zeros());
                    let why = format!(
                        "stored element {element} is given two values, one by tensor {}",
                        quoted(&piece.logical_tensor_id)
                    );
                    return Err(Detail::TargetInvalid.because(why));
                }
                *word |= mask;
                done += count;
            }
        }
    }
    Ok(())
}
