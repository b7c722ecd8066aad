//! Small steps that several faults are built from.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_format::{Dtype, Fragment, Piece, View};

use crate::model::{Array, Arrays, Output, Part, Work, count, stored_positions};

pub(crate) fn sources(work: &mut Work, change: impl Fn(&mut Piece)) {
    work.source
        .iter_mut()
        .for_each(|fragment| change(&mut fragment.piece));
}

pub(crate) fn targets(work: &mut Work, change: impl Fn(&mut Piece)) {
    work.target.iter_mut().for_each(change);
}

pub(crate) fn views<'a>(
    pieces: impl IntoIterator<Item = &'a mut Piece>,
    change: impl Fn(&mut View, &[u64], Dtype),
) {
    for Piece {
        view,
        local_shape,
        dtype,
        ..
    } in pieces
    {
        view.iter_mut()
            .for_each(|view| change(view, local_shape, *dtype));
    }
}

pub(crate) fn source_pieces(work: &mut Work) -> impl Iterator<Item = &mut Piece> {
    work.source.iter_mut().map(|fragment| &mut fragment.piece)
}

pub(crate) fn any_source(work: &Work, test: impl Fn(&Fragment) -> bool) -> bool {
    work.source.iter().any(test)
}

pub(crate) fn rank(piece: &Piece) -> u64 {
    piece.rank().unwrap_or(0)
}

/// Keeps the first item with each key.
pub(crate) fn dedup_by<T, K: Ord>(items: &mut Vec<T>, key: impl Fn(&T) -> K) {
    let mut seen = BTreeSet::new();
    items.retain(|item| seen.insert(key(item)));
}

/// The one axis that plain, unreplicated parts are cut on: the layout that hurried code has in mind.
pub(crate) fn single_cut(parts: &[Part]) -> Option<usize> {
    let is_cut = |&axis: &usize| {
        parts
            .iter()
            .any(|part| part.element_extent[axis] != part.global_shape[axis])
    };
    let cut: Vec<usize> = (0..parts[0].global_shape.len()).filter(is_cut).collect();
    (cut.len() == 1
        && parts
            .iter()
            .all(|part| part.fragment.replica.group_id.is_none()))
    .then(|| cut[0])
}

