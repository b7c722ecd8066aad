//! `generate`: reproducible, and careful with what it did not write.

use crate::{Desk, repository};

const CASE: &str = "out/cuts/chunk-even-merge";

#[test]
fn the_committed_corpus_is_what_the_generator_makes() {
    Desk::new()
        .sh(&format!(
            "rc generate '{}' --check",
            repository("cases").display()
        ))
        .exits(0);
}

#[test]
fn drift_is_named_and_only_our_own_files_are_replaced() {
    let desk = Desk::new();
    desk.write(&format!("{CASE}/case.json"), "mine");
    desk.sh("rc generate out --force")
        .exits(2)
        .complains("was not written by generate");
    assert_eq!(desk.names("out"), ["cuts"]);

    desk.sh(&format!(
        "mv {CASE}/case.json {CASE}/notes.txt && rc generate out && rc generate out --check"
    ))
    .exits(0);
    desk.edit_json(&format!("{CASE}/case.json"), |case| {
        case["fragments"][1]["element_offset"][0] = 1.into()
    });
    desk.flip("out/shapes/scalar/oracles.safetensors", 1);
    let drift = desk.sh("rc generate out --check").exits(1);
    drift
        .prints("chunk-even-merge: case.json: fragments[1].element_offset[0] is 1")
        .prints("scalar: oracles.safetensors")
        .prints("2 differences");
    desk.sh("rc generate out").exits(2).complains("--force");

    // As if an older release had made a case that this one does not, and a kill had left a temporary folder.
    desk.copy_case("shapes/scalar", "out/old/retired");
    desk.write("out/old/retired/mine.txt", "mine");
    desk.write("out/.reshardcheck-tmp-left/x", "");
    desk.edit_json("out/index.json", |index| {
        let cases = index["cases"].as_array_mut().unwrap();
        let mut retired = cases
            .iter()
            .find(|case| case["id"] == "scalar")
            .unwrap()
            .clone();
        (retired["id"], retired["path"]) = ("retired".into(), "old/retired".into());
        cases.push(retired);
    });
    desk.sh("rc generate out --force && rc generate out --check")
        .exits(0);
    assert_eq!(
        (
            desk.names("out/old/retired"),
            desk.read(&format!("{CASE}/notes.txt"))
        ),
        (vec!["mine.txt".to_owned()], "mine".to_owned())
    );
    assert!(!desk.path("out/.reshardcheck-tmp-left").exists());
}

#[test]
fn an_index_that_is_not_ours_is_left_alone() {
    let desk = Desk::new();
    let escaping = r#"{"schema_id": "reshardcheck.index", "schema_version": "1.0.0", "cases": [{"id": "x", "path": "..", "files": {}}]}"#;
    for index in ["{}", escaping] {
        desk.write("out/index.json", index);
        desk.sh("rc generate out")
            .exits(2)
            .complains("not an index");
        assert_eq!(desk.read("out/index.json"), index);
    }
}
