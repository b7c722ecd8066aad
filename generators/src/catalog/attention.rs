//! Recipes for fused QKV with fewer ranks than KV heads, as many, and more.

use super::helpers::merge_and_split;
use crate::layout::{Mesh, Placement, chunk, fused, mesh, mesh_1d};
use crate::recipe::{Recipe, case};
use crate::tensor::{Tensor, tensor};

/// The head counts of an attention layer in which each head has two rows.
#[derive(Clone, Copy)]
struct Heads {
    query: u64,
    kv: u64,
}

impl Heads {
    fn tensors(self) -> [Tensor; 2] {
        let rows = 2 * (self.query + 2 * self.kv);
        [
            tensor("self_attn.qkv_proj.weight", [rows, 2]),
            tensor("self_attn.qkv_proj.bias", [rows]),
        ]
    }

    fn placement(self, is_grouped: bool) -> Placement {
        let query = (2 * self.query, self.query);
        let kv = (2 * self.kv, self.kv);
        fused(0, &[query, kv, kv], is_grouped)
    }

    /// Returns the layout that stores each KV head after its query heads.
    fn grouped(self, ranks: u64) -> Mesh {
        mesh_1d(ranks, self.placement(true))
    }

    /// Returns the layout in which a rank stores its query heads, then its keys, then its values.
    fn in_turn(self, ranks: u64) -> Mesh {
        mesh_1d(ranks, self.placement(false))
    }
}

pub(super) fn recipes() -> Vec<Recipe> {
    let mut recipes = Vec::new();
    let grouped_query = Heads { query: 8, kv: 4 };
    // Each side gets fewer ranks than KV heads, as many, and more.
    for (from, to) in [(1, 2), (1, 8), (2, 1), (2, 4), (4, 2), (4, 8), (8, 2)] {
        recipes.extend(between_orders("gqa", grouped_query, from, to));
    }
    recipes.extend(between_orders("mqa", Heads { query: 4, kv: 1 }, 2, 4));
    recipes.extend(between_orders("mha", Heads { query: 4, kv: 4 }, 2, 1));
    recipes.extend(between_orders(
        "three-groups",
        Heads { query: 6, kv: 3 },
        1,
        6,
    ));
    recipes.extend(between_orders(
        "wide-groups",
        Heads { query: 16, kv: 2 },
        1,
        8,
    ));
    for (from, to) in [(2, 8), (8, 4), (4, 1)] {
        let recipe = case(
            format!("gqa-grouped-{from}-to-grouped-{to}"),
            format!("Moves QKV of 4 KV heads, stored group by group, from {from} ranks to {to}."),
            grouped_query.tensors(),
            grouped_query.grouped(from),
        );
        recipes.push(recipe.to(grouped_query.grouped(to)));
    }
    recipes.extend(unusual_heads());
    recipes
}

/// Returns the recipes that move QKV from groups on `from` ranks to parts in turn on `to` ranks,
/// and back.
fn between_orders(name: &str, heads: Heads, from: u64, to: u64) -> [Recipe; 2] {
    let what = format!("QKV of {} query and {} KV heads", heads.query, heads.kv);
    let there = case(
        format!("{name}-grouped-{from}-to-in-turn-{to}"),
        format!("Moves {what} from groups at TP {from} to parts in turn at TP {to}."),
        heads.tensors(),
        heads.grouped(from),
    );
    let back = case(
        format!("{name}-in-turn-{to}-to-grouped-{from}"),
        format!("Moves {what} from parts in turn at TP {to} to groups at TP {from}."),
        heads.tensors(),
        heads.in_turn(to),
    );
    [there.to(heads.in_turn(to)), back.to(heads.grouped(from))]
}

fn unusual_heads() -> Vec<Recipe> {
    let heads = Heads { query: 4, kv: 2 };
    [
        merge_and_split(
            "gqa-groups-cut-evenly",
            "grouped QKV in equal pieces on more ranks than KV heads, so \
             that no rank has a whole group",
            &heads.tensors(),
            mesh([("pp", 1), ("tp", 4)], [heads.placement(true), chunk(0)]),
        ),
        merge_and_split(
            "gqa-narrow-values",
            "grouped QKV whose value heads are narrower than its key heads",
            &[tensor("qkv", [24, 2])],
            mesh_1d(2, fused(0, &[(12, 4), (8, 4), (4, 4)], true)),
        ),
        merge_and_split(
            "gqa-columns",
            "grouped QKV in a matrix that is stored [in, out]",
            &[tensor("attn.c_attn.weight", [3, 16])],
            mesh_1d(2, fused(1, &[(8, 8), (4, 4), (4, 4)], true)),
        ),
    ]
    .concat()
}
