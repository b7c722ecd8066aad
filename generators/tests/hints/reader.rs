//! Reads the three kinds of hint into the elements that each rank stores.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_case::Oracle;
use reshardcheck_core::{row_major_strides, unravel};
use serde_json::Value;

use crate::placements::{Indices, chunk, list, number, numbers, padded_share, place};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StoredElement {
    pub(crate) rank: u64,
    pub(crate) key: String,
    pub(crate) in_payload: u64,
    pub(crate) tensor: String,
    pub(crate) in_tensor: u64,
}

/// A stored element, as its tensor and its flat position there, or `None` for padding.
type Slot = Option<(String, u64)>;
type Shapes<'a> = BTreeMap<&'a str, &'a [u64]>;
/// A rank's payloads with their keys. A key appears twice if two tensors share their storage.
type Payloads = Vec<(String, Vec<Slot>)>;

struct LocalArray {
    shape: Vec<u64>,
    slots: Vec<Slot>,
}

/// Returns the array that a list of indices for each axis selects, after the `pad` and `permute` of
/// `rule`.
fn local(name: &str, shape: &[u64], mut axes: Vec<Indices>, rule: &Value) -> LocalArray {
    let amounts = numbers(&rule["pad"]["before"])
        .into_iter()
        .zip(numbers(&rule["pad"]["after"]));
    for (axis, (before, after)) in axes.iter_mut().zip(amounts) {
        axis.splice(..0, vec![None; before as usize]);
        axis.extend(vec![None; after as usize]);
    }
    let permute = numbers(&rule["permute"]);
    let order: Vec<usize> = (0..shape.len())
        .map(|axis| permute.get(axis).map_or(axis, |&other| other as usize))
        .collect();
    let stored: Vec<u64> = order.iter().map(|&axis| axes[axis].len() as u64).collect();
    let strides = row_major_strides(shape);
    let mut slots = Vec::new();
    for flat in 0..stored.iter().product() {
        let index = unravel(flat, &stored).into_iter().zip(&order);
        let position: Option<u64> = index
            .map(|(at, &axis)| Some(axes[axis][at as usize]? * strides[axis]))
            .sum();
        slots.push(position.map(|position| (name.to_owned(), position)));
    }
    LocalArray {
        shape: stored,
        slots,
    }
}

/// Returns a rank's array of the tensor `name`, or `None` if the rank does not have it.
fn on_mesh(hint: &Value, name: &str, shape: &[u64], rank: u64) -> Option<LocalArray> {
    let sizes: Vec<u64> = list(&hint["axes"])
        .iter()
        .map(|axis| number(&axis["size"]))
        .collect();
    let rule = &hint["tensors"][name];
    let placements = list(&rule["placements"]);
    assert_eq!(placements.len(), sizes.len());
    let mut axes: Vec<Indices> = shape
        .iter()
        .map(|&len| (0..len).map(Some).collect())
        .collect();
    for ((placement, &count), index) in placements.iter().zip(&sizes).zip(unravel(rank, &sizes)) {
        if placement["type"] == "only" && placement["index"] != index {
            return None;
        }
        if let Some(dim) = placement["dim"].as_u64() {
            axes[dim as usize] = place(placement, &axes[dim as usize], count, index);
        }
    }
    Some(local(name, shape, axes, rule))
}

fn joined(members: &[LocalArray], dim: usize) -> Vec<Slot> {
    let outer = members
        .first()
        .map_or(0, |first| first.shape[..dim].iter().product());
    let mut slots = Vec::new();
    for index in 0..outer {
        slots.extend(
            members
                .iter()
                .flat_map(|member| chunk(&member.slots, outer, index)),
        );
    }
    slots
}

