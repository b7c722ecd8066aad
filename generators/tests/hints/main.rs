//! Tests that every layout hint agrees with its fragments.
//!
//! Each hint is read from its JSON by the rules in docs/layouts.md, one element at a time, with
//! none of the generator's code. The hint and the fragments must put the same elements at the same
//! places in the same payloads.

mod placements;
mod reader;

use std::collections::BTreeSet;

use reader::{StoredElement, by_hint};
use reshardcheck_case::{Case, Suite, job_hint};
use reshardcheck_core::Piece;
use reshardcheck_generators::{Recipe, SketchStream, catalog};
use serde_json::Value;

fn by_fragments<'a>(pieces: impl Iterator<Item = &'a Piece>) -> BTreeSet<StoredElement> {
    let mut elements = BTreeSet::new();
    for piece in pieces {
        for row in piece.rows() {
            elements.extend((0..row.len).map(|number| StoredElement {
                rank: piece.rank().unwrap(),
                key: piece.payload_key.clone(),
                in_payload: row.stored + number * row.step,
                tensor: piece.logical_tensor_id.clone(),
                in_tensor: row.global + number,
            }));
        }
    }
    elements
}

/// Larger cases are skipped, because this reader is too slow for them and their layouts are of the
/// same kinds.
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
    for draw in SketchStream::new(0, 0.0).take(400) {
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
