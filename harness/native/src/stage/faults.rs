//! Whether a job is damaged at all, found in the plainest way. Staging must not lose damage unawares.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_format::{Detail, Digest, Error, Fragment, Piece, element_count, manifest_digest};

use super::Stop;
use super::source::Source;

/// The fragments of a tensor that stand for the same box: a replica group, or one alone.
pub(super) type Copies<'a> = Vec<&'a Fragment>;

/// Each tensor's boxes, in the order of the job.
pub(super) fn tensors(source: &Source) -> BTreeMap<&str, Vec<Copies<'_>>> {
    let mut tensors: BTreeMap<&str, Vec<Copies>> = BTreeMap::new();
    let mut groups = BTreeMap::new();
    for fragment in &source.job.fragments {
        let piece = &fragment.piece;
        let boxes = tensors.entry(&piece.logical_tensor_id).or_default();
        let key = |group| {
            (
                &piece.logical_tensor_id,
                group,
                &piece.element_offset,
                &piece.element_extent,
            )
        };
        let index = match &fragment.replica.group_id {
            Some(group) => *groups.entry(key(group)).or_insert(boxes.len()),
            None => boxes.len(),
        };
        if index == boxes.len() {
            boxes.push(Vec::new());
        }
        boxes[index].push(fragment);
    }
    tensors
}

/// Whether the boxes cover their tensor's shape exactly once.
pub(super) fn is_tiling<'a>(shape: &[u64], boxes: impl Iterator<Item = &'a Piece> + Clone) -> bool {
    let held = boxes
        .clone()
        .map(Piece::elements)
        .fold(0, u64::saturating_add);
    if element_count(shape) != Some(held) {
        return false;
    }
    let mut is_covered = vec![false; held as usize];
    boxes
        .flat_map(Piece::rows)
        .for_each(|row| is_covered[row.global as usize..][..row.len as usize].fill(true));
    !is_covered.contains(&false)
}

pub(super) fn copies_disagree(source: &Source, copies: &Copies) -> bool {
    let first = (copies.len() > 1).then(|| source.boxed(&copies[0].piece));
    first.is_some_and(|first| {
        copies[1..]
            .iter()
            .any(|copy| source.boxed(&copy.piece) != first)
    })
}

/// A fault of the job, if it has any. Records that contradict each other cannot be staged at all.
pub(super) fn first_fault(source: &Source) -> Result<Option<Detail>, Stop> {
    let tensors = tensors(source);
    if let Some(detail) = tensors.values().find_map(|boxes| record_fault(boxes)) {
        return Err(Error::from(detail.because("the job's records contradict each other")).into());
    }
    if let Some(detail) = source.pieces().find_map(|piece| source.fault(piece)) {
        return Ok(Some(detail));
    }
    for boxes in tensors.values() {
        let (shape, pieces) = (
            &boxes[0][0].piece.global_shape,
            boxes.iter().map(|copies| &copies[0].piece),
        );
        if boxes.iter().any(|copies| copies_disagree(source, copies)) {
            return Ok(Some(Detail::ReplicaDigestMismatch));
        }
        if !is_tiling(shape, pieces.clone()) {
            let is_short = Some(pieces.map(Piece::elements).sum()) < element_count(shape);
            return Ok(Some(if is_short {
                Detail::CoverageGap
            } else {
                Detail::CoverageOverlap
            }));
        }
    }
    Ok(tie_fault(source, &tensors).or_else(|| digest_fault(source)))
}

fn record_fault(boxes: &[Copies]) -> Option<Detail> {
    let identity = |it: &'_ Fragment| {
        (
            it.fqn.clone(),
            it.piece.dtype,
            it.piece.global_shape.clone(),
            it.tie_group_id.clone(),
        )
    };
    let first = identity(boxes[0][0]);
    if boxes
        .iter()
        .flatten()
        .any(|fragment| identity(fragment) != first)
    {
        return Some(Detail::LogicalTensorMetadataMismatch);
    }
    let is_complete = |copies: &Copies| {
        let members: BTreeSet<u64> = copies
            .iter()
            .map(|copy| copy.replica.member_index)
            .collect();
        members.len() == copies.len()
            && copies
                .iter()
                .all(|copy| copy.replica.member_count == copies.len() as u64)
    };
    let is_alike = |a: &Fragment, b: &Fragment| {
        (
            &a.component_id,
            a.role,
            &a.piece.padding,
            &a.partition_axes,
            &a.shared_storage_id,
        ) == (
            &b.component_id,
            b.role,
            &b.piece.padding,
            &b.partition_axes,
            &b.shared_storage_id,
        )
    };
    if !boxes.iter().all(is_complete) {
        return Some(Detail::ReplicaMembersMissing);
    }
    let differs = boxes
        .iter()
        .any(|copies| !copies.iter().all(|copy| is_alike(copy, copies[0])));
    differs.then_some(Detail::ReplicaMetadataMismatch)
}

/// For tensors whose payloads and coverage are sound.
fn tie_fault(source: &Source, tensors: &BTreeMap<&str, Vec<Copies>>) -> Option<Detail> {
    let mut groups: BTreeMap<&String, Vec<_>> = BTreeMap::new();
    for boxes in tensors.values() {
        let Fragment {
            piece,
            tie_group_id: Some(group),
            ..
        } = boxes[0][0]
        else {
            continue;
        };
        groups.entry(group).or_default().push((
            piece.dtype,
            &piece.global_shape,
            values_digest(source, boxes),
        ));
    }
    groups
        .values()
        .find_map(|members| match members.as_slice() {
            [_] => Some(Detail::TieGroupMemberMissing),
            _ => members
                .iter()
                .any(|member| *member != members[0])
                .then_some(Detail::TieGroupContentMismatch),
        })
}

fn values_digest(source: &Source, boxes: &[Copies]) -> Option<Digest> {
    let width = boxes[0][0].piece.dtype.width();
    let mut whole = vec![0; element_count(&boxes[0][0].piece.global_shape)? as usize * width];
    for piece in boxes.iter().map(|copies| &copies[0].piece) {
        let data = source.boxed(piece)?;
        let mut rest = data.bytes.as_slice();
        for row in piece.rows() {
            let bytes = rest.split_off(..row.len as usize * width)?;
            whole[row.global as usize * width..][..bytes.len()].copy_from_slice(bytes);
        }
    }
    Some(Digest::of(&whole))
}

fn digest_fault(source: &Source) -> Option<Detail> {
    let is_altered = |fragment: &Fragment| {
        let found = || {
            source
                .boxed(&fragment.piece)
                .map(|data| Digest::of(&data.bytes))
        };
        fragment
            .fragment_digest
            .is_some_and(|declared| Some(declared) != found())
    };
    if source.job.fragments.iter().any(is_altered) {
        return Some(Detail::FragmentDigestMismatch);
    }
    let differs =
        Digest::parse(&source.job.manifest_digest) != Some(manifest_digest(&source.job.fragments));
    differs.then_some(Detail::ManifestDigestMismatch)
}
