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
mod ways;

pub use quick::QUICK;

use crate::recipe::{Recipe, Weight};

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
    let recipes = filed("large", large::recipes());
    recipes
        .map(|recipe| recipe.weighing(Weight::Large))
        .collect()
}

fn filed(family: &'static str, recipes: Vec<Recipe>) -> impl Iterator<Item = Recipe> {
    recipes.into_iter().map(move |recipe| recipe.filed(family))
}
