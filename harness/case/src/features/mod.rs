//! Works out a case's features, which say what makes it hard, from its geometry.

mod layout;

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_core::{Dtype, Piece, Role, element_count};

use crate::{Case, Fragment};

/// Every feature other than `dtype_NAME` and the details of refusals. Each has a description that
/// can follow "all 5 have" in a message.
pub const FEATURES: &[(&str, &str)] = &[
    ("buffer", "a persistent buffer"),
    ("constant", "different boxes of one tensor with equal bytes"),
    ("damaged", "damage that must be refused"),
    (
        "empty_box",
        "an empty source box in a tensor that has elements",
    ),
    ("flat", "a source box inside a flat buffer"),
    ("float8", "an 8-bit float dtype"),
    ("grid", "a source tensor cut on two or more axes"),
    ("high_rank", "a tensor of three or more axes"),
    ("huge", "more than 16 MiB of tensors or of padding"),
    (
        "inner_axis",
        "a source tensor cut on an axis other than the first",
    ),
    ("integer", "an integer dtype"),
    ("irregular", "source boxes that form no grid"),
    ("large_payload", "a stored source tensor over 64 KiB"),
    ("many_fragments", "more than 256 source fragments"),
    ("many_ranks", "more than 10 source ranks"),
    ("merge", "a target of one rank"),
    ("mixed_dtypes", "tensors of different dtypes"),
    (
        "multi_box",
        "a source rank with several boxes of one tensor",
    ),
    ("n_to_m", "several ranks on both sides"),
    (
        "odd_names",
        "names beyond ASCII letters, digits, `.`, `-` and `_`",
    ),
    ("padding", "padding in the source"),
    ("padding_before", "padding before a source box"),
    ("pipeline", "a tensor that only some source ranks hold"),
    ("renamed", "a tensor whose id is not its fqn"),
    (
        "repeated_box",
        "a stored source tensor that holds one box twice",
    ),
    ("replicas", "replicas in the source"),
    ("scalar", "a scalar"),
    (
        "shared_payload",
        "a stored source tensor that holds several logical tensors",
    ),
    ("split", "one source rank and several target ranks"),
    ("strided", "a source view that is not row-major"),
    (
        "target_empty_box",
        "an empty target box in a tensor that has elements",
    ),
    ("target_flat", "a target box inside a flat buffer"),
    ("target_grid", "a target tensor cut on two or more axes"),
    (
        "target_inner_axis",
        "a target tensor cut on an axis other than the first",
    ),
    ("target_irregular", "target boxes that form no grid"),
    ("target_large_payload", "a stored target tensor over 64 KiB"),
    ("target_many_fragments", "more than 256 target fragments"),
    ("target_many_ranks", "more than 10 target ranks"),
    (
        "target_multi_box",
        "a target rank with several boxes of one tensor",
    ),
    ("target_padding", "padding in the target"),
    ("target_padding_before", "padding before a target box"),
    (
        "target_pipeline",
        "a tensor that only some target ranks hold",
    ),
    (
        "target_repeated_box",
        "a stored target tensor that holds one box twice",
    ),
    ("target_replicas", "replicas in the target"),
    (
        "target_shared_payload",
        "a stored target tensor that holds several logical tensors",
    ),
    ("target_strided", "a target view that is not row-major"),
    ("target_uneven", "target boxes of unequal size"),
    ("target_view", "a view in the target"),
    ("tied", "tied tensors"),
    ("uneven", "source boxes of unequal size"),
    ("view", "a view in the source"),
    ("zero_size", "a tensor with no elements"),
];

const HUGE_BYTES: u64 = 16 << 20;

