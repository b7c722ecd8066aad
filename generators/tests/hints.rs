//! Holds every layout hint to its fragments.
//!
//! Each hint is read from its JSON by the rules in docs/layouts.md, one element at a time, with none of
//! the generator's code. Both must put the same elements at the same places of the same payloads.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_format::{Case, Oracle, Piece, Suite, job_hint, row_major_strides, unravel};
use reshardcheck_generators::{Draws, Recipe, catalog};
use serde_json::Value;

/// A stored element: its tensor and flat position there, or padding.
type Slot = Option<(String, u64)>;
type Shapes<'a> = BTreeMap<&'a str, &'a [u64]>;
/// Rank, key, position in the payload, tensor, position in the tensor.
type Placed = BTreeSet<(u64, String, u64, String, u64)>;

#[derive(Clone)]
struct Local {
    shape: Vec<u64>,
    slots: Vec<Slot>,
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn numbers(value: &Value) -> Vec<u64> {
    list(value).iter().map(number).collect()
}

fn chunk<T: Clone>(items: &[T], count: u64, index: u64) -> Vec<T> {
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

fn place(placement: &Value, axis: &[Option<u64>], count: u64, rank: u64) -> Vec<Option<u64>> {
    let (len, field) = (axis.len() as u64, |name: &str| number(&placement[name]));
    let by_sizes = |sizes: Vec<u64>| {
        axis[sizes[..rank as usize].iter().sum::<u64>() as usize..][..sizes[rank as usize] as usize]
            .to_vec()
    };
    match (
        placement["type"].as_str().unwrap(),
        placement["cut"].as_str(),
    ) {
        ("shard", Some("chunk")) => chunk(axis, count, rank),
        ("shard", Some("padded_chunk")) => {
            padded_chunk(axis, len.next_multiple_of(count), count, rank)
        }
        ("shard", Some("tensor_split")) => by_sizes(
            (0..count)
                .map(|piece| len / count + u64::from(piece < len % count))
                .collect(),
        ),
        ("shard", None) => by_sizes(numbers(&placement["cut"]["sizes"])),
        ("vocab", _) => padded_chunk(
            axis,
            len.next_multiple_of(field("multiple") * count),
            count,
            rank,
        ),
        ("padded_fused", _) => {
            let mut rest = axis;
            let mut held = Vec::new();
            for size in numbers(&placement["sizes"]) {
                let part = rest.split_off(..size as usize).unwrap();
                let total = size.next_multiple_of(field("multiple") * count);
                held.extend(padded_chunk(part, total, count, rank));
            }
            held
        }
        ("strided_shard", _) => (0..field("split_factor"))
            .flat_map(|part| chunk(&chunk(axis, field("split_factor"), part), count, rank))
            .collect(),
        ("block_scale", _) => {
            let rows = chunk(&(0..field("rows")).collect::<Vec<_>>(), count, rank);
            rows.iter()
                .map(|row| axis[(row / field("block")) as usize])
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect()
        }
        ("fused", _) => {
            let mut rest = axis;
            let held = |part: &Value| {
                let (heads, rows) = (
                    number(&part["heads"]),
                    rest.split_off(..number(&part["size"]) as usize).unwrap(),
                );
                let all: Vec<_> = (0..heads).map(|head| chunk(rows, heads, head)).collect();
                if count > heads {
                    vec![all[(rank / (count / heads)) as usize].clone()]
                } else {
                    chunk(&all, count, rank)
                }
            };
            let parts: Vec<Vec<Vec<Option<u64>>>> =
                list(&placement["parts"]).iter().map(held).collect();
            let groups = if placement["interleave"] == true {
                parts.iter().map(Vec::len).min().unwrap() as u64
            } else {
                1
            };
            (0..groups)
                .flat_map(|group| {
                    parts
                        .iter()
                        .flat_map(move |heads| chunk(heads, groups, group).concat())
                })
                .collect()
        }
        other => panic!("the docs have no placement {other:?}"),
    }
}

/// The array that a list of indices for each axis makes, with its axes in `order`.
fn local(
    name: &str,
    shape: &[u64],
    mut axes: Vec<Vec<Option<u64>>>,
    pad: &Value,
    order: &[u64],
) -> Local {
    for ((axis, before), after) in axes
        .iter_mut()
        .zip(numbers(&pad["before"]))
        .zip(numbers(&pad["after"]))
    {
        *axis = [
            vec![None; before as usize],
            axis.clone(),
            vec![None; after as usize],
        ]
        .concat();
    }
    let order: Vec<usize> = (0..shape.len())
        .map(|axis| order.get(axis).map_or(axis, |&other| other as usize))
        .collect();
    let (stored, strides): (Vec<u64>, _) = (
        order.iter().map(|&axis| axes[axis].len() as u64).collect(),
        row_major_strides(shape),
    );
    let slot = |flat: u64| {
        let parts = unravel(flat, &stored)
            .into_iter()
            .zip(&order)
            .map(|(index, &axis)| Some(axes[axis][index as usize]? * strides[axis]));
        Some((name.to_owned(), parts.sum::<Option<u64>>()?))
    };
    Local {
        slots: (0..stored.iter().product()).map(slot).collect(),
        shape: stored,
    }
}

fn mesh_rank(hint: &Value, shapes: &Shapes, rank: u64) -> Vec<(String, Vec<Slot>)> {
    let sizes: Vec<u64> = list(&hint["axes"])
        .iter()
        .map(|axis| number(&axis["size"]))
        .collect();
    let mut held: BTreeMap<&str, Local> = BTreeMap::new();
    'tensors: for (&name, shape) in shapes {
        let rule = &hint["tensors"][name];
        let mut axes: Vec<Vec<Option<u64>>> = shape
            .iter()
            .map(|&len| (0..len).map(Some).collect())
            .collect();
        assert_eq!(list(&rule["placements"]).len(), sizes.len());
        for ((placement, &count), index) in list(&rule["placements"])
            .iter()
            .zip(&sizes)
            .zip(unravel(rank, &sizes))
        {
            match placement["dim"].as_u64() {
                Some(dim) => {
                    axes[dim as usize] = place(placement, &axes[dim as usize], count, index)
                }
                None if placement["type"] == "only" && placement["index"] != index => {
                    continue 'tensors;
                }
                None => {}
            }
        }
        held.insert(
            name,
            local(name, shape, axes, &rule["pad"], &numbers(&rule["permute"])),
        );
    }
    let mut payloads = Vec::new();
    for join in list(&hint["joins"]) {
        let members: Vec<Local> = list(&join["tensors"])
            .iter()
            .filter_map(|name| held.remove(name.as_str()?))
            .collect();
        let outer = members.first().map_or(0, |first| {
            first.shape[..join["dim"].as_u64().unwrap_or(0) as usize]
                .iter()
                .product()
        });
        let slots = (0..outer).flat_map(|index| {
            members
                .iter()
                .flat_map(move |member| chunk(&member.slots, outer, index))
        });
        payloads.push((join["key"].as_str().unwrap().to_owned(), slots.collect()));
    }
    for (name, Local { shape, slots }) in held {
        let rule = &hint["tensors"][name];
        match rule["unstack"].as_str() {
            Some(key) => payloads.extend((0..shape[0]).map(|index| {
                (
                    key.replace("{}", &index.to_string()),
                    chunk(&slots, shape[0], index),
                )
            })),
            None => payloads.push((
                rule["alias_of"]
                    .as_str()
                    .or(rule["key"].as_str())
                    .unwrap_or(name)
                    .to_owned(),
                slots,
            )),
        }
    }
    payloads
}

fn flat_rank(hint: &Value, shapes: &Shapes, rank: u64) -> Vec<(String, Vec<Slot>)> {
    let world = number(&hint["world_size"]);
    let whole = |name: &str| {
        (0..shapes[name].iter().product())
            .map(|at| Some((name.to_owned(), at)))
            .collect::<Vec<Slot>>()
    };
    let (mut payloads, mut outside) = (Vec::new(), shapes.clone());
    for (group, members) in list(&hint["groups"]).iter().enumerate() {
        let member = |member: &Value| {
            [
                whole(member["tensor"].as_str().unwrap()),
                vec![None; number(&member["padding"]) as usize],
            ]
            .concat()
        };
        let members_slots: Vec<Vec<Slot>> = list(members).iter().map(member).collect();
        let share = |slots: &[Slot], multiple: u64| {
            padded_chunk(
                slots,
                (slots.len() as u64).next_multiple_of(multiple),
                world,
                rank,
            )
        };
        let slots = match hint["scheme"].as_str().unwrap() {
            "zero3" => members_slots
                .iter()
                .flat_map(|slots| share(slots, world))
                .collect(),
            "fsdp1" => share(&members_slots.concat(), world),
            _ => share(&members_slots.concat(), 2 * world),
        };
        outside.retain(|name, _| list(members).iter().all(|member| member["tensor"] != *name));
        for (alias, original) in hint["aliases"].as_object().into_iter().flatten() {
            let renamed = |slot: &Slot| {
                slot.clone()
                    .filter(|slot| *original == slot.0)
                    .map(|slot| (alias.clone(), slot.1))
            };
            payloads.push((format!("flat.{group}"), slots.iter().map(renamed).collect()));
            outside.remove(&**alias);
        }
        payloads.push((format!("flat.{group}"), slots));
    }
    payloads
        .into_iter()
        .chain(outside.keys().map(|name| ((*name).to_owned(), whole(name))))
        .collect()
}

fn boxes_rank(hint: &Value, shapes: &Shapes, rank: u64) -> Vec<(String, Vec<Slot>)> {
    let own: Vec<&Value> = list(&hint["boxes"])
        .iter()
        .filter(|placed| placed["rank"] == rank)
        .collect();
    let payload = |(position, placed): (usize, &&Value)| {
        let name = placed["tensor"].as_str().unwrap();
        let siblings =
            |boxes: &[&Value]| boxes.iter().filter(|other| other["tensor"] == name).count();
        let key = if siblings(&own) > 1 {
            format!("{name}#{}", siblings(&own[..position]))
        } else {
            name.to_owned()
        };
        let axes = numbers(&placed["offset"])
            .into_iter()
            .zip(numbers(&placed["extent"]))
            .map(|(start, len)| (start..start + len).map(Some).collect());
        (
            key,
            local(name, shapes[name], axes.collect(), &placed["pad"], &[]).slots,
        )
    };
    own.iter().enumerate().map(payload).collect()
}

fn by_hint(hint: &Value, oracles: &[Oracle], world_size: u64) -> Placed {
    let shapes: Shapes = oracles
        .iter()
        .map(|oracle| (&*oracle.logical_tensor_id, &*oracle.shape))
        .collect();
    let of_rank = match hint["kind"].as_str().unwrap() {
        "mesh" => mesh_rank,
        "flat" => flat_rank,
        _ => boxes_rank,
    };
    let mut placed = Placed::new();
    for (rank, (key, slots)) in (0..world_size).flat_map(|rank| {
        of_rank(hint, &shapes, rank)
            .into_iter()
            .map(move |payload| (rank, payload))
    }) {
        placed.extend((0..).zip(slots).filter_map(|(at, slot)| {
            slot.map(|(name, global)| (rank, key.clone(), at, name, global))
        }));
    }
    placed
}

fn by_fragments<'a>(pieces: impl Iterator<Item = &'a Piece>) -> Placed {
    let mut placed = Placed::new();
    for (piece, row) in pieces.flat_map(|piece| piece.rows().map(move |row| (piece, row))) {
        let element = |n| {
            (
                piece.rank().unwrap(),
                piece.payload_key.clone(),
                row.stored + n * row.step,
                piece.logical_tensor_id.clone(),
                row.global + n,
            )
        };
        placed.extend((0..row.len).map(element));
    }
    placed
}

