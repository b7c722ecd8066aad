//! Tests what must hold for every recipe of the catalog.

use std::collections::BTreeSet;

use rayon::prelude::*;
use reshardcheck_case::{CASE_FILE, CaseFile, features, to_canonical_json};
use reshardcheck_core::{Digest, Limits};
use reshardcheck_generators::{Recipe, catalog};

/// Returns the recipes without the largest, which only repeat smaller recipes at a greater size.
fn all_but_the_largest() -> Vec<Recipe> {
    let mut recipes = catalog();
    recipes.retain(|recipe| recipe.elements() < 4_000_000);
    recipes
}

#[test]
fn ids_are_sorted_and_distinct_and_each_case_is_described() {
    let recipes = catalog();
    for pair in recipes.windows(2) {
        assert!(pair[0].id < pair[1].id, "{}", pair[1].id);
    }
    assert!(
        recipes
            .iter()
            .all(|recipe| recipe.description.ends_with('.'))
    );
}

#[test]
fn a_heavy_case_has_the_features_of_its_outline() {
    let differs = |recipe: &&Recipe| {
        let made = recipe.make().map(|made| features(&made.file.case));
        made != Some(recipe.features())
    };
    let recipes = all_but_the_largest();
    let heavy = recipes.par_iter().filter(|recipe| recipe.is_heavy());
    let wrong: Vec<&String> = heavy.filter(differs).map(|recipe| &recipe.id).collect();
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[test]
fn a_case_that_is_made_equals_the_one_that_is_written_and_read() {
    for recipe in catalog().iter().filter(|recipe| recipe.is_committed()) {
        let mut files = recipe.build().unwrap();
        let text = String::from_utf8(files.remove(CASE_FILE).unwrap()).unwrap();
        let read = CaseFile::parse(&text, Limits::default()).unwrap();
        let made = recipe.make().unwrap();
        assert!(made.shards == files, "{}", recipe.id);
        assert_eq!(made.file.fault, read.fault, "{}", recipe.id);
        assert!(
            to_canonical_json(&made.file.case) == to_canonical_json(&read.case),
            "{}",
            recipe.id
        );
    }
}

/// Returns the line that `released.txt` has for a case. A model case's config may be corrected, so
/// it is left out.
fn released_line(recipe: &Recipe) -> String {
    let mut listing = String::new();
    for (name, mut bytes) in recipe.build().unwrap() {
        if name == CASE_FILE && recipe.model().is_some() {
            let mut case: serde_json::Value = serde_json::from_slice(&bytes).unwrap();
            case["model"].as_object_mut().unwrap().remove("config");
            bytes = case.to_string().into_bytes();
        }
        listing += &format!("{name} {}\n", Digest::of(&bytes));
    }
    let digest = Digest::of(listing.as_bytes()).to_string();
    let short_digest = &digest["sha256:".len()..][..16];
    format!("{}/{} {short_digest}", recipe.family, recipe.id)
}

/// `released.txt` has a line for each released case of up to 4 MB. Users' baselines and reports name these
/// cases, so a line is never changed or removed.
#[test]
fn released_cases_keep_their_ids_and_bytes() {
    let released: Vec<&str> = include_str!("released.txt").lines().collect();
    let names: BTreeSet<&str> = released
        .iter()
        .filter_map(|line| line.split(' ').next())
        .collect();
    let lines: BTreeSet<String> = catalog()
        .par_iter()
        .filter(|recipe| names.contains(&*format!("{}/{}", recipe.family, recipe.id)))
        .map(released_line)
        .collect();
    let mut changed = released;
    changed.retain(|&line| !lines.contains(line));
    assert!(changed.is_empty(), "{changed:?}");
}
