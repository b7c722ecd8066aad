//! Tests that random cases find faults and shrink to small cases.

use reshardcheck_generators::{Sketch, SketchStream};
use reshardcheck_report::Verdict;
use reshardcheck_runner::TestCase;

use crate::all_faults::fault;
use crate::resharder::SOUND;
use crate::running::{make_case, runner};

/// Returns the sketch's case, or `None` if its damage has nothing to act on or it is too large for
/// the element-by-element resharder.
fn case_of(sketch: &Sketch) -> Option<TestCase> {
    let recipes = sketch.recipes("fuzz", "");
    if recipes[0].elements() > 20_000 {
        return None;
    }
    make_case(&recipes[0], &recipes)
}

#[test]
fn the_sound_model_passes_random_cases() {
    let runner = runner(SOUND);
    for sketch in SketchStream::new(1, 0.4)
        .take(800)
        .map(|draw| draw.sketch())
    {
        if let Some(case) = case_of(&sketch) {
            let report = runner.run(&case).unwrap().report;
            assert_eq!(
                report.verdict,
                Verdict::Pass,
                "{}: {sketch:?}",
                report.message
            );
        }
    }
}

/// Finds a failure among the first 2,000 random cases, shrinks it, and returns its number of
/// elements.
fn shrunk_elements(name: &str) -> u64 {
    let runner = runner(fault(name));
    let verdict = |sketch: &Sketch| Some(runner.run(&case_of(sketch)?).unwrap().verdict());
    let judged =
        SketchStream::new(0, 0.4).filter_map(|draw| Some((verdict(&draw.sketch())?, draw)));
    let failure = judged.take(2000).find(|(verdict, _)| verdict.fails());
    let (found, draw) = failure.unwrap_or_else(|| panic!("{name} was not found"));
    let smallest = draw.shrink(4000, |sketch| verdict(sketch) == Some(found));
    assert_eq!(verdict(&smallest), Some(found));
    case_of(&smallest).unwrap().elements()
}

#[test]
fn faults_in_padding_views_replicas_and_fused_parts_shrink_to_16_elements() {
    for name in [
        "padding-kept",
        "padding-before-ignored",
        "padding-on-first-axis-only",
        "padding-inside-view-ignored",
        "padding-between-parts-ignored",
        "padded-size-as-source-stride",
        "target-padding-uninitialised",
        "flat-offset-ignores-padding",
        "strides-ignored",
        "view-offset-ignored",
        "transpose-guessed-from-shape",
        "target-strides-ignored",
        "replicas-concatenated",
        "divergent-replicas-ignored",
        "only-two-replicas-compared",
        "replicas-compared-as-numbers",
        "target-replicas-written-once",
        "many-parts-concatenated",
        "repeated-box-first-slot-only",
        "payload-start-rounded-down",
    ] {
        let elements = shrunk_elements(name);
        assert!(elements <= 16, "{name} shrinks to {elements} elements");
    }
}

#[test]
fn faults_at_a_threshold_shrink_to_just_past_it() {
    assert!((257..600).contains(&shrunk_elements("offsets-in-8-bits")));
    assert!((33..200).contains(&shrunk_elements("tile-of-32-tail-dropped")));
}
