//! The rules that fragments must keep among themselves: metadata, replicas, coverage and ties.

use std::collections::BTreeMap;

use rayon::prelude::*;
use reshardcheck_format::{Detail, Digest, Fragment, Piece, Refusal, Schema};
use reshardcheck_support::text::{counted, quoted};

use crate::coverage::{find_gap, find_overlap};
use crate::tensor::Tensor;

/// A fragment's id and file, for a message.
pub(crate) fn named(fragment: &Fragment) -> String {
    format!(
        "fragment {} in {}",
        quoted(&fragment.fragment_id),
        quoted(&fragment.piece.payload_file)
    )
}

/// The first fault of any tensor, then of any tie's declaration. `digests` has one for each replica;
/// without it the replicas' bytes are not compared.
pub(crate) fn check(
    fragments: &[Fragment],
    tensors: &[Tensor],
    schema: Schema,
    digests: Option<&[Option<Digest>]>,
) -> Result<(), Refusal> {
    let fault = tensors
        .par_iter()
        .with_min_len(16)
        .find_map_first(|tensor| {
            let checked = check_metadata(fragments, tensor)
                .and_then(|()| {
                    tensor
                        .groups
                        .iter()
                        .try_for_each(|group| check_replicas(fragments, group, digests))
                })
                .and_then(|()| check_coverage(fragments, tensor, schema));
            checked
                .err()
                .map(|fault| fault.within(format_args!("tensor {}", quoted(tensor.name()))))
        });
    fault.map_or_else(|| check_tie_declarations(tensors), Err)
}

/// The first named field in which two fragments differ, with both values.
macro_rules! first_difference {
    ($a:expr, $b:expr, $($name:literal => $($field:ident).+),+) => {
        None$(.or_else(|| ($a.$($field).+ != $b.$($field).+).then(|| {
            let (ours, theirs) = (&$a.$($field).+, &$b.$($field).+);
            format!("{} has {} {ours:?}, but {} has {theirs:?}", named($a), $name, named($b))
        })))+
    };
}

fn check_metadata(fragments: &[Fragment], tensor: &Tensor) -> Result<(), Refusal> {
    let difference = tensor.members().find_map(|index| {
        first_difference!(tensor.first, &fragments[index], "fqn" => fqn, "dtype" => piece.dtype,
            "global shape" => piece.global_shape, "tie group" => tie_group_id)
    });
    difference.map_or(Ok(()), |why| {
        Err(Detail::LogicalTensorMetadataMismatch.because(why))
    })
}

fn check_replicas(
    fragments: &[Fragment],
    group: &[usize],
    digests: Option<&[Option<Digest>]>,
) -> Result<(), Refusal> {
    let first = &fragments[group[0]];
    let Some(id) = &first.replica.group_id else {
        return Ok(());
    };
    let refuse =
        |detail: Detail, why| Err(detail.because(format!("replica group {}: {why}", quoted(id))));
    let members = || group.iter().map(|&index| &fragments[index]);
    if let Some(why) = members()
        .find_map(|other| first_difference!(first, other, "member count" => replica.member_count))
    {
        return refuse(Detail::ReplicaCountMismatch, why);
    }
    let mut indices: Vec<u64> = members()
        .map(|member| member.replica.member_index)
        .collect();
    indices.sort_unstable();
    if !indices.iter().copied().eq(0..first.replica.member_count) {
        let (count, shown) = (
            first.replica.member_count,
            &indices[..indices.len().min(16)],
        );
        let why = format!(
            "{} declares members 0..{count}, but those present are {shown:?}",
            named(first)
        );
        return refuse(Detail::ReplicaMembersMissing, why);
    }
    let difference = members().find_map(|other| {
        first_difference!(first, other, "component" => component_id, "role" => role,
            "local shape" => piece.local_shape, "padding" => piece.padding,
            "partition axes" => partition_axes, "storage id" => shared_storage_id)
    });
    match (difference, digests) {
        (Some(why), _) => refuse(Detail::ReplicaMetadataMismatch, why),
        (None, Some(digests)) => match group
            .iter()
            .find(|&&index| digests[index] != digests[group[0]])
        {
            Some(&other) => {
                let why = format!(
                    "{} and {} hold different bytes",
                    named(first),
                    named(&fragments[other])
                );
                refuse(Detail::ReplicaDigestMismatch, why)
            }
            None => Ok(()),
        },
        (None, None) => Ok(()),
    }
}

