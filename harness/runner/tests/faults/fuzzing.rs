//! Random cases find faults, and shrink to small ones.

use reshardcheck_generators::{Draws, Sketch};
use reshardcheck_runner::TestCase;
use reshardcheck_runner::report::Verdict;

use crate::model::SOUND;
use crate::{build, fault, runner};

fn case_of(sketch: &Sketch) -> Option<TestCase> {
    let recipes = sketch.recipes("fuzz", "");
    build(&recipes[0], &recipes)
}

#[test]
fn the_sound_model_passes_random_cases() {
    let runner = runner(SOUND);
    for (draw, case) in Draws::new(1, 0.4)
        .filter_map(|draw| case_of(&draw.sketch()).map(|case| (draw, case)))
        .take(600)
    {
        let report = runner.run(&case).unwrap().report;
        assert_eq!(
            report.verdict,
            Verdict::Pass,
            "{}: {:?}",
            report.message,
            draw.sketch()
        );
    }
}

#[test]
fn faults_in_padding_views_and_replicas_shrink_to_16_elements_within_2000_cases() {
    for name in [
        "padding-kept",
        "padding-before-ignored",
        "padding-on-first-axis-only",
        "padding-inside-view-ignored",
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
    ] {
        let runner = runner(fault(name));
        let verdict = |sketch: &Sketch| Some(runner.run(&case_of(sketch)?).unwrap().report.verdict);
        let mut judged = Draws::new(0, 0.4)
            .filter_map(|draw| Some((verdict(&draw.sketch())?, draw)))
            .take(2000);
        let (found, draw) = judged
            .find(|(verdict, _)| verdict.fails())
            .unwrap_or_else(|| panic!("{name} was not found"));
        let smallest = draw.shrink(4000, |sketch| verdict(sketch) == Some(found));
        assert_eq!(verdict(&smallest), Some(found));
        assert!(
            case_of(&smallest).unwrap().elements() <= 16,
            "{name}: {smallest:?}"
        );
    }
}
