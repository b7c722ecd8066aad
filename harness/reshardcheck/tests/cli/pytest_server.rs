//! `host` and `init pytest`. The plugin's own tests, in Python, drive `host` through pytest.

use serde_json::{Value, json};

use crate::TestFolder;

/// What the host says to a plugin that writes these lines.
fn converse(work: &TestFolder, lines: &[Value], status: i32) -> Vec<Value> {
    let lines: Vec<String> = lines.iter().map(Value::to_string).collect();
    work.write("input", lines.join("\n"));
    let ran = work.sh("rc host < input").exits(status);
    assert!(work.names("tmp").is_empty());
    ran.stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn a_job_is_staged_and_its_reply_is_judged() {
    let work = TestFolder::new();
    work.write("known.txt", "scalar wrong\n");
    let lines = [
        json!({"start": ["--filter=scalar", "--baseline=known.txt"]}),
        json!({"judge": "scalar"}),
        json!({"reply": {"id": 0, "status": "done"}}),
        json!({"judge": "scalar"}),
        json!({"reply": {"id": 0, "status": "rejected"}}),
    ];
    let said = converse(&work, &lines, 0);
    assert_eq!(said[0]["hello"]["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(said[1]["cases"]["items"][0]["known_failure"], "wrong");
    assert_eq!(said[2]["job"]["case"], "scalar");
    assert_eq!(said[3]["result"]["status"], "known_failure");
    assert_eq!(said[5]["result"]["status"], "raised");
}

#[test]
fn verdicts_so_far_reach_the_baseline_when_pytest_leaves_in_a_job() {
    let work = TestFolder::new();
    let lines = [
        json!({"start": ["--filter=scalar*", "--baseline=known.txt", "--update-baseline"]}),
        json!({"judge": "scalar"}),
        json!({"reply": {"id": 0, "status": "error"}}),
        json!({"judge": "scalar"}),
        json!("quit"),
    ];
    converse(&work, &lines, 2);
    assert!(work.read("known.txt").contains("\nscalar crashed\n"));
}

#[test]
fn init_pytest_keeps_a_backend_and_replaces_nothing() {
    let work = TestFolder::new();
    work.sh("rc init pytest new")
        .exits(0)
        .prints("pytest new/test_reshard.py");
    assert_eq!(work.names("new"), ["backend.py", "test_reshard.py"]);
    work.write("backend.py", "mine");
    work.sh("rc init pytest").exits(0);
    work.sh("rc init pytest")
        .exits(2)
        .complains("test_reshard.py already exists");
    assert_eq!(work.read("backend.py"), "mine");
}
