//! `fuzz`, from the command line.

use crate::Desk;

/// The reference, unless the job has a view or damage: then it writes nothing and says done.
const FLAWED: &str = "-- sh -c 'grep -q \\\"view\\\" \"$1/job.json\" || \"$RESHARDCHECK\" reshard \"$1\" \"$2\" || true' sh {source} {output}";

#[test]
fn a_sound_backend_gives_no_finding() {
    let desk = Desk::new();
    desk.sh("rc fuzz --count 300 --seed 5 --out found")
        .exits(0)
        .prints("300 passed");
    assert!(!desk.path("found").exists());
}

#[test]
fn a_finding_is_small_repeatable_and_replays() {
    let desk = Desk::new();
    for (suite, verdict) in [("exact", "wrong"), ("refuse", "accepted")] {
        desk.sh(&format!(
            "rm -rf a b; rc fuzz --suite {suite} --out a {FLAWED}"
        ))
        .exits(1)
        .prints("shrunk to 1 element");
        desk.sh(&format!(
            "rc fuzz --suite {suite} --out b {FLAWED}; diff -r a b && rc validate a && rc run --cases a"
        ))
        .exits(0);
        assert_eq!(
            desk.verdicts(&format!("--cases a/{} {FLAWED}", desk.names("a")[0])),
            [verdict]
        );
    }
}

#[test]
fn options_narrow_it_to_what_a_backend_supports() {
    let desk = Desk::new();
    desk.sh(&format!(
        "rc fuzz --count 40 --suite exact --without view,target_view --dtypes float32,int8 --out a {FLAWED}"
    ))
    .exits(0);
    desk.sh("rc fuzz --without veiw --out a")
        .exits(2)
        .complains("the features are");
}