/// This reader is too slow for larger cases, whose layouts are of the same kinds.
const MOST_ELEMENTS: u64 = 10_000;

fn made(recipe: &Recipe) -> Case {
    recipe.make().unwrap().file.case
}

fn small_recipes(suite: Suite) -> Vec<Recipe> {
    let mut recipes = catalog();
    recipes.retain(|recipe| {
        recipe.suite() == suite && !recipe.is_heavy() && recipe.elements() <= MOST_ELEMENTS
    });
    recipes
}

fn assert_gives_the_source(hint: &Value, case: &Case) {
    let pieces = case.fragments.iter().map(|fragment| &fragment.piece);
    let is_true = by_hint(hint, &case.oracles, case.world_size) == by_fragments(pieces);
    assert!(is_true, "the source of {}: {hint}", case.case_id);
}

#[test]
fn most_sound_jobs_have_a_hint_and_every_hint_gives_the_fragments() {
    let cases: Vec<Case> = small_recipes(Suite::Exact).iter().map(made).collect();
    let mut hinted = 0;
    for case in &cases {
        if let Some(hint) = job_hint(case, None) {
            assert_gives_the_source(&hint, case);
            hinted += 1;
        }
        if let Some(target) = &case.target
            && let Some(hint) = &target.layout
        {
            let by_hint = by_hint(hint, &case.oracles, target.world_size);
            assert!(
                by_hint == by_fragments(target.fragments.iter()),
                "the target of {}",
                case.case_id
            );
        }
    }
    assert!(
        100 * hinted >= 95 * cases.len(),
        "{hinted} of {} jobs have a hint",
        cases.len()
    );
}

