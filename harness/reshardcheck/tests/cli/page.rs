//! The results page and its Markdown, as text. `.ci/page` tests the page in a browser.

use serde_json::json;

use crate::TestFolder;

/// Writes a report of the released form, whose cases are given as "ID SUITE VERDICT MESSAGE".
fn write_report(work: &TestFolder, file: &str, backend: &str, cases: &[&str]) {
    let case = |line: &&str| {
        let words: Vec<&str> = line.splitn(4, ' ').collect();
        let message = words.get(3).unwrap_or(&"");
        json!({"id": words[0], "suite": words[1], "verdict": words[2], "message": message, "features": []})
    };
    let report = json!({
        "schema_id": "reshardcheck.report",
        "schema_version": "1.0.0",
        "backend": {"name": backend, "version": "1"},
        "corpus_digest": format!("sha256:{}", "0".repeat(64)),
        "cases": cases.iter().map(case).collect::<Vec<_>>(),
    });
    work.write(file, report.to_string());
}

#[test]
fn each_kind_of_failure_has_its_own_column() {
    let work = TestFolder::new();
    let mixed = [
        "a exact wrong",
        "b exact refused",
        "c exact crashed",
        "d refuse accepted",
        "e refuse accepted",
        "f refuse accepted",
        "g refuse timeout",
        "h refuse inconclusive",
        "i exact unsupported no padding",
        "j exact unsupported no padding",
        "k exact pass",
    ];
    write_report(&work, "1.json", "mixed", &mixed);
    write_report(
        &work,
        "2.json",
        "loud",
        &["a exact pass", "b exact refused"],
    );
    write_report(
        &work,
        "3.json",
        "idle",
        &["a exact unsupported", "b exact crashed"],
    );
    work.sh("rc report 1.json 2.json 3.json")
        .exits(0)
        .prints("Yes in 1 of 3 runs: mixed.")
        .prints("| mixed 1 | **Yes** (4 of 6 sound cases judged) | **1** | 2 | 3 | 1 | 0 | 1 | 3 of 11 |")
        .prints("| loud 1 | Not seen (2 of 2 sound cases judged) | 0 | 1 | 0 | 0 | 0 | 1 | 0 of 2 |")
        .prints("| idle 1 | Unknown (no output to judge) |")
        .prints("| Not judged | 2 | no padding | i |");
}

#[test]
fn a_bundled_adapter_gets_its_line_and_its_causes() {
    let work = TestFolder::new();
    write_report(
        &work,
        "run.json",
        "torch-consolidate",
        &["scalar exact wrong"],
    );
    work.sh("rc report run.json --library-bugs bugs.md")
        .prints("Drives: ")
        .prints("into zero](<bugs.md#");
}

#[test]
fn two_versions_show_what_changed_and_text_stays_text() {
    let work = TestFolder::new();
    let hostile = "<script>alert(1)</script> | [x](y) \u{1b}[31m\n# {{ 7 * 7 }}";
    write_report(&work, "old.json", "mine", &["scalar exact pass"]);
    write_report(
        &work,
        "new.json",
        "mine",
        &[&format!("scalar exact wrong {hostile}")],
    );
    work.edit_json("new.json", |report| {
        report["backend"]["version"] = hostile.into()
    });
    let ran = work
        .sh("rc report old.json new.json --html page.html --markdown page.md")
        .exits(0);
    let html = work.read("page.html");
    let markdown = work.read("page.md");
    assert!(markdown.contains("| scalar | pass | wrong |"));
    assert!(markdown.contains("&lt;/script&gt; \\| \\[x\\](y)"));
    assert!(html.contains(">scalar</a></th><td>pass</td><td>wrong</td>"));
    assert!(html.contains("&lt;script&gt;") && html.contains("7 * 7"));
    for text in [html, markdown, ran.stdout.replace("<script>", "")] {
        assert!(!text.contains("<script>alert") && !text.contains('\u{1b}'));
    }
}

#[test]
fn a_run_that_stopped_early_says_so() {
    let work = TestFolder::new();
    write_report(&work, "run.json", "mine", &["a exact pass"]);
    work.edit_json("run.json", |report| {
        report["incomplete"] = json!({"reason": "interrupted", "cases_left": 9});
    });
    work.sh("rc report run.json")
        .prints("| mine 1 | Not seen (1 of 1 sound case judged; not every case was run) |")
        .prints("The run stopped with 9 cases to go: interrupted");
}
