//! Provides the small steps that several faults are built from.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_case::{Fragment, by_payload};
use reshardcheck_core::{Dtype, Piece, View, row_major_strides};

use crate::loaded_job::{
    Array, Arrays, FragmentValues, LoadedJob, Output, count, stored_positions,
};

pub(crate) fn source_pieces(job: &mut LoadedJob) -> impl Iterator<Item = &mut Piece> {
    job.source.iter_mut().map(|fragment| &mut fragment.piece)
}

pub(crate) fn sources(job: &mut LoadedJob, change: impl Fn(&mut Piece)) {
    for piece in source_pieces(job) {
        change(piece);
    }
}

pub(crate) fn targets(job: &mut LoadedJob, change: impl Fn(&mut Piece)) {
    for piece in &mut job.target {
        change(piece);
    }
}

pub(crate) fn with_view(piece: &mut Piece, change: impl Fn(&mut View)) {
    if let Some(view) = &mut piece.view {
        change(view);
    }
}

pub(crate) fn source_views(job: &mut LoadedJob, change: impl Fn(&mut View)) {
    sources(job, |piece| with_view(piece, &change));
}

pub(crate) fn assume_row_major(piece: &mut Piece) {
    if let Some(view) = &mut piece.view {
        view.strides = row_major_strides(&piece.local_shape);
    }
}

pub(crate) fn any_source(job: &LoadedJob, test: impl Fn(&Fragment) -> bool) -> bool {
    job.source.iter().any(test)
}

pub(crate) fn any_pair(job: &LoadedJob, test: impl Fn(&Fragment, &Fragment) -> bool) -> bool {
    any_source(job, |a| any_source(job, |b| test(a, b)))
}

pub(crate) fn arrays_in(files: &mut Output) -> impl Iterator<Item = &mut Array> {
    files.values_mut().flat_map(BTreeMap::values_mut)
}

pub(crate) fn rank(piece: &Piece) -> u64 {
    piece.rank().unwrap_or(0)
}

/// Returns the position at which a piece's view starts in its payload.
pub(crate) fn view_offset(piece: &Piece) -> u64 {
    piece.view.as_ref().map_or(0, |view| view.offset)
}

pub(crate) fn is_flat(piece: &Piece) -> bool {
    piece.view.is_some() && piece.payload_shape().len() == 1
}

/// Keeps the first item with each key.
pub(crate) fn dedup_by<T, K: Ord>(items: &mut Vec<T>, key: impl Fn(&T) -> K) {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(key(item)));
}

/// Keeps the last item with each key, as a table that is filled in order does.
pub(crate) fn last_by<T, K: Ord>(items: &mut Vec<T>, key: impl Fn(&T) -> K) {
    items.reverse();
    dedup_by(items, key);
}

/// Returns the only axis that unreplicated parts are cut on, which is the layout that hurried code
/// assumes.
pub(crate) fn single_cut(parts: &[FragmentValues]) -> Option<usize> {
    let is_cut = |&axis: &usize| {
        parts
            .iter()
            .any(|part| part.element_extent[axis] != part.global_shape[axis])
    };
    let cut: Vec<usize> = (0..parts[0].global_shape.len()).filter(is_cut).collect();
    let has_replicas = parts
        .iter()
        .any(|part| part.fragment.replica.group_id.is_some());
    (cut.len() == 1 && !has_replicas).then(|| cut[0])
}

/// Concatenates `parts` in the order of `key`, whatever their offsets say.
pub(crate) fn join_by<K: Ord>(parts: &mut [FragmentValues], key: impl Fn(&FragmentValues) -> K) {
    let Some(axis) = single_cut(parts) else {
        return;
    };
    parts.sort_by_key(|part| (key(part), part.element_offset[axis]));
    let mut end = 0;
    for part in parts {
        part.fragment.piece.element_offset[axis] = end;
        end += part.element_extent[axis];
    }
}

/// The numbers that a formula for a shard's offset can use.
pub(crate) struct ShardPosition {
    pub(crate) number: u64,
    pub(crate) shards: u64,
    pub(crate) own_len: u64,
    pub(crate) whole_len: u64,
}

pub(crate) fn offset_by(parts: &mut [FragmentValues], offset: impl Fn(ShardPosition) -> u64) {
    let Some(axis) = single_cut(parts) else {
        return;
    };
    parts.sort_by_key(|part| (part.element_offset[axis], rank(part)));
    let shards = parts.len() as u64;
    for (number, part) in (0..).zip(parts) {
        part.fragment.piece.element_offset[axis] = offset(ShardPosition {
            number,
            shards,
            own_len: part.element_extent[axis],
            whole_len: part.global_shape[axis],
        });
    }
}

pub(crate) fn resize_axis(parts: &mut [FragmentValues], axis: usize, len: u64) {
    for part in parts {
        part.fragment.piece.global_shape[axis] = len;
    }
}

/// Passes every element through a function of its dtype and bits.
pub(crate) fn map_bits(tensors: &mut Arrays, change: impl Fn(Dtype, u64) -> u64) {
    for Array { dtype, values, .. } in tensors.values_mut() {
        for bits in values {
            *bits = change(*dtype, *bits) & u64::MAX >> (64 - 8 * dtype.width());
        }
    }
}