#[test]
fn hints_that_are_worked_out_give_the_fragments_of_random_cases() {
    for draw in Draws::new(0, 0.0).take(400) {
        let recipe = draw.sketch().recipes("random", "").remove(0);
        if recipe.elements() <= MOST_ELEMENTS {
            let mut case = made(&recipe);
            case.layout = None;
            if let Some(hint) = job_hint(&case, None) {
                assert_gives_the_source(&hint, &case);
            }
        }
    }
}

#[test]
fn a_case_in_the_base_schema_gets_the_recipe_that_cut_it() {
    let recipes = small_recipes(Suite::Exact);
    for (id, cut) in [
        ("chunk-uneven-merge", "chunk"),
        ("tensor-split-merge", "tensor_split"),
    ] {
        let case = made(recipes.iter().find(|recipe| recipe.id == id).unwrap());
        assert_eq!(case.layout, None);
        assert_eq!(
            job_hint(&case, None).unwrap()["tensors"]["w"]["placements"][0]["cut"],
            cut
        );
    }
}

#[test]
fn the_hint_of_a_damaged_job_gives_the_damaged_fragments() {
    let all = catalog();
    let mut hinted = 0;
    let damaged = [small_recipes(Suite::Refuse), small_recipes(Suite::Manifest)].concat();
    for recipe in &damaged {
        let control = all
            .iter()
            .find(|other| Some(&*other.id) == recipe.control());
        let case = made(recipe);
        if let Some(hint) = job_hint(&case, control.map(made).as_ref()) {
            assert_gives_the_source(&hint, &case);
            hinted += 1;
        }
    }
    assert!(
        2 * hinted > damaged.len(),
        "only {hinted} damaged jobs have a hint"
    );
}
