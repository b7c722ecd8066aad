//! Users' files and finished verdicts survive mistakes and interrupts.

use std::fs::File;
use std::process::Child;

use crate::backends::worker;
use crate::{BINARY, Desk, eventually};

const RUN: &str = "rc run --filter scalar";

#[test]
fn a_report_replaces_only_an_empty_file_or_its_own_kind() {
    let desk = Desk::new();
    desk.sh(&format!(
        "{RUN} --json a.json --junit a.xml && cp a.json b.json"
    ))
    .exits(0);
    desk.write("backend.py", "def reshard(job): ...\n");
    desk.write("config.json", "{}");
    desk.write("index.html", "<!doctype html><title>Mine</title>");
    desk.write("README.md", "# Mine\n");
    desk.write("known.txt", "");
    for (line, file) in [
        ("rc report --html a.json b.json", "a.json"),
        ("rc report a.json --html index.html", "index.html"),
        ("rc report a.json --markdown README.md", "README.md"),
        ("rc report a.json --json config.json", "config.json"),
        ("rc run --json backend.py", "backend.py"),
        ("rc run --junit a.json", "a.json"),
        ("rc run --json a.xml", "a.xml"),
        (
            "rc run --json known.txt --baseline ./known.txt",
            "known.txt",
        ),
        ("rc run --json known.txt --junit known.txt", "known.txt"),
    ] {
        let before = desk.read(file);
        desk.sh(line).exits(2).complains("would be overwritten");
        assert_eq!(desk.read(file), before, "{line}");
    }

    let all = format!(
        "{RUN} --json a.json --junit a.xml && rc report a.json --html known.txt --markdown a.md"
    );
    desk.sh(&format!("{all} && {all}")).exits(0);
}

#[test]
fn streams_and_devices_are_written_through() {
    let desk = Desk::new();
    desk.sh(&format!("{RUN} --json /dev/null --junit /dev/null"))
        .exits(0);
    desk.sh(&format!("mkfifo pipe; cat pipe & {RUN} --json pipe; wait"))
        .prints("reshardcheck.report");
    desk.sh(&format!(
        "echo earlier > log; {RUN} --json /dev/stdout >> log"
    ))
    .exits(0);
    let log = desk.read("log");
    assert!(
        log.starts_with("earlier\n")
            && log.contains("1 passed")
            && log.contains("reshardcheck.report")
    );
}

#[test]
fn destinations_are_checked_before_any_case_is_run() {
    let desk = Desk::new();
    desk.write("file", "");
    for arguments in [
        "run --json absent/r.json",
        "run --junit tmp",
        "run --baseline file/known.txt --update-baseline",
        "fuzz --out file",
        "fuzz --out file/findings",
    ] {
        desk.sh(&format!("rc {arguments} -- touch ran")).exits(2);
        assert!(!desk.path("ran").exists(), "{arguments}");
    }
}

/// A run, through `launcher`, that has passed one case and waits in the second for the file `go`.
fn halfway(desk: &Desk, launcher: &str) -> Child {
    desk.write("known.txt", "# Ours.\n");
    let script = r#"if [ -e first ]; then touch second; until [ -e go ]; do sleep 0.05; done; fi
touch first; "$RESHARDCHECK" reshard "$1" "$2""#;
    let mut run = desk.command(launcher);
    run.args([
        BINARY,
        "run",
        "--filter",
        "scalar",
        "--filter",
        "single-rank",
        "--jobs",
        "1",
    ]);
    run.args([
        "--json",
        "r.json",
        "--junit",
        "r.xml",
        "--baseline",
        "known.txt",
        "--update-baseline",
    ]);
    run.args(["--", "sh", "-c", script, "sh", "{source}", "{output}"]);
    let run = run
        .stdout(File::create(desk.path("out")).unwrap())
        .spawn()
        .unwrap();
    eventually(|| desk.path("second").exists());
    run
}

#[test]
fn an_interrupted_run_reports_what_it_judged() {
    for signal in ["INT", "TERM"] {
        let desk = Desk::new();
        let mut run = halfway(&desk, "env");
        desk.sh(&format!("kill -{signal} {}", run.id())).exits(0);
        assert_eq!(run.wait().unwrap().code(), Some(130));
        assert!(
            desk.read("out")
                .contains("1 passed, 0 failed, 0 unsupported, 1 not run")
        );
        let report = desk.json("r.json");
        assert_eq!(report["cases"].as_array().unwrap().len(), 1);
        assert_eq!(report["incomplete"]["cases_left"], 1);
        assert!(desk.read("r.xml").contains("errors=\"1\""));
        assert_eq!(desk.read("known.txt"), "# Ours.\n");
        assert!(desk.names("tmp").is_empty());
    }
}

#[test]
fn a_run_under_nohup_survives_a_hangup() {
    let desk = Desk::new();
    let mut run = halfway(&desk, "nohup");
    desk.sh(&format!("kill -HUP {}; sleep 0.2; touch go", run.id()))
        .exits(0);
    assert_eq!(run.wait().unwrap().code(), Some(0));
}

#[test]
fn a_baseline_that_can_no_longer_be_written_costs_no_verdict() {
    let desk = Desk::new();
    let mut run = halfway(&desk, "env");
    desk.sh("rm known.txt; mkdir known.txt; touch go").exits(0);
    assert_eq!(run.wait().unwrap().code(), Some(2));
    assert_eq!(desk.json("r.json")["cases"].as_array().unwrap().len(), 2);
}

#[test]
fn a_worker_that_will_not_restart_costs_no_verdict() {
    let desk = Desk::new();
    worker(
        &desk,
        r#"if [ "$id" = 1 ]; then work; else rm worker.sh; exit; fi"#,
    );
    desk.sh("rc run --filter 'chunk-*' --jobs 1 --json r.json --worker -- sh worker.sh")
        .exits(2)
        .prints("1 passed, 1 failed (1 crashed)")
        .complains("will not start");
    assert_eq!(desk.json("r.json")["cases"].as_array().unwrap().len(), 2);
}

#[test]
fn an_interrupt_while_shrinking_keeps_the_finding() {
    let desk = Desk::new();
    let script = "[ -e first ] && kill -INT $PPID && sleep 600; touch first";
    desk.sh(&format!(
        "rc fuzz --suite exact --out found -- sh -c '{script}'"
    ))
    .exits(130)
    .prints("rerun:");
    desk.sh("rc run --cases found -- true").exits(1);
}

#[test]
fn files_of_gigabytes_are_refused_unread() {
    let desk = Desk::new();
    File::create(desk.path("huge"))
        .unwrap()
        .set_len(8 << 30)
        .unwrap();
    for arguments in [
        "run --baseline huge",
        "run --baseline /dev/zero",
        "report huge",
        "run --json huge",
    ] {
        desk.sh(&format!("rc {arguments}"))
            .exits(2)
            .complains("is too large: the limit");
    }
}
