//! The corpus, as recipes. An id is never changed or reused: users' baselines name it.

mod combined;
mod copies;
mod cuts;
mod flat;
mod fused;
mod large;
mod models;
mod padding;
mod quick;
mod records;
mod refusals;
mod shapes;
mod values;
mod views;

pub use quick::QUICK;

use crate::layout::{Layout, single};
use crate::recipe::{Recipe, Tensor, case, tensor};

/// Every case of the committed corpus, sorted by id.
pub fn catalog() -> Vec<Recipe> {
    let families = [
        ("cuts", cuts::lines()),
        ("meshes", cuts::meshes()),
        ("tilings", cuts::tilings()),
        ("padding", padding::recipes()),
        ("replicas", copies::replicas()),
        ("ties", copies::ties()),
        ("flat", flat::recipes()),
        ("fused", fused::projections()),
        ("experts", fused::experts_and_layers()),
        ("views", views::recipes()),
        ("dtypes", values::dtypes()),
        ("values", values::coincidences()),
        ("shapes", shapes::edges()),
        ("sizes", shapes::sizes()),
        ("names", records::names()),
        ("records", records::descriptions()),
        ("combined", combined::recipes()),
        ("models", models::recipes()),
    ];
    let mut all: Vec<Recipe> = families
        .into_iter()
        .flat_map(|(family, recipes)| filed(family, recipes))
        .collect();
    let (refuse, manifest) = (refusals::of_data(&all), refusals::of_manifests(&all));
    all.extend(filed("refuse", refuse).chain(filed("manifest", manifest)));
    all.sort_by(|a, b| a.id.cmp(&b.id));
    all
}

/// The cases that are made at run time and never committed.
pub fn large_catalog() -> Vec<Recipe> {
    filed("large", large::recipes()).collect()
}

fn filed(family: &'static str, recipes: Vec<Recipe>) -> impl Iterator<Item = Recipe> {
    recipes
        .into_iter()
        .map(move |recipe| Recipe { family, ..recipe })
}

/// The one tensor of most cases.
fn w(shape: impl Into<Vec<u64>>) -> [Tensor; 1] {
    [tensor("w", shape)]
}

/// A layout as the source of a merge and as the target of a split.
fn both_ways(id: &str, what: &str, tensors: &[Tensor], layout: impl Into<Layout>) -> Vec<Recipe> {
    let layout = layout.into();
    vec![
        case(
            format!("{id}-merge"),
            format!("Merges {what}."),
            tensors,
            layout.clone(),
        ),
        case(
            format!("{id}-split"),
            format!("Splits one rank into {what}."),
            tensors,
            single(),
        )
        .to(layout),
    ]
}

/// The same, and from that layout to another of its kind.
fn three_ways(
    id: &str,
    what: &str,
    tensors: &[Tensor],
    layout: impl Into<Layout>,
    other: impl Into<Layout>,
) -> Vec<Recipe> {
    let (layout, other) = (layout.into(), other.into());
    let description = format!(
        "Reshards {what}, from {} ranks to {}.",
        layout.world_size(),
        other.world_size()
    );
    let mut recipes = both_ways(id, what, tensors, layout.clone());
    recipes.push(case(format!("{id}-reshard"), description, tensors, layout).to(other));
    recipes
}
