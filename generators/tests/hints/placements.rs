//! Implements the table of placements in docs/layouts.md on lists of indices.

use serde_json::Value;

/// A list of indices along an axis of a tensor, in which `None` is padding.
pub(crate) type Indices = Vec<Option<u64>>;

pub(crate) fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn numbers(value: &Value) -> Vec<u64> {
    list(value).iter().map(number).collect()
}

pub(crate) fn chunk<T: Clone>(items: &[T], count: u64, index: u64) -> Vec<T> {
    items
        .chunks(items.len().div_ceil(count as usize).max(1))
        .nth(index as usize)
        .unwrap_or_default()
        .to_vec()
}

fn padded_chunk<T: Clone>(
    items: &[Option<T>],
    total: u64,
    count: u64,
    index: u64,
) -> Vec<Option<T>> {
    let mut items = items.to_vec();
    items.resize(total as usize, None);
    chunk(&items, count, index)
}

/// Returns the indices of `axis` that rank `rank` of `count` keeps.
pub(crate) fn place(placement: &Value, axis: &[Option<u64>], count: u64, rank: u64) -> Indices {
    let field = |name: &str| number(&placement[name]);
    match placement["type"].as_str().unwrap() {
        "shard" => shard(&placement["cut"], axis, count, rank),
        "vocab" => padded_share(axis, field("multiple"), count, rank),
        "fused" => fused(placement, axis, count, rank),
        "padded_fused" => {
            let parts = in_parts(axis, &numbers(&placement["sizes"])).into_iter();
            parts
                .flat_map(|part| padded_share(part, field("multiple"), count, rank))
                .collect()
        }
        "strided_shard" => {
            let sections = (0..field("split_factor"))
                .map(|section| chunk(axis, field("split_factor"), section));
            sections
                .flat_map(|section| chunk(&section, count, rank))
                .collect()
        }
        "block_scale" => {
            let rows = chunk(&Vec::from_iter(0..field("rows")), count, rank);
            let mut scales: Indices = rows
                .iter()
                .map(|row| axis[(row / field("block")) as usize])
                .collect();
            scales.dedup();
            scales
        }
        other => panic!("the docs have no placement {other}"),
    }
}

pub(crate) fn padded_share<T: Clone>(
    items: &[Option<T>],
    multiple: u64,
    count: u64,
    rank: u64,
) -> Vec<Option<T>> {
    let total = (items.len() as u64).next_multiple_of(multiple * count);
    padded_chunk(items, total, count, rank)
}

fn in_parts<'a>(mut axis: &'a [Option<u64>], sizes: &[u64]) -> Vec<&'a [Option<u64>]> {
    sizes
        .iter()
        .map(|&size| axis.split_off(..size as usize).unwrap())
        .collect()
}

fn shard(cut: &Value, axis: &[Option<u64>], count: u64, rank: u64) -> Indices {
    let len = axis.len() as u64;
    let sizes = match cut.as_str() {
        Some("chunk") => return chunk(axis, count, rank),
        Some("padded_chunk") => return padded_share(axis, 1, count, rank),
        Some("tensor_split") => (0..count)
            .map(|piece| len / count + u64::from(piece < len % count))
            .collect(),
        _ => numbers(&cut["sizes"]),
    };
    in_parts(axis, &sizes)[rank as usize].to_vec()
}

fn fused(placement: &Value, axis: &[Option<u64>], count: u64, rank: u64) -> Indices {
    let parts = list(&placement["parts"]);
    let sizes: Vec<u64> = parts.iter().map(|part| number(&part["size"])).collect();
    let mut heads_held: Vec<Vec<Indices>> = Vec::new();
    for (part, rows) in parts.iter().zip(in_parts(axis, &sizes)) {
        let heads = number(&part["heads"]);
        let all: Vec<Indices> = (0..heads).map(|head| chunk(rows, heads, head)).collect();
        heads_held.push(if count > heads {
            vec![all[(rank / (count / heads)) as usize].clone()]
        } else {
            chunk(&all, count, rank)
        });
    }
    let fewest = heads_held.iter().map(Vec::len).min().unwrap() as u64;
    let groups = if placement["interleave"] == true {
        fewest
    } else {
        1
    };
    let mut held = Vec::new();
    for group in 0..groups {
        for heads in &heads_held {
            held.extend(chunk(heads, groups, group).concat());
        }
    }
    held
}