pub(crate) fn replicas_agree(tensors: &[Tensor], digests: &[Option<Digest>]) -> bool {
    let mut groups = tensors.iter().flat_map(|tensor| &tensor.groups);
    groups.all(|group| {
        group
            .iter()
            .all(|&index| digests[index] == digests[group[0]])
    })
}

fn check_coverage(fragments: &[Fragment], tensor: &Tensor, schema: Schema) -> Result<(), Refusal> {
    let boxes: Vec<&Piece> = tensor
        .groups
        .iter()
        .map(|group| &fragments[group[0]].piece)
        .collect();
    if let Some((first, second, shared)) = find_overlap(&boxes) {
        let [first, second] =
            [first, second].map(|group| named(&fragments[tensor.groups[group][0]]));
        let why =
            format!("{first} and {second} both hold {shared}, and are not replicas of each other");
        return Err(Detail::CoverageOverlap.because(why));
    }
    if let Some((missing, gap)) = find_gap(tensor.shape(), &boxes) {
        let (missing, shape) = (counted(missing, "element"), tensor.shape());
        return Err(Detail::CoverageGap.because(format!(
            "no fragment holds {gap}; its shape {shape:?} lacks {missing} in all"
        )));
    }
    if schema == Schema::Base && tensor.bytes() == 0 && boxes.len() > 1 {
        let why = format!(
            "it has no elements, so the base schema allows it one fragment, not {}",
            boxes.len()
        );
        return Err(Detail::ZeroTensorRepresentationAmbiguous.because(why));
    }
    Ok(())
}

/// The positions in `tensors` of each tie group's members.
fn ties<'a>(tensors: &[Tensor<'a>]) -> BTreeMap<&'a str, Vec<usize>> {
    let mut ties: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for (position, tensor) in tensors.iter().enumerate() {
        if let Some(id) = &tensor.first.tie_group_id {
            ties.entry(id).or_default().push(position);
        }
    }
    ties
}

fn check_tie_declarations(tensors: &[Tensor]) -> Result<(), Refusal> {
    let ties = ties(tensors);
    if let Some((id, members)) = ties.iter().find(|(_, members)| members.len() < 2) {
        let why = format!(
            "tie group {} has only tensor {}",
            quoted(id),
            quoted(tensors[members[0]].name())
        );
        return Err(Detail::TieGroupMemberMissing.because(why));
    }
    let kind = |position: usize| {
        format!(
            "{} {:?}",
            tensors[position].first.piece.dtype,
            tensors[position].shape()
        )
    };
    find_untied(tensors, kind).map_or(Ok(()), |why| {
        Err(Detail::TieGroupMetadataMismatch.because(why))
    })
}

/// `digests` has one for each tied tensor.
pub(crate) fn check_tie_contents(
    tensors: &[Tensor],
    digests: &[Option<Digest>],
) -> Result<(), Refusal> {
    let content = |position: usize| {
        digests[position]
            .map(|digest| digest.to_string())
            .unwrap_or_default()
    };
    find_untied(tensors, content).map_or(Ok(()), |why| {
        Err(Detail::TieGroupContentMismatch.because(why))
    })
}

fn find_untied(tensors: &[Tensor], property: impl Fn(usize) -> String) -> Option<String> {
    ties(tensors).iter().find_map(|(id, members)| {
        let &other = members
            .iter()
            .find(|&&member| property(member) != property(members[0]))?;
        let [first, other] = [members[0], other]
            .map(|at| format!("{} is {}", quoted(tensors[at].name()), property(at)));
        Some(format!(
            "in tie group {}, tensor {first} but tensor {other}",
            quoted(id)
        ))
    })
}
