//! Lists the recipe of every built-in case. An id is never changed or reused, because users'
//! baselines name it.

mod adapters;
mod attention;
mod combined;
mod copies;
mod counts;
mod cuts;
mod flat;
mod fused;
mod helpers;
mod ladder;
mod large;
mod meshes;
mod models;
mod optimizer;
mod padding;
mod parts;
mod quantised;
mod quick;
mod records;
mod refusals;
mod rejections;
mod shapes;
mod stacks;
mod storage;
mod thresholds;
mod tilings;
mod values;
mod views;

pub use quick::QUICK;

use crate::models::model_catalog;
use crate::recipe::{Recipe, SizeClass};

/// Returns the recipe of every case outside the `large` suite, sorted by id. No data is generated
/// until a recipe is made.
pub fn catalog() -> Vec<Recipe> {
    let mut all = tensor_catalog();
    all.extend(model_catalog());
    all.sort_by(|a, b| a.id.cmp(&b.id));
    all
}

/// Returns the part of the catalog that is not in the `models` suite.
pub fn tensor_catalog() -> Vec<Recipe> {
    let mut all = committed();
    let made_at_run_time = [
        ("parts", parts::recipes()),
        ("attention", attention::recipes()),
        ("quantised", quantised::recipes()),
        ("adapters", adapters::recipes()),
        ("stacks", stacks::recipes()),
        ("optimizer", optimizer::recipes()),
        ("storage", storage::recipes()),
        ("ladder", ladder::recipes()),
        ("thresholds", thresholds::recipes()),
        ("counts", counts::recipes()),
        ("rejections", rejections::controls()),
    ];
    for (family, recipes) in made_at_run_time {
        all.extend(in_family(family, recipes));
    }
    let damaged = rejections::damaged(&all);
    all.extend(in_family("rejections", damaged));
    all
}

fn committed() -> Vec<Recipe> {
    let families = [
        ("cuts", cuts::lines()),
        ("meshes", meshes::meshes()),
        ("tilings", tilings::tilings()),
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
        ("sizes", shapes::by_size()),
        ("names", records::names()),
        ("records", records::descriptions()),
        ("combined", combined::recipes()),
        ("models", models::recipes()),
    ];
    let mut all = Vec::new();
    for (family, recipes) in families {
        all.extend(in_family(family, recipes));
    }
    let refuse = refusals::of_data(&all);
    let manifest = refusals::of_manifests(&all);
    all.extend(in_family("refuse", refuse));
    all.extend(in_family("manifest", manifest));
    all.into_iter()
        .map(|recipe| recipe.with_size_class(SizeClass::Committed))
        .collect()
}

/// Returns the recipes of the `large` suite, whose cases are streamed to disk.
pub fn large_catalog() -> Vec<Recipe> {
    let recipes = in_family("large", large::recipes());
    recipes
        .map(|recipe| recipe.with_size_class(SizeClass::Large))
        .collect()
}

fn in_family(family: &'static str, recipes: Vec<Recipe>) -> impl Iterator<Item = Recipe> {
    recipes
        .into_iter()
        .map(move |recipe| recipe.in_family(family))
}
