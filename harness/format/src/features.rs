//! What makes a case hard, worked out from its geometry.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Case, Dtype, Piece, Role, element_count, row_major_strides};

/// Every feature other than `dtype_NAME` and the details of refusals, with words that follow "all 5 have".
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
    (
        "inner_axis",
        "a source tensor cut on an axis other than the first",
    ),
    ("integer", "an integer dtype"),
    ("irregular", "source boxes that form no grid"),
    ("large_payload", "a stored source tensor over 64 KiB"),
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

/// The sorted features of a case, whatever labels it carries.
pub fn features(case: &Case) -> Vec<String> {
    let source: Vec<&Piece> = case
        .fragments
        .iter()
        .map(|fragment| &fragment.piece)
        .collect();
    let mut found: BTreeSet<String> = of_layout(&source, case.world_size)
        .map(str::to_owned)
        .collect();
    let mut target_ranks = 1;
    if let Some(target) = &case.target {
        target_ranks = target.world_size;
        let pieces: Vec<&Piece> = target.fragments.iter().collect();
        found.extend(
            of_layout(&pieces, target.world_size).map(|feature| format!("target_{feature}")),
        );
    }
    let dtypes: BTreeSet<Dtype> = case.oracles.iter().map(|oracle| oracle.dtype).collect();
    let shapes = || case.oracles.iter().map(|oracle| &oracle.shape);
    let fragments = || case.fragments.iter();
    let is_odd = |name: &str| {
        !name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let mut boxes_by_digest = BTreeMap::new();
    let constant = fragments()
        .filter(|f| f.piece.elements() > 1 && f.fragment_digest.is_some())
        .any(|f| {
            let key = (&f.piece.logical_tensor_id, f.fragment_digest);
            *boxes_by_digest
                .entry(key)
                .or_insert(&f.piece.element_offset)
                != &f.piece.element_offset
        });
    let flags = [
        (
            "buffer",
            fragments().any(|fragment| fragment.role == Role::PersistentBuffer),
        ),
        ("constant", constant),
        ("damaged", case.expect.is_some()),
        (
            "float8",
            dtypes
                .iter()
                .any(|dtype| dtype.is_float() && dtype.width() == 1),
        ),
        ("high_rank", shapes().any(|shape| shape.len() > 2)),
        ("integer", dtypes.iter().any(|dtype| dtype.is_integer())),
        ("merge", target_ranks <= 1),
        ("mixed_dtypes", dtypes.len() > 1),
        ("n_to_m", target_ranks > 1 && case.world_size > 1),
        (
            "odd_names",
            source
                .iter()
                .any(|piece| is_odd(&piece.logical_tensor_id) || is_odd(&piece.payload_file)),
        ),
        (
            "renamed",
            fragments().any(|fragment| fragment.fqn != fragment.piece.logical_tensor_id),
        ),
        ("scalar", shapes().any(Vec::is_empty)),
        ("split", target_ranks > 1 && case.world_size <= 1),
        (
            "tied",
            fragments().any(|fragment| fragment.tie_group_id.is_some()),
        ),
        ("zero_size", shapes().any(|shape| shape.contains(&0))),
    ];
    found.extend(
        flags
            .into_iter()
            .filter(|flag| flag.1)
            .map(|flag| flag.0.to_owned()),
    );
    found.extend(dtypes.iter().map(|dtype| format!("dtype_{dtype}")));
    found.extend(case.expect.iter().map(|expect| expect.detail.to_string()));
    found.into_iter().collect()
}

/// The features that a source and a target can both have.
fn of_layout(pieces: &[&Piece], world_size: u64) -> impl Iterator<Item = &'static str> + use<> {
    let mut tensors: BTreeMap<&str, Vec<&Piece>> = BTreeMap::new();
    let mut payloads: BTreeMap<(&str, &str), Vec<&Piece>> = BTreeMap::new();
    for &piece in pieces {
        tensors
            .entry(&piece.logical_tensor_id)
            .or_default()
            .push(piece);
        payloads
            .entry((&piece.payload_file, &piece.payload_key))
            .or_default()
            .push(piece);
    }
    let stored = |piece: &Piece| element_count(piece.payload_shape()).unwrap_or(u64::MAX);
    let has_unnamed_elements = |sharing: &Vec<&Piece>| {
        let named: BTreeSet<_> = sharing
            .iter()
            .map(|piece| (piece.stored_at(), piece.elements()))
            .collect();
        named
            .iter()
            .fold(0u64, |sum, named| sum.saturating_add(named.1))
            < stored(sharing[0])
    };
    let any = |test: &dyn Fn(&Piece) -> bool| pieces.iter().any(|piece| test(piece));
    let is_strided = |piece: &Piece| {
        let pairs = piece
            .stored_at()
            .1
            .into_iter()
            .zip(row_major_strides(&piece.local_shape));
        !piece.is_empty()
            && pairs
                .zip(&piece.local_shape)
                .any(|((got, plain), &size)| size > 1 && got != plain)
    };
    let is_shared = |sharing: &Vec<&Piece>| {
        sharing
            .iter()
            .any(|p| p.logical_tensor_id != sharing[0].logical_tensor_id)
    };
    let mut flags = vec![
        (
            "empty_box",
            any(&|piece| piece.is_empty() && !piece.global_shape.contains(&0)),
        ),
        (
            "flat",
            any(&|piece| piece.payload_shape().len() == 1 && piece.local_shape.len() != 1),
        ),
        (
            "large_payload",
            any(&|piece| stored(piece).saturating_mul(piece.dtype.width() as u64) > 1 << 16),
        ),
        ("many_ranks", world_size > 10),
        ("padding", payloads.values().any(has_unnamed_elements)),
        (
            "padding_before",
            any(&|piece| piece.padding.before.iter().any(|&amount| amount > 0)),
        ),
        ("shared_payload", payloads.values().any(is_shared)),
        ("strided", any(&is_strided)),
        ("view", any(&|piece| piece.view.is_some())),
    ];
    for pieces in tensors.values() {
        flags.extend(of_tensor(pieces, world_size));
    }
    flags.into_iter().filter(|flag| flag.1).map(|flag| flag.0)
}

