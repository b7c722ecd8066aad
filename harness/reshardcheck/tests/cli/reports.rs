//! JSON, JUnit, Markdown and HTML, and split runs.

use reshardcheck_report::Report;
use reshardcheck_runner::protocol::{Hello, JobRequest, Reply};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::TestFolder;
use crate::backends::worker;
use crate::published::published;

/// One line of the worker protocol.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Protocol {
    Hello(Hello),
    Request(Box<JobRequest>),
    Reply(Reply),
}

#[test]
fn parts_merge_into_the_bytes_of_one_run() {
    let work = TestFolder::new();
    let run = |more: &str| {
        work.sh(&format!("rc run --filter 'scalar*' {more} -- sh -c 'echo $$ >&2; cp \"$1\"/*0.safetensors \"$2\"/model.safetensors' sh {{source}} {{output}}"))
    };
    run("--json whole.json --jobs 1").exits(1);
    for part in 1..=3 {
        run(&format!("--partition {part}/3 --json {part}.json"));
    }
    work.sh("rc report 3.json 1.json 2.json --json merged.json")
        .exits(0);
    assert_eq!(work.read("merged.json"), work.read("whole.json"));

    work.sh("rc report 1.json 3.json")
        .exits(1)
        .complains("missing part 2/3");
    work.sh("rc report 1.json 2.json 2.json 3.json")
        .exits(1)
        .complains("2/3 is repeated");
    run("--filter single-rank --partition 2/3 --json other.json");
    work.sh("rc report 1.json other.json 3.json")
        .exits(1)
        .complains("another corpus");
    work.edit_json("2.json", |part| {
        drop(part["cases"].as_array_mut().unwrap().pop())
    });
    work.sh("rc report 1.json 2.json 3.json")
        .exits(1)
        .complains("but the run had");
    work.sh("rc report whole.json --html whole.json")
        .exits(2)
        .complains("would be overwritten");
    work.sh("rc run --partition 0/3").exits(2);
}

#[test]
fn built_in_cases_and_their_folders_give_one_report() {
    let work = TestFolder::new();
    let cases = crate::repository("cases");
    work.sh(&format!(
        "rc run --filter 'chunk-*' --json a.json && rc run --filter 'chunk-*' --cases '{}' --json b.json",
        cases.display()
    ))
    .exits(0);
    assert_eq!(work.read("a.json"), work.read("b.json"));
}

#[test]
fn junit_counts_and_escapes() {
    let work = TestFolder::new();
    work.sh("rc run --filter scalar --junit out.xml -- sh -c 'printf \"<b>]]>\\001\" >&2'")
        .exits(1);
    let xml = work.read("out.xml");
    assert!(
        xml.contains("failures=\"1\"") && xml.contains("&lt;b&gt;]]&gt;") && !xml.contains('\u{1}'),
        "{xml}"
    );
    work.sh("rc run --filter scalar --junit out.xml -- sh -c 'exit 77'")
        .exits(2);
    assert!(work.read("out.xml").contains("<skipped"));
}

#[test]
fn a_junit_failure_has_its_diagnosis_in_its_text_too() {
    let work = TestFolder::new();
    work.sh("rc run --filter scalar --junit out.xml -- true {source} {output}")
        .exits(1);
    let xml = work.read("out.xml");
    let (_, failure) = xml.split_once("<failure").unwrap();
    let (attributes, text) = failure.split_once('>').unwrap();
    assert!(attributes.contains("was not written"), "{xml}");
    assert!(text.contains("was not written"), "{xml}");
    assert!(text.contains("rerun: reshardcheck run"), "{xml}");
}

#[test]
fn the_schemas_are_current_and_fit_a_real_run() {
    let is_report = published::<Report>("report", SchemaSettings::draft2020_12());
    let is_line = published::<Protocol>("protocol", SchemaSettings::draft2020_12());
    let work = TestFolder::new();
    worker(
        &work,
        r#"if [ "$id" = 2 ]; then reply unsupported; else work; fi"#,
    );
    let cases = "--filter scalar --filter single-rank --filter bad-gap-last-even";
    let ran = work.sh(&format!(
        "rc run {cases} --cast float32 --json r.json --trace --worker -- sh worker.sh"
    ));
    assert!(is_report(&work.json("r.json")) && !is_report(&json!({})));

    let is_on_the_wire = |line: &&str| line.starts_with("runner: ") || line.starts_with("worker: ");
    let parse = |line: &str| serde_json::from_str(&line["runner: ".len()..]).unwrap();
    let lines: Vec<Value> = ran
        .stderr
        .lines()
        .filter(is_on_the_wire)
        .map(parse)
        .collect();
    assert!(lines.len() > 10 && lines.iter().all(&is_line));
    assert!(!is_line(&json!({"id": 1, "status": "fine"})));
}
