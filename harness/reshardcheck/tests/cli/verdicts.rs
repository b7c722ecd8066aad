//! Wrong backends that must not pass, and right ones that must not be blamed.

use crate::backends::worker;
use crate::{BINARY, CommandResult, TestFolder, eventually};

const DAMAGED: &str = "--filter bad-gap-last-even";
const RESHARD: &str = r#""$RESHARDCHECK" reshard "$1" "$2""#;

/// The arguments for a shell script as a command, with the source in `$1` and the output in `$2`.
fn script(body: &str) -> String {
    format!("-- sh -c '{body}' sh {{source}} {{output}}")
}

pub(crate) fn rerun_of(ran: &CommandResult) -> &str {
    let mut lines = ran.stdout.lines();
    lines
        .find_map(|line| line.strip_prefix("  rerun: "))
        .unwrap()
}

#[test]
fn a_rejection_counts_only_if_the_control_passes_afterwards() {
    let work = TestFolder::new();
    for breaks_down in [
        r#"if [ -z "$broken" ] && "$RESHARDCHECK" reshard "$source" "$output" >&2; then reply done; else broken=1; reply rejected; fi"#,
        r#"if [ "$id" = 1 ]; then work; else reply rejected; fi"#,
        r#"if [ "$id" = 1 ]; then work; else reply rejected; exit; fi"#,
    ] {
        worker(&work, breaks_down);
        let verdicts = work.verdicts(&format!("{DAMAGED} --worker -- sh worker.sh"));
        assert_eq!(verdicts, ["inconclusive"], "{breaks_down}");
    }
    let leaves_a_lock = script(&format!("mkdir lock && {RESHARD} && rmdir lock"));
    assert_eq!(
        work.verdicts(&format!("{DAMAGED} {leaves_a_lock}")),
        ["inconclusive"]
    );
}