fn of_tensor(pieces: &[&Piece], world_size: u64) -> [(&'static str, bool); 7] {
    let shape = &pieces[0].global_shape;
    let filled: Vec<_> = pieces
        .iter()
        .filter(|piece| !piece.is_empty() && &piece.global_shape == shape)
        .collect();
    let boxes: BTreeSet<_> = filled
        .iter()
        .map(|piece| (&piece.element_offset, &piece.element_extent))
        .collect();
    let spans = |axis: usize| {
        boxes
            .iter()
            .map(|(offset, extent)| (offset[axis], extent[axis]))
            .collect()
    };
    let cuts: Vec<BTreeSet<(u64, u64)>> = (0..shape.len()).map(spans).collect();
    let cells = cuts
        .iter()
        .fold(1usize, |cells, spans| cells.saturating_mul(spans.len()));
    let holders: BTreeSet<_> = pieces
        .iter()
        .map(|piece| (piece.rank(), &piece.payload_file))
        .collect();
    let filled_holders: BTreeSet<_> = filled
        .iter()
        .map(|piece| (piece.rank(), &piece.payload_file))
        .collect();
    [
        (
            "grid",
            cuts.iter().filter(|spans| spans.len() > 1).count() > 1,
        ),
        (
            "inner_axis",
            cuts.iter().skip(1).any(|spans| spans.len() > 1),
        ),
        ("irregular", !boxes.is_empty() && cells != boxes.len()),
        ("multi_box", filled_holders.len() < filled.len()),
        ("pipeline", (holders.len() as u64) < world_size),
        ("replicas", boxes.len() < filled.len()),
        (
            "uneven",
            boxes
                .iter()
                .map(|(_, extent)| extent)
                .collect::<BTreeSet<_>>()
                .len()
                > 1,
        ),
    ]
}
