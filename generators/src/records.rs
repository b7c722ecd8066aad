//! Builds the records of a recipe's `case.json`, before any data exists.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_case::{
    Case, Fragment, Oracle, Replica, SCHEMA_VERSION, Schema, Target, Topology, features,
    manifest_digest,
};
use reshardcheck_core::{Piece, Region};
use serde_json::Map;

use crate::content::CaseContent;
use crate::layout::{Layout, Side};
use crate::tensor::{Tensor, by_name};

const ORACLE_FILE: &str = "oracles.safetensors";
const BASE_VALIDATOR_MAX_FRAGMENTS: usize = 64;

/// Returns a case in the extended schema that has no digests or features yet.
pub(crate) fn describe(id: &str, description: &str, content: &CaseContent) -> Case {
    let tensors = by_name(&content.tensors);
    let source = content.source.apply(&content.tensors, Side::Source);
    let one_rank = || Map::from_iter([("world_size".to_owned(), 1.into())]);
    Case {
        schema_id: Schema::Extended,
        schema_version: SCHEMA_VERSION.to_owned(),
        case_id: id.to_owned(),
        world_size: content.source.world_size(),
        features: Vec::new(),
        components: components(&content.tensors),
        topology: Topology {
            source: content.source.topology(),
            target: content
                .target
                .as_ref()
                .map_or_else(one_rank, Layout::topology),
        },
        fragments: fragments(source.pieces, &tensors),
        oracle_file: ORACLE_FILE.to_owned(),
        oracles: tensors.values().copied().zip(0..).map(oracle).collect(),
        expected_manifest_digest: String::new(),
        description: Some(description.to_owned()),
        layout: source.hint,
        target: content
            .target
            .as_ref()
            .map(|layout| target(layout, &content.tensors)),
        expect: None,
        model: content.model.clone(),
        config: content.config.clone(),
    }
}

fn components(tensors: &[Tensor]) -> Vec<String> {
    let component = |tensor: &Tensor| {
        if tensor.is_adapter {
            "peft_adapter"
        } else {
            "full_model"
        }
    };
    let distinct: BTreeSet<&str> = tensors.iter().map(component).collect();
    distinct.into_iter().map(str::to_owned).collect()
}

fn oracle((tensor, number): (&Tensor, usize)) -> Oracle {
    Oracle {
        logical_tensor_id: tensor.name.clone(),
        dtype: tensor.dtype,
        shape: tensor.shape.clone(),
        payload_key: format!("tensor_{number:03}"),
        sha256: String::new(),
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
    let mut counts: BTreeMap<u64, u64> = BTreeMap::new();
    let mut fragments = Vec::new();
    for piece in pieces {
        let tensor = tensors[piece.logical_tensor_id.as_str()];
        let rank = piece.rank().unwrap_or(0);
        let count = counts.entry(rank).or_default();
        let mut fragment = Fragment::new(format!("r{rank}-{count}"), piece);
        *count += 1;
        fragment.role = tensor.role;
        if tensor.is_adapter {
            fragment.component_id = "peft-adapter".to_owned();
        }
        let root = tensor
            .tied_to
            .as_deref()
            .or(tie_roots.get(tensor.name.as_str()).copied());
        fragment.tie_group_id = root.map(|root| format!("tie:{root}"));
        fragments.push(fragment);
    }
    declare_replicas(&mut fragments);
    fragments
}

/// Declares equal regions of a tensor to be replicas. Empty regions are left out, unless they are
/// the whole tensor.
fn declare_replicas(fragments: &mut [Fragment]) {
    let mut copies: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (index, Fragment { piece, .. }) in fragments.iter().enumerate() {
        if !piece.is_empty() || piece.local_shape == piece.global_shape && piece.padding.is_zero() {
            let members = copies.entry((&piece.logical_tensor_id, piece.region()));
            members.or_default().push(index);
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

/// Sorts the records and adds the fields that follow from them. A manifest digest that damage has
/// set is kept.
pub(crate) fn finish_records(
    case: &mut Case,
    labels: Option<Vec<String>>,
    hint_is_redundant: bool,
) {
    case.fragments
        .sort_by(|a, b| a.fragment_id.cmp(&b.fragment_id));
    if case.expected_manifest_digest.is_empty() {
        case.expected_manifest_digest = manifest_digest(&case.fragments).to_string();
    }
    case.features = labels.unwrap_or_else(|| features(case));
    if hint_is_redundant && fits_the_base_schema(case) {
        case.schema_id = Schema::Base;
        case.description = None;
        case.layout = None;
    }
}

/// Returns whether the case needs no extended field, and the base format's own validator would pass
/// it.
fn fits_the_base_schema(case: &Case) -> bool {
    let has_extended_fields =
        case.target.is_some() || case.expect.is_some() || case.staged_config().is_some();
    !has_extended_fields
        && case.fragments.len() <= BASE_VALIDATOR_MAX_FRAGMENTS
        && case
            .fragments
            .iter()
            .all(|fragment| suits_the_base_validator(fragment, &case.fragments))
}

/// Returns whether the base format's own validator accepts `fragment`. That validator wants a
/// zero-size tensor in one piece, and takes an empty region inside another for an overlap.
fn suits_the_base_validator(fragment: &Fragment, all: &[Fragment]) -> bool {
    let piece = &fragment.piece;
    let pieces = all.iter().map(|other| &other.piece);
    let mut siblings = pieces.filter(|other| other.logical_tensor_id == piece.logical_tensor_id);
    if piece.view.is_some() || piece.dtype.is_extended() {
        return false;
    }
    if piece.global_shape.contains(&0) {
        return piece.element_extent == piece.global_shape
            && siblings.count() as u64 <= fragment.replica.member_count;
    }
    !piece.is_empty() || !siblings.any(|other| cuts_into(&piece.region(), &other.region()))
}

fn cuts_into(a: &Region, b: &Region) -> bool {
    (0..a.axes()).all(|axis| a.offset[axis] < b.end(axis) && b.offset[axis] < a.end(axis))
}
