//! `fuzz`, from the command line.

use crate::TestFolder;
use crate::backends::worker;
use crate::verdicts::rerun_of;

/// The reference, unless the job has a view or damage: then it writes nothing and says done.
const FLAWED: &str = "-- sh -c 'grep -q \\\"view\\\" \"$1/job.json\" || \"$RESHARDCHECK\" reshard \"$1\" \"$2\" || true' sh {source} {output}";

#[test]
fn a_sound_backend_gives_no_finding() {
    let work = TestFolder::new();
    work.sh("rc fuzz --count 100 --seed 5 --out found")
        .exits(0)
        .prints("100 passed");
    assert!(!work.path("found").exists());
}

#[test]
fn a_finding_is_small_repeatable_and_replays() {
    let work = TestFolder::new();
    for (suite, verdict) in [("exact", "wrong"), ("refuse", "accepted")] {
        work.sh(&format!(
            "rm -rf a b; rc fuzz --suite {suite} --out a {FLAWED}"
        ))
        .exits(1)
        .prints("shrunk to 1 element");
        work.sh(&format!(
            "rc fuzz --suite {suite} --out b {FLAWED}; diff -r a b && rc validate a && rc run --cases a"
        ))
        .exits(0);
        assert_eq!(
            work.verdicts(&format!("--cases a/{} {FLAWED}", work.names("a")[0])),
            [verdict]
        );
    }
}

#[test]
fn options_narrow_it_to_what_a_backend_supports() {
    let work = TestFolder::new();
    work.sh(&format!(
        "rc fuzz --count 40 --suite exact --without view,target_view --dtypes float32,int8 --out a {FLAWED}"
    ))
    .exits(0);
    work.sh("rc fuzz --without veiw --out a")
        .exits(2)
        .complains("the features are");
}

#[test]
fn random_models_pass_the_reference_and_a_finding_replays() {
    let work = TestFolder::new();
    work.sh("rc fuzz --suite models --count 60 --out found")
        .exits(0)
        .prints("60 passed");
    work.sh("rc fuzz --suite models --source-format zero --count 20 --out found")
        .exits(0)
        .prints("20 passed");
    let options = "--source-format hf --target-convention vllm";
    work.sh(&format!("rc fuzz {options} --out found -- true"))
        .exits(1)
        .prints(options);
    assert_eq!(
        work.verdicts(&format!("--cases found {options} -- true")),
        ["wrong"]
    );
    assert_eq!(work.verdicts("--cases found"), ["pass"]);
}

#[test]
fn a_finding_that_needs_an_earlier_job_is_saved_with_it() {
    let work = TestFolder::new();
    worker(&work, r#"if [ "$id" = 1 ]; then work; else reply done; fi"#);
    let ran = work
        .sh("rc fuzz --suite exact --out found --worker -- sh worker.sh")
        .exits(1);
    assert_eq!(work.names("found").len(), 2);
    work.sh(rerun_of(&ran)).exits(1).prints("1 wrong");
}
