//! `fill`: from a few lines written by hand to a case that runs.

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::json;

use crate::TestFolder;

fn write_tensor(work: &TestFolder, file: &str, shape: [usize; 2], bytes: &[u8]) {
    let view = TensorView::new(Dtype::U8, shape.to_vec(), bytes).unwrap();
    work.write(file, safetensors::serialize([("w", view)], None).unwrap());
}

/// Three rows on two ranks; the second is padded.
fn hand_written() -> TestFolder {
    let work = TestFolder::new();
    write_tensor(
        &work,
        "mine/oracles.safetensors",
        [3, 2],
        &[1, 2, 3, 4, 5, 6],
    );
    write_tensor(&work, "mine/a.safetensors", [2, 2], &[1, 2, 3, 4]);
    write_tensor(&work, "mine/b.safetensors", [2, 2], &[5, 6, 99, 99]);
    let case = json!({
        "description": "Padding stays out of the columns.",
        "fragments": [
            {"logical_tensor_id": "w", "payload_file": "a.safetensors"},
            {
                "logical_tensor_id": "w",
                "payload_file": "b.safetensors",
                "element_offset": [2, 0],
                "padding": {"after": [1, 0]},
            },
        ],
        "target": {"fragments": [
            {"logical_tensor_id": "w", "payload_file": "left.safetensors", "element_extent": [3, 1]},
            {"logical_tensor_id": "w", "payload_file": "right.safetensors", "element_offset": [0, 1]},
        ]},
    });
    work.write("mine/case.json", case.to_string());
    work
}

#[test]
fn a_short_case_is_completed_and_runs() {
    let work = hand_written();
    work.sh("rc fill mine").exits(0).prints("valid mine");
    let case = work.json("mine/case.json");
    assert_eq!(case["description"], "Padding stays out of the columns.");
    assert_eq!(case["world_size"], 2);
    assert_eq!(case["fragments"][1]["element_extent"], json!([1, 2]));
    let digest = reshardcheck_core::Digest::of(&[5, 6]);
    assert_eq!(case["fragments"][1]["fragment_digest"], json!(digest));
    assert_eq!(work.verdicts("--cases mine"), ["pass"]);

    let filled = work.read("mine/case.json");
    work.sh("rc fill mine/case.json").exits(0);
    assert_eq!(work.read("mine/case.json"), filled);
}

#[test]
fn digests_follow_an_edit_but_the_oracle_is_never_made_to_fit() {
    let work = hand_written();
    work.sh("rc fill mine").exits(0);
    write_tensor(&work, "mine/a.safetensors", [2, 2], &[1, 2, 3, 0]);
    let ran = work.sh("rc fill mine").exits(1);
    assert!(
        ran.stderr.contains("oracle_content_mismatch"),
        "{}",
        ran.stderr
    );
    write_tensor(
        &work,
        "mine/oracles.safetensors",
        [3, 2],
        &[1, 2, 3, 0, 5, 6],
    );
    work.sh("rc fill mine").exits(0);
}

#[test]
fn a_case_that_cannot_be_filled_is_left_as_it_was() {
    let work = hand_written();
    work.edit_json("mine/case.json", |case| {
        case["fragments"][0]["role"] = json!("weight")
    });
    let before = work.read("mine/case.json");
    let ran = work.sh("rc fill mine").exits(1);
    assert!(ran.stderr.contains("role_invalid"), "{}", ran.stderr);
    assert_eq!(work.read("mine/case.json"), before);
}