/// Returns the sorted features of a case. The labels that the case carries are ignored.
pub fn features(case: &Case) -> Vec<String> {
    let source: Vec<&Piece> = case
        .fragments
        .iter()
        .map(|fragment| &fragment.piece)
        .collect();
    let mut found = BTreeSet::new();
    found.extend(
        layout::features(&source, case.world_size)
            .into_iter()
            .map(str::to_owned),
    );
    if let Some(target) = &case.target {
        let pieces: Vec<&Piece> = target.fragments.iter().collect();
        for feature in layout::features(&pieces, target.world_size) {
            found.insert(format!("target_{feature}"));
        }
    }
    found.extend(of_tensors(case).into_iter().map(str::to_owned));
    found.extend(of_records(case).into_iter().map(str::to_owned));
    for oracle in &case.oracles {
        found.insert(format!("dtype_{}", oracle.dtype));
    }
    if let Some(expect) = &case.expect {
        found.extend(["damaged".to_owned(), expect.detail.to_string()]);
    }
    found.into_iter().collect()
}

fn of_tensors(case: &Case) -> Vec<&'static str> {
    let dtypes: BTreeSet<Dtype> = case.oracles.iter().map(|oracle| oracle.dtype).collect();
    let shapes = || case.oracles.iter().map(|oracle| &oracle.shape);
    let mut bytes = 0u64;
    for oracle in &case.oracles {
        let elements = element_count(&oracle.shape).unwrap_or(u64::MAX);
        bytes = bytes.saturating_add(elements.saturating_mul(oracle.dtype.width() as u64));
    }
    layout::names_of_true_flags([
        (
            "float8",
            dtypes
                .iter()
                .any(|dtype| dtype.is_float() && dtype.width() == 1),
        ),
        ("high_rank", shapes().any(|shape| shape.len() > 2)),
        ("huge", bytes > HUGE_BYTES || has_a_huge_payload(case)),
        ("integer", dtypes.iter().any(|dtype| dtype.is_integer())),
        ("mixed_dtypes", dtypes.len() > 1),
        ("scalar", shapes().any(Vec::is_empty)),
        ("zero_size", shapes().any(|shape| shape.contains(&0))),
    ])
}

fn has_a_huge_payload(case: &Case) -> bool {
    let source = case.fragments.iter().map(|fragment| &fragment.piece);
    let target = case.target.iter().flat_map(|target| &target.fragments);
    source
        .chain(target)
        .any(|piece| layout::stored_bytes(piece) > HUGE_BYTES)
}

fn of_records(case: &Case) -> Vec<&'static str> {
    let any = |test: fn(&Fragment) -> bool| case.fragments.iter().any(test);
    let target_ranks = case.target.as_ref().map_or(1, |target| target.world_size);
    layout::names_of_true_flags([
        (
            "buffer",
            any(|fragment| fragment.role == Role::PersistentBuffer),
        ),
        ("constant", has_equal_regions(&case.fragments)),
        ("merge", target_ranks <= 1),
        ("n_to_m", target_ranks > 1 && case.world_size > 1),
        ("odd_names", any(has_an_odd_name)),
        (
            "renamed",
            any(|fragment| fragment.fqn != fragment.piece.logical_tensor_id),
        ),
        ("split", target_ranks > 1 && case.world_size <= 1),
        ("tied", any(|fragment| fragment.tie_group_id.is_some())),
    ])
}

fn has_an_odd_name(Fragment { piece, .. }: &Fragment) -> bool {
    let mut bytes = piece
        .logical_tensor_id
        .bytes()
        .chain(piece.payload_file.bytes());
    bytes.any(|byte| !byte.is_ascii_alphanumeric() && !b"._-".contains(&byte))
}

/// Returns whether two different regions of one tensor, each of more than one element, have the
/// same digest.
fn has_equal_regions(fragments: &[Fragment]) -> bool {
    let mut first_offsets = BTreeMap::new();
    for Fragment {
        piece,
        fragment_digest,
        ..
    } in fragments
    {
        if piece.elements() > 1 && fragment_digest.is_some() {
            let first = first_offsets.entry((&piece.logical_tensor_id, fragment_digest));
            if *first.or_insert(&piece.element_offset) != &piece.element_offset {
                return true;
            }
        }
    }
    false
}
