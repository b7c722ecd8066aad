//! A recipe's `case.json`, before any bytes exist.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_format::{
    Case, Fragment, Oracle, Piece, Replica, SCHEMA_VERSION, Schema, Target, Topology, features,
    manifest_digest,
};
use serde_json::Map;

use crate::layout::{Layout, Side};
use crate::scene::Scene;
use crate::tensor::Tensor;

pub(crate) const ORACLE_FILE: &str = "oracles.safetensors";

/// An extended case with no digests and no features yet.
pub(crate) fn describe(id: &str, description: &str, scene: &Scene) -> Case {
    let tensors: BTreeMap<&str, &Tensor> = scene
        .tensors
        .iter()
        .map(|tensor| (&*tensor.name, tensor))
        .collect();
    let oracle = |(number, tensor): (usize, &&Tensor)| Oracle {
        logical_tensor_id: tensor.name.clone(),
        dtype: tensor.dtype,
        shape: tensor.shape.clone(),
        payload_key: format!("tensor_{number:03}"),
        sha256: String::new(),
    };
    let source = scene.source.apply(&scene.tensors, Side::Source);
    let component = |tensor: &Tensor| {
        if tensor.is_adapter {
            "peft_adapter"
        } else {
            "full_model"
        }
    };
    let merged = || Map::from_iter([("world_size".to_owned(), 1.into())]);
    Case {
        schema_id: Schema::Extended,
        model: scene.model.clone(),
        schema_version: SCHEMA_VERSION.to_owned(),
        case_id: id.to_owned(),
        world_size: scene.source.world_size(),
        features: Vec::new(),
        components: scene
            .tensors
            .iter()
            .map(component)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(str::to_owned)
            .collect(),
        topology: Topology {
            source: scene.source.topology(),
            target: scene.target.as_ref().map_or_else(merged, Layout::topology),
        },
        fragments: fragments(source.pieces, &tensors),
        oracle_file: ORACLE_FILE.to_owned(),
        oracles: tensors.values().enumerate().map(oracle).collect(),
        expected_manifest_digest: String::new(),
        description: Some(description.to_owned()),
        layout: source.hint,
        target: scene
            .target
            .as_ref()
            .map(|layout| target(layout, &scene.tensors)),
        expect: None,
    }
}

fn target(layout: &Layout, tensors: &[Tensor]) -> Target {
    let applied = layout.apply(tensors, Side::Target);
    Target {
        world_size: layout.world_size(),
        fragments: applied.pieces,
        layout: applied.hint,
    }
}

fn fragments(pieces: Vec<Piece>, tensors: &BTreeMap<&str, &Tensor>) -> Vec<Fragment> {
    let tie_roots: BTreeSet<&str> = tensors
        .values()
        .filter_map(|tensor| tensor.tied_to.as_deref())
        .collect();
    let mut per_rank: BTreeMap<u64, u64> = BTreeMap::new();
    let fragment = |piece: Piece| {
        let (tensor, rank) = (
            tensors[&*piece.logical_tensor_id],
            piece.rank().unwrap_or(0),
        );
        let number = per_rank
            .entry(rank)
            .and_modify(|number| *number += 1)
            .or_default();
        let root = tensor
            .tied_to
            .as_deref()
            .or(tie_roots.get(&*tensor.name).copied());
        Fragment {
            role: tensor.role,
            component_id: if tensor.is_adapter {
                "peft-adapter"
            } else {
                "model"
            }
            .to_owned(),
            tie_group_id: root.map(|root| format!("tie:{root}")),
            ..Fragment::new(format!("r{rank}-{number}"), piece)
        }
    };
    let mut fragments: Vec<Fragment> = pieces.into_iter().map(fragment).collect();
    declare_replicas(&mut fragments);
    fragments
}

/// Equal boxes of a tensor are replicas. Empty boxes need not be, unless they are the whole tensor.
fn declare_replicas(fragments: &mut [Fragment]) {
    let mut copies: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (index, Fragment { piece, .. }) in fragments.iter().enumerate() {
        if !piece.is_empty() || piece.local_shape == piece.global_shape && piece.padding.is_zero() {
            copies
                .entry((
                    &piece.logical_tensor_id,
                    &piece.element_offset,
                    &piece.element_extent,
                ))
                .or_default()
                .push(index);
        }
    }
    let groups: Vec<Vec<usize>> = copies
        .into_values()
        .filter(|members| members.len() > 1)
        .collect();
    for (group, members) in groups.iter().enumerate() {
        for (member_index, &index) in (0..).zip(members) {
            fragments[index].replica = Replica {
                group_id: Some(format!("g{group}")),
                member_count: members.len() as u64,
                member_index,
            };
        }
    }
}

/// Orders the records and adds what follows from them. A manifest digest that damage has set is kept.
pub(crate) fn seal(case: &mut Case, labels: Option<Vec<String>>, hint_is_evident: bool) {
    case.fragments
        .sort_by(|a, b| a.fragment_id.cmp(&b.fragment_id));
    if case.expected_manifest_digest.is_empty() {
        case.expected_manifest_digest = manifest_digest(&case.fragments).to_string();
    }
    case.features = labels.unwrap_or_else(|| features(case));
    simplify_schema(case, hint_is_evident);
}

/// Drops to the base schema if the case needs nothing more and the origin's validator would pass it.
fn simplify_schema(case: &mut Case, hint_is_evident: bool) {
    let pieces = || case.fragments.iter().map(|fragment| &fragment.piece);
    let is_extended = |piece: &Piece| piece.view.is_some() || piece.dtype.is_extended();
    // The origin stops at 64 fragments and wants a zero-size tensor in one piece.
    let is_split_nothing = |piece: &Piece| {
        piece.global_shape.contains(&0) && piece.element_extent != piece.global_shape
    };
    let repeats_nothing = |fragment: &Fragment| {
        let siblings =
            pieces().filter(|other| other.logical_tensor_id == fragment.piece.logical_tensor_id);
        fragment.piece.global_shape.contains(&0)
            && siblings.count() as u64 > fragment.replica.member_count
    };
    // It also takes an empty box inside another for an overlap.
    let is_inside = |empty: &Piece, other: &Piece| {
        let cuts_into = |axis: usize| {
            let end = |piece: &Piece| piece.element_offset[axis] + piece.element_extent[axis];
            empty.element_offset[axis] < end(other) && other.element_offset[axis] < end(empty)
        };
        empty.logical_tensor_id == other.logical_tensor_id
            && (0..empty.global_shape.len()).all(cuts_into)
    };
    let needs_more = !hint_is_evident
        || case.target.is_some()
        || case.expect.is_some()
        || case.fragments.len() > 64
        || pieces().any(|piece| is_extended(piece) || is_split_nothing(piece))
        || case.fragments.iter().any(repeats_nothing)
        || pieces()
            .filter(|piece| piece.is_empty())
            .any(|empty| pieces().any(|other| is_inside(empty, other)));
    if !needs_more {
        (case.schema_id, case.description, case.layout) = (Schema::Base, None, None);
    }
}