#[test]
fn the_source_must_survive_any_answer() {
    let work = TestFolder::new();
    for (harm, status, change) in [
        (r#"rm -r "$1""#, 1, "was removed"),
        (r#"echo >> "$1/job.json""#, 1, "\"job.json\" was altered"),
        (r#"touch "$1/FAILED""#, 77, "\"FAILED\" was added"),
    ] {
        let backend = script(&format!("{RESHARD} || {{ {harm}; exit {status}; }}"));
        work.sh(&format!("rc run {DAMAGED} {backend}"))
            .exits(1)
            .prints("1 wrong")
            .prints(change);
    }
}

#[test]
fn a_backend_that_dies_at_once_is_said_not_to_run() {
    let work = TestFolder::new();
    let backend = script("echo ModuleNotFoundError: torch >&2; exit 1");
    let ran = work
        .sh(&format!("rc run --filter 'chunk-*' {DAMAGED} {backend}"))
        .exits(1)
        .prints("The backend does not run")
        .prints("| ModuleNotFoundError: torch");
    assert_eq!(ran.stdout.matches("rerun:").count(), 1);
    work.sh(&format!("rc run {DAMAGED} {backend}"))
        .prints("The backend does not run")
        .prints("| ModuleNotFoundError: torch");

    let writes_zeros = script(r#"head -c 9 /dev/zero > "$2/model.safetensors""#);
    let ran = work
        .sh(&format!("rc run --filter scalar {writes_zeros}"))
        .exits(1);
    assert!(!ran.stdout.contains("does not run"));
}

#[test]
fn each_rejection_is_recorded_with_what_it_said() {
    let work = TestFolder::new();
    let backend = script(&format!(
        r#"{RESHARD} || {{ echo "IndexError in $1" >&2; exit 3; }}"#
    ));
    assert_eq!(
        work.verdicts(&format!("{DAMAGED} --junit out.xml {backend}")),
        ["pass"]
    );
    let said = "it exited with status 3: IndexError in {source}";
    assert_eq!(
        work.json("report.json")["cases"][0]["rejection"]["message"],
        said
    );
    assert!(work.read("out.xml").contains(said));
}

#[test]
fn a_failure_from_an_earlier_job_gets_a_line_that_fails() {
    let work = TestFolder::new();
    // Once it has had a job with a scalar, it writes nothing.
    worker(
        &work,
        r#"if [ -n "$stale" ]; then reply done; continue; fi
if grep -q '"global_shape":\[\]' "$source/job.json"; then stale=1; fi; work"#,
    );
    let run = "rc run --filter 'chunk-even-*' --filter scalar --filter single-rank --jobs 1 --json r.json";
    let ran = work
        .sh(&format!("{run} --worker -- sh worker.sh"))
        .exits(1)
        .prints("--filter single-rank --after scalar --worker");
    work.sh(rerun_of(&ran)).exits(1).prints("wrong single-rank");
    work.sh("rc run --filter single-rank --worker -- sh worker.sh")
        .exits(0);
    assert!(work.read("r.json").contains("--after scalar"));
}

#[test]
fn a_failure_that_will_not_come_again_is_said_to_be_so() {
    let work = TestFolder::new();
    worker(
        &work,
        r#"if [ "$id" = 2 ] && mkdir once; then reply done; else work; fi"#,
    );
    work.sh("rc run --filter scalar --filter single-rank --jobs 1 --worker -- sh worker.sh")
        .exits(1)
        .prints("not deterministic");
}

#[test]
fn a_broken_case_is_in_every_report() {
    let work = TestFolder::new();
    work.copy_case("shapes/scalar", "cases/scalar");
    work.write("cases/torn/case.json", "{");
    work.sh("rc run --cases cases --json r.json --junit r.xml")
        .exits(2)
        .prints("1 passed, 0 failed, 0 unsupported, 1 broken");
    assert_eq!(work.json("r.json")["broken"][0]["id"], "torn");
    let xml = work.read("r.xml");
    assert!(
        xml.contains("errors=\"1\"") && xml.contains("name=\"torn\""),
        "{xml}"
    );
}

#[test]
fn a_parent_that_ignores_sigchld_changes_nothing() {
    let ignoring = "import os, signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.execv(sys.argv[1], sys.argv[1:])";
    let backend = script(RESHARD);
    TestFolder::new()
        .sh(&format!(
            r#"python3 -c '{ignoring}' "$RESHARDCHECK" run --filter scalar {DAMAGED} {backend}"#
        ))
        .exits(0)
        .prints("2 passed");
}

#[test]
fn time_spent_suspended_does_not_count() {
    let work = TestFolder::new();
    let waits = format!("{RESHARD}; touch started; until [ -e resumed ]; do sleep 0.05; done");
    let mut run = work.command(BINARY);
    run.args([
        "run",
        "--filter",
        "scalar",
        "--timeout",
        "3",
        "--",
        "sh",
        "-c",
        &waits,
    ]);
    let mut run = run.args(["sh", "{source}", "{output}"]).spawn().unwrap();
    eventually(|| work.path("started").exists());
    let id = run.id();
    work.sh(&format!(
        "kill -STOP {id}; sleep 3.2; kill -CONT {id}; sleep 0.2; touch resumed"
    ))
    .exits(0);
    assert_eq!(run.wait().unwrap().code(), Some(0));
}

#[test]
#[ignore = "mounts a small disk, which needs user namespaces"]
fn a_full_scratch_disk_gives_no_verdict() {
    let work = TestFolder::new();
    let fills = r#"cat /dev/zero > "$2/model.safetensors""#;
    for body in [
        fills,
        &format!(r#"{fills}; rm "$2"/*; exit 1"#),
        &format!("{fills}; exit 0"),
    ] {
        let run = format!(
            r#""$RESHARDCHECK" run --filter scalar --scratch tmp {}"#,
            script(body)
        );
        work.write(
            "small.sh",
            format!("mount -t tmpfs -o size=1m tmpfs tmp && {run}"),
        );
        work.sh("unshare --map-root-user --mount sh small.sh")
            .exits(2)
            .complains("no space is left");
    }
}
