//! JSON, JUnit, Markdown and HTML, and split runs.

use crate::Desk;

#[test]
fn parts_merge_into_the_bytes_of_one_run() {
    let desk = Desk::new();
    let run = |more: &str| {
        desk.sh(&format!("rc run --filter 'scalar*' {more} -- sh -c 'echo $$ >&2; cp \"$1\"/*0.safetensors \"$2\"/model.safetensors' sh {{source}} {{output}}"))
    };
    run("--json whole.json --jobs 1").exits(1);
    (1..=3).for_each(|part| drop(run(&format!("--partition {part}/3 --json {part}.json"))));
    desk.sh("rc report 3.json 1.json 2.json --json merged.json")
        .exits(0);
    assert_eq!(desk.read("merged.json"), desk.read("whole.json"));

    desk.sh("rc report 1.json 3.json")
        .exits(1)
        .complains("missing part 2/3");
    desk.sh("rc report 1.json 2.json 2.json 3.json")
        .exits(1)
        .complains("2/3 is repeated");
    run("--filter single-rank --partition 2/3 --json other.json");
    desk.sh("rc report 1.json other.json 3.json")
        .exits(1)
        .complains("another corpus");
    desk.edit_json("2.json", |part| {
        drop(part["cases"].as_array_mut().unwrap().pop())
    });
    desk.sh("rc report 1.json 2.json 3.json")
        .exits(1)
        .complains("but the run had");
    desk.sh("rc report whole.json --html whole.json")
        .exits(2)
        .complains("would be overwritten");
    desk.sh("rc run --partition 0/3").exits(2);
}

#[test]
fn built_in_cases_and_their_folders_give_one_report() {
    let desk = Desk::new();
    let cases = crate::repository("cases");
    desk.sh(&format!(
        "rc run --quick --json a.json && rc run --quick --cases '{}' --json b.json",
        cases.display()
    ))
    .exits(0);
    assert_eq!(desk.read("a.json"), desk.read("b.json"));
}

#[test]
fn junit_counts_and_escapes() {
    let desk = Desk::new();
    desk.sh("rc run --filter scalar --junit out.xml -- sh -c 'printf \"<b>]]>\\001\" >&2'")
        .exits(1);
    let xml = desk.read("out.xml");
    assert!(
        xml.contains("failures=\"1\"") && xml.contains("&lt;b&gt;]]&gt;") && !xml.contains('\u{1}'),
        "{xml}"
    );
    desk.sh("rc run --filter scalar --junit out.xml -- sh -c 'exit 77'")
        .exits(2);
    assert!(desk.read("out.xml").contains("<skipped"));
}
