//! Files that the first release wrote, in `tests/released`. They must never be regenerated.

use crate::{Desk, repository};

const SELECTION: &str = "--filter chunk-uneven-merge --filter bad-cut-byte-even";

fn with_released_files() -> Desk {
    let desk = Desk::new();
    let files = repository("harness/reshardcheck/tests/released/.");
    let copied = desk.command("cp").arg("-R").arg(files).arg(".").status();
    assert!(copied.unwrap().success());
    desk
}

#[test]
fn a_report_opens_whole() {
    let desk = with_released_files();
    desk.sh("rc report report.json --json again.json --html page.html --markdown table.md")
        .exits(0);
    let again = desk.json("again.json");
    let released = desk.json("report.json");
    for (case, released) in (0..).zip(released["cases"].as_array().unwrap()) {
        for (field, value) in released.as_object().unwrap() {
            assert_eq!(&again["cases"][case][field], value, "{field}");
        }
    }
    assert!(desk.read("page.html").contains("chunk-uneven-merge"));
}

#[test]
fn a_baseline_holds_and_is_updated_to_itself() {
    let desk = with_released_files();
    let released = desk.read("baseline.txt");
    let run = format!("rc run {SELECTION} --baseline baseline.txt");
    desk.sh(&format!("{run} -- sh flawed.sh {{source}} {{output}}"))
        .exits(0);
    desk.sh(&run).exits(1);
    desk.sh(&format!(
        "{run} --update-baseline -- sh flawed.sh {{source}} {{output}}"
    ))
    .exits(0);
    assert_eq!(desk.read("baseline.txt"), released);
}

#[test]
fn a_saved_digest_still_equals_its_checkpoint() {
    let desk = with_released_files();
    desk.sh("rc diff digest.json state.ckpt").exits(0);
    desk.sh("rc diff digest.json job").exits(1);
}

#[test]
fn a_job_is_resharded() {
    let desk = with_released_files();
    desk.copy_case("cuts/chunk-uneven-merge", "case");
    desk.sh("rc reshard job merged && rc diff merged case")
        .exits(0);
}