/// Concatenates in the order of a key, whatever the offsets say.
pub(crate) fn join_by<K: Ord>(parts: &mut [Part], key: impl Fn(&Part) -> K) {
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

/// Gives the n-th part along the cut an offset from n, its own length, the tensor's, and the number of parts.
pub(crate) fn offset_by(parts: &mut [Part], offset: impl Fn(u64, u64, u64, u64) -> u64) {
    let Some(axis) = single_cut(parts) else {
        return;
    };
    parts.sort_by_key(|part| (part.element_offset[axis], rank(part)));
    let total = parts.len() as u64;
    for (
        number,
        Part {
            fragment: Fragment { piece, .. },
            ..
        },
    ) in (0..).zip(parts)
    {
        piece.element_offset[axis] = offset(
            number,
            piece.element_extent[axis],
            piece.global_shape[axis],
            total,
        );
    }
}

pub(crate) fn resize_axis(parts: &mut [Part], axis: usize, len: u64) {
    parts
        .iter_mut()
        .for_each(|part| part.fragment.piece.global_shape[axis] = len);
}

/// Passes the elements of the dtypes that `applies` to through a function of their bits.
pub(crate) fn map_bits(
    tensors: &mut Arrays,
    applies: impl Fn(Dtype) -> bool,
    change: impl Fn(Dtype, u64) -> u64,
) {
    for Array { dtype, values, .. } in tensors.values_mut().filter(|array| applies(array.dtype)) {
        values
            .iter_mut()
            .for_each(|bits| *bits = change(*dtype, *bits) & u64::MAX >> (64 - 8 * dtype.width()));
    }
}

/// The bits of `dtype` after a trip through a narrower float.
pub(crate) fn round_trip(dtype: Dtype, bits: u64, round: impl Fn(f64) -> f64) -> u64 {
    match (dtype, round(dtype.number(bits))) {
        (_, rounded) if rounded.is_nan() => bits,
        (Dtype::Float32, rounded) => (rounded as f32).to_bits().into(),
        (Dtype::Float64, rounded) => rounded.to_bits(),
        (_, rounded) if dtype.is_integer() => rounded as i128 as u64,
        _ => bits,
    }
}

pub(crate) fn relabel(tensors: &mut Arrays, from: Dtype, to: Dtype) {
    tensors
        .values_mut()
        .filter(|array| array.dtype == from)
        .for_each(|array| array.dtype = to);
}

/// Tensors whose keys are equal become one: the first.
pub(crate) fn alias_by<K: Ord>(
    work: &Work,
    tensors: &mut Arrays,
    key: impl Fn(&Fragment) -> Option<K>,
) {
    let mut firsts = BTreeMap::new();
    for (fragment, key) in work
        .source
        .iter()
        .filter_map(|fragment| Some((fragment, key(fragment)?)))
    {
        let name = &fragment.piece.logical_tensor_id;
        let first = firsts.entry(key).or_insert_with(|| tensors[name].clone());
        tensors.insert(name.clone(), first.clone());
    }
}

pub(crate) fn drop_tensors(work: &Work, tensors: &mut Arrays, test: impl Fn(&Fragment) -> bool) {
    for fragment in work.source.iter().filter(|fragment| test(fragment)) {
        tensors.remove(&fragment.piece.logical_tensor_id);
    }
}

pub(crate) fn rename_keys(output: &mut Output, rename: impl Fn(&str) -> String) {
    for arrays in output.values_mut() {
        *arrays = std::mem::take(arrays)
            .into_iter()
            .map(|(key, array)| (rename(&key), array))
            .collect();
    }
}

/// Sets each padding element of the output, given the array so far and the element's position.
pub(crate) fn fill_padding(work: &Work, output: &mut Output, fill: impl Fn(&Array, usize) -> u64) {
    for (file, key, array) in output.iter_mut().flat_map(|(file, arrays)| {
        arrays
            .iter_mut()
            .map(move |(key, array)| (file, key, array))
    }) {
        let mut is_padding = vec![true; count(&array.shape)];
        let sharing = work
            .target
            .iter()
            .filter(|piece| (&piece.payload_file, &piece.payload_key) == (file, key));
        sharing
            .flat_map(stored_positions)
            .for_each(|position| is_padding[position] = false);
        for position in (0..is_padding.len()).filter(|&position| is_padding[position]) {
            array.values[position] = fill(array, position);
        }
    }
}

/// The pieces of each payload that holds several, in stored order.
pub(crate) fn shared_payloads<'a>(
    pieces: impl IntoIterator<Item = &'a mut Piece>,
) -> Vec<Vec<&'a mut Piece>> {
    let mut payloads: BTreeMap<_, Vec<&mut Piece>> = BTreeMap::new();
    for piece in pieces
        .into_iter()
        .filter(|piece| piece.view.is_some() && !piece.is_empty())
    {
        payloads
            .entry((piece.payload_file.clone(), piece.payload_key.clone()))
            .or_default()
            .push(piece);
    }
    payloads
        .values_mut()
        .for_each(|sharing| sharing.sort_by_key(|piece| piece.stored_at().0));
    payloads
        .into_values()
        .filter(|sharing| sharing.len() > 1)
        .collect()
}

/// Gives the places of a payload's pieces to those pieces in another order.
pub(crate) fn repack_by<K: Ord>(mut sharing: Vec<&mut Piece>, key: impl Fn(&Piece) -> K) {
    let mut at = sharing[0].stored_at().0;
    let is_dense = sharing.iter().map(|piece| piece.elements()).sum::<u64>()
        == count(sharing[0].payload_shape()) as u64;
    sharing.sort_by_key(|piece| key(piece));
    for piece in sharing.into_iter().filter(|_| is_dense) {
        let elements = piece.elements();
        piece.view.iter_mut().for_each(|view| view.offset = at);
        at += elements;
    }
}

/// Whether two lists of bits are equal by some looser rule.
pub(crate) fn equal_by(a: &[u64], b: &[u64], equal: impl Fn(u64, u64) -> bool) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(&a, &b)| equal(a, b))
}

pub(crate) fn is_close(dtype: Dtype, a: u64, b: u64) -> bool {
    a == b || (dtype.number(a) - dtype.number(b)).abs() <= 1e-5 * dtype.number(b).abs()
}