/// Returns `bits` after the value has been rounded to a narrower float and back.
pub(crate) fn round_trip(dtype: Dtype, bits: u64, round: impl Fn(f64) -> f64) -> u64 {
    match (dtype, round(dtype.number(bits))) {
        (_, rounded) if rounded.is_nan() => bits,
        (Dtype::Float32, rounded) => (rounded as f32).to_bits().into(),
        (Dtype::Float64, rounded) => rounded.to_bits(),
        (_, rounded) if dtype.is_integer() => rounded as i128 as u64,
        _ => bits,
    }
}

/// Gives all tensors that have the same `key` the values of the first of them.
pub(crate) fn alias_by<K: Ord>(
    job: &LoadedJob,
    tensors: &mut Arrays,
    key: impl Fn(&Fragment) -> Option<K>,
) {
    let mut firsts = BTreeMap::new();
    for fragment in &job.source {
        if let Some(key) = key(fragment) {
            let name = &fragment.piece.logical_tensor_id;
            let first = firsts.entry(key).or_insert_with(|| tensors[name].clone());
            tensors.insert(name.clone(), first.clone());
        }
    }
}

pub(crate) fn drop_tensors(
    job: &LoadedJob,
    tensors: &mut Arrays,
    test: impl Fn(&Fragment) -> bool,
) {
    for fragment in job.source.iter().filter(|fragment| test(fragment)) {
        tensors.remove(&fragment.piece.logical_tensor_id);
    }
}

/// Sets each padding element of the output to what `fill` returns for the array so far and the
/// element's position.
pub(crate) fn fill_padding(
    job: &LoadedJob,
    output: &mut Output,
    fill: impl Fn(&Array, usize) -> u64,
) {
    for (file, payloads) in by_payload(&job.target) {
        for (key, sharing) in payloads {
            let array = output.get_mut(file).unwrap().get_mut(key).unwrap();
            let mut is_padding = vec![true; count(&array.shape)];
            for position in sharing.into_iter().flat_map(stored_positions) {
                is_padding[position] = false;
            }
            for position in (0..is_padding.len()).filter(|&position| is_padding[position]) {
                array.values[position] = fill(array, position);
            }
        }
    }
}

/// Returns the pieces of each payload that holds several, in stored order.
pub(crate) fn shared_payloads<'a>(
    pieces: impl IntoIterator<Item = &'a mut Piece>,
) -> Vec<Vec<&'a mut Piece>> {
    let mut payloads: BTreeMap<_, Vec<&mut Piece>> = BTreeMap::new();
    for piece in pieces {
        if piece.view.is_some() && !piece.is_empty() {
            let payload = [piece.payload_file.clone(), piece.payload_key.clone()];
            payloads.entry(payload).or_default().push(piece);
        }
    }
    payloads.retain(|_, sharing| sharing.len() > 1);
    for sharing in payloads.values_mut() {
        sharing.sort_by_key(|piece| view_offset(piece));
    }
    payloads.into_values().collect()
}

pub(crate) fn is_one_tensor(pieces: &[&mut Piece]) -> bool {
    pieces
        .iter()
        .all(|piece| piece.logical_tensor_id == pieces[0].logical_tensor_id)
}

pub(crate) fn is_stack(pieces: &[&mut Piece]) -> bool {
    pieces[0].payload_shape().len() > pieces[0].local_shape.len()
}

/// Stores the pieces one after the other, with nothing between them.
pub(crate) fn pack(pieces: Vec<&mut Piece>) {
    let mut end = 0;
    for piece in pieces {
        with_view(piece, |view| view.offset = end);
        end += piece.elements();
    }
}

/// Stores the pieces of a full payload in the order of `key`.
pub(crate) fn repack_by<K: Ord>(mut sharing: Vec<&mut Piece>, key: impl Fn(&Piece) -> K) {
    let held: u64 = sharing.iter().map(|piece| piece.elements()).sum();
    if held == count(sharing[0].payload_shape()) as u64 {
        sharing.sort_by_key(|piece| key(piece));
        pack(sharing);
    }
}

/// Returns whether each replica equals the first by the looser rule `agree`.
pub(crate) fn replicas_by(
    members: &[&FragmentValues],
    agree: impl Fn(Dtype, &[u64], &[u64]) -> bool,
) -> bool {
    members[1..]
        .iter()
        .all(|member| agree(member.dtype, &member.values, &members[0].values))
}

pub(crate) fn ties_by(members: &[&Array], agree: impl Fn(Dtype, &[u64], &[u64]) -> bool) -> bool {
    members[1..]
        .iter()
        .all(|member| agree(member.dtype, &member.values, &members[0].values))
}

pub(crate) fn equal_as_numbers(dtype: Dtype, a: &[u64], b: &[u64]) -> bool {
    a.iter()
        .zip(b)
        .all(|(&a, &b)| dtype.number(a) == dtype.number(b))
}