fn mesh_rank(hint: &Value, shapes: &Shapes, rank: u64) -> Payloads {
    let mut held = BTreeMap::new();
    for (&name, shape) in shapes {
        held.extend(on_mesh(hint, name, shape, rank).map(|array| (name, array)));
    }
    let mut payloads = Payloads::new();
    for join in list(&hint["joins"]) {
        let names = list(&join["tensors"]).iter();
        let members: Vec<LocalArray> = names
            .filter_map(|name| held.remove(name.as_str()?))
            .collect();
        let slots = joined(&members, join["dim"].as_u64().unwrap_or(0) as usize);
        payloads.push((join["key"].as_str().unwrap().to_owned(), slots));
    }
    for (name, LocalArray { shape, slots }) in held {
        let rule = &hint["tensors"][name];
        if let Some(key) = rule["unstack"].as_str() {
            for index in 0..shape[0] {
                payloads.push((
                    key.replace("{}", &index.to_string()),
                    chunk(&slots, shape[0], index),
                ));
            }
        } else {
            let key = rule["alias_of"].as_str().or(rule["key"].as_str());
            payloads.push((key.unwrap_or(name).to_owned(), slots));
        }
    }
    payloads
}

fn flattened(name: &str, shapes: &Shapes) -> Vec<Slot> {
    (0..shapes[name].iter().product())
        .map(|at| Some((name.to_owned(), at)))
        .collect()
}

fn flat_rank(hint: &Value, shapes: &Shapes, rank: u64) -> Payloads {
    let share =
        |slots: &[Slot], multiple| padded_share(slots, multiple, number(&hint["world_size"]), rank);
    let mut payloads = Payloads::new();
    let mut outside = shapes.clone();
    for (group, listed) in list(&hint["groups"]).iter().enumerate() {
        let mut members = Vec::new();
        for member in list(listed) {
            let name = member["tensor"].as_str().unwrap();
            outside.remove(name);
            members.push(
                [
                    flattened(name, shapes),
                    vec![None; number(&member["padding"]) as usize],
                ]
                .concat(),
            );
        }
        let slots = match hint["scheme"].as_str().unwrap() {
            "zero3" => members.iter().flat_map(|slots| share(slots, 1)).collect(),
            "fsdp1" => share(&members.concat(), 1),
            _ => share(&members.concat(), 2),
        };
        for (alias, original) in hint["aliases"].as_object().into_iter().flatten() {
            outside.remove(alias.as_str());
            let renamed = |slot: &Slot| match slot {
                Some((name, at)) if original == name => Some((alias.clone(), *at)),
                _ => None,
            };
            payloads.push((format!("flat.{group}"), slots.iter().map(renamed).collect()));
        }
        payloads.push((format!("flat.{group}"), slots));
    }
    payloads.extend(
        outside
            .into_keys()
            .map(|name| (name.to_owned(), flattened(name, shapes))),
    );
    payloads
}

fn boxes_rank(hint: &Value, shapes: &Shapes, rank: u64) -> Payloads {
    let mut payloads = Payloads::new();
    for (&name, shape) in shapes {
        let mut own: Vec<&Value> = list(&hint["boxes"]).iter().collect();
        own.retain(|placed| placed["rank"] == rank && placed["tensor"] == name);
        for (position, placed) in own.iter().enumerate() {
            let key = if own.len() > 1 {
                format!("{name}#{position}")
            } else {
                name.to_owned()
            };
            let spans = numbers(&placed["offset"])
                .into_iter()
                .zip(numbers(&placed["extent"]));
            let axes = spans.map(|(start, len)| (start..start + len).map(Some).collect());
            payloads.push((key, local(name, shape, axes.collect(), placed).slots));
        }
    }
    payloads
}

pub(crate) fn by_hint(
    hint: &Value,
    oracles: &[Oracle],
    world_size: u64,
) -> BTreeSet<StoredElement> {
    let shapes: Shapes = oracles
        .iter()
        .map(|oracle| (&*oracle.logical_tensor_id, &*oracle.shape))
        .collect();
    let of_rank = match hint["kind"].as_str().unwrap() {
        "mesh" => mesh_rank,
        "flat" => flat_rank,
        _ => boxes_rank,
    };
    let mut elements = BTreeSet::new();
    for rank in 0..world_size {
        for (key, slots) in of_rank(hint, &shapes, rank) {
            for (in_payload, slot) in (0..).zip(slots) {
                if let Some((tensor, in_tensor)) = slot {
                    let key = key.clone();
                    elements.insert(StoredElement {
                        rank,
                        key,
                        in_payload,
                        tensor,
                        in_tensor,
                    });
                }
            }
        }
    }
    elements
}
