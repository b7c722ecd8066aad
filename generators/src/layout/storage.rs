//! Decides which payloads hold a rank's shares of tensors.

use std::collections::BTreeMap;

use reshardcheck_case::layout_hint::{Join, TensorRule};
use reshardcheck_core::{View, row_major_strides};

use super::axis_share::{AxisShare, shape_of};

/// A rank's share of a tensor, and its place in a payload.
pub(super) struct StoredShare {
    pub(super) share: Vec<AxisShare>,
    pub(super) key: String,
    pub(super) view: View,
}

/// Stores those tensors of `join` of which a rank has shares.
pub(super) fn store_joined<'a>(
    join: &'a Join,
    shares: &BTreeMap<&str, &[AxisShare]>,
) -> BTreeMap<&'a str, StoredShare> {
    let names = join.tensors.iter().map(String::as_str);
    let members: Vec<&str> = names.filter(|name| shares.contains_key(name)).collect();
    let shapes: Vec<Vec<u64>> = members.iter().map(|name| shape_of(shares[name])).collect();
    let Some(mut payload_shape) = shapes.first().cloned() else {
        return BTreeMap::new();
    };
    match join.dim {
        Some(dim) => payload_shape[dim] = shapes.iter().map(|shape| shape[dim]).sum(),
        None => payload_shape.insert(0, members.len() as u64),
    }
    let strides = row_major_strides(&payload_shape);
    let mut offset = 0;
    let mut stored = BTreeMap::new();
    for (name, shape) in members.into_iter().zip(shapes) {
        let view = View {
            offset,
            payload_shape: payload_shape.clone(),
            strides: strides[strides.len() - shape.len()..].to_vec(),
        };
        let share = shares[name].to_vec();
        let key = join.key.clone();
        stored.insert(name, StoredShare { share, key, view });
        offset += join.dim.map_or(strides[0], |dim| shape[dim] * strides[dim]);
    }
    stored
}

/// Stores a share that is not part of a join.
pub(super) fn store_alone(rule: &TensorRule, name: &str, share: &[AxisShare]) -> Vec<StoredShare> {
    let shape = shape_of(share);
    if let Some(key) = &rule.unstack {
        return (0..shape[0])
            .map(|index| slice(share, key, index))
            .collect();
    }
    let order = rule
        .permute
        .clone()
        .unwrap_or_else(|| (0..shape.len()).collect());
    let payload_shape: Vec<u64> = order.iter().map(|&axis| shape[axis]).collect();
    let mut strides = vec![0; shape.len()];
    for (&axis, stride) in order.iter().zip(row_major_strides(&payload_shape)) {
        strides[axis] = stride;
    }
    vec![StoredShare {
        share: share.to_vec(),
        key: rule.key.clone().unwrap_or_else(|| name.to_owned()),
        view: View {
            offset: 0,
            payload_shape,
            strides,
        },
    }]
}

/// Stores one index of the first axis as a payload without that axis.
fn slice(share: &[AxisShare], key: &str, index: u64) -> StoredShare {
    let shape = shape_of(share);
    let mut share = share.to_vec();
    share[0] = share[0].take(std::slice::from_ref(&(index..index + 1)));
    StoredShare {
        share,
        key: key.replace("{}", &index.to_string()),
        view: View {
            offset: 0,
            payload_shape: shape[1..].to_vec(),
            strides: row_major_strides(&shape),
        },
    }
}
