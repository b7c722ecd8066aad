//! Commands and workers, well behaved and not.

use crate::{BINARY, TestFolder, eventually};

/// A damaged case and, after it, its control and another valid case.
const THREE: &str = "--filter bad-gap-last-even --filter chunk-even-merge --filter scalar --jobs 1";

/// A worker that does `each` for every request, with `$id`, `$source` and `$output` set.
pub(crate) fn worker(work: &TestFolder, each: &str) {
    let script = format!(
        r#"echo '{{"protocol": 1, "name": "shell", "version": "1", "later": true}}'
field() {{ printf %s "$line" | sed "s/.*\"$1\":\"\{{0,1\}}\([^\",]*\).*/\1/"; }}
reply() {{ echo "{{\"id\": $id, \"status\": \"$1\"$2}}"; }}
work() {{ if "$RESHARDCHECK" reshard "$source" "$output" >&2; then reply done; else reply rejected "$1"; fi; }}
while read -r line; do id=$(field id); source=$(field source); output=$(field output); {each}
done"#
    );
    work.write("worker.sh", script);
}

fn is_running(work: &TestFolder, pid_file: &str) -> bool {
    // A zombie has ended; it only waits for a parent to notice.
    let state = work.sh(&format!("ps -o stat= -p $(cat {pid_file})")).stdout;
    !state.trim().is_empty() && !state.contains('Z')
}

#[test]
fn the_reference_passes_as_a_command() {
    let work = TestFolder::new();
    work.sh("rc run --suite exact,refuse,manifest --quick -- \"$RESHARDCHECK\" reshard {source} {output}")
        .exits(0)
        .prints(" 0 failed, 0 unsupported");
    assert!(work.names("tmp").is_empty());
}

#[test]
fn true_and_false_pass_nothing() {
    for program in ["true", "false"] {
        TestFolder::new()
            .sh(&format!(
                "rc run --quick -- {program} {{source}} {{output}}"
            ))
            .exits(1)
            .prints(": 0 passed");
    }
}

#[test]
fn exit_statuses_become_verdicts() {
    let work = TestFolder::new();
    for (script, damaged, valid) in [
        ("exit 0", "accepted", "wrong"),
        ("exit 1", "inconclusive", "refused"),
        ("exit 125", "inconclusive", "refused"),
        ("exit 77", "unsupported", "unsupported"),
        ("exit 101", "crashed", "crashed"),
        ("exit 126", "crashed", "crashed"),
        ("kill -SEGV $$", "crashed", "crashed"),
    ] {
        assert_eq!(
            work.verdicts(&format!("{THREE} -- sh -c '{script}'")),
            [damaged, valid, valid],
            "{script}"
        );
    }
    work.sh(&format!("rc run {THREE} -- sh -c 'exit 77'"))
        .exits(2)
        .complains("every case is unsupported");
    assert_eq!(
        work.verdicts("--filter bad-gap-last-even -- false"),
        ["inconclusive"],
        "the control runs though it is not selected"
    );
}

#[test]
fn a_command_that_hangs_or_floods_times_out_and_leaves_no_process() {
    let work = TestFolder::new();
    for script in [
        "trap \"\" TERM; sleep 600 & echo $! > pid; wait",
        "echo $$ > pid; yes >&2 & yes",
    ] {
        assert_eq!(
            work.verdicts(&format!("--filter scalar --timeout 1 -- sh -c '{script}'")),
            ["timeout"]
        );
        eventually(|| !is_running(&work, "pid"));
    }
    assert_eq!(
        work.verdicts("--filter scalar -- sh -c 'sleep 600 & echo $! > pid; exit 1'"),
        ["refused"]
    );
    eventually(|| !is_running(&work, "pid"));
}

#[test]
fn ctrl_c_ends_the_backend_and_removes_the_scratch() {
    let work = TestFolder::new();
    let mut run = work
        .command(BINARY)
        .args([
            "run",
            "--filter",
            "scalar",
            "--json",
            "r.json",
            "--",
            "sh",
            "-c",
            "sleep 600 & echo $! > p; mv p pid; wait",
            "{source}{output}",
        ])
        .spawn()
        .unwrap();
    eventually(|| work.path("pid").exists());
    work.sh(&format!("kill -INT {}", run.id())).exits(0);
    assert_eq!(run.wait().unwrap().code(), Some(130));
    eventually(|| !is_running(&work, "pid"));
    assert!(work.names("tmp").is_empty() && !work.path("r.json").exists());
}

#[test]
fn a_worker_is_restarted_after_each_misbehaviour_and_the_run_goes_on() {
    for (once, verdict) in [
        ("exit 0", "crashed"),
        ("sleep 600 & kill -9 $$", "crashed"),
        ("echo hello", "crashed"),
        ("yes", "crashed"),
        ("tr -d '\\n' < /dev/zero", "crashed"),
        ("id=99; reply done", "crashed"),
        ("reply error", "crashed"),
        ("reply error; exit", "crashed"),
        ("reply maybe", "crashed"),
        ("sleep 600", "timeout"),
        ("reply done", "wrong"),
    ] {
        let work = TestFolder::new();
        worker(
            &work,
            &format!("if [ -e marker ]; then work; else touch marker; {once}; fi"),
        );
        let timeout = if verdict == "timeout" { 3 } else { 60 };
        assert_eq!(
            work.verdicts(&format!(
                "{THREE} --timeout {timeout} --worker -- sh worker.sh"
            )),
            ["inconclusive", verdict, "pass"],
            "{once}"
        );
    }
}

#[test]
fn a_worker_that_replies_error_is_not_started_again() {
    let work = TestFolder::new();
    worker(
        &work,
        "echo $$ > last; [ -e first ] || cp last first; reply error",
    );
    assert_eq!(
        work.verdicts(&format!("{THREE} --worker -- sh worker.sh")),
        ["crashed"; 3]
    );
    assert_eq!(work.read("first"), work.read("last"));
}

#[test]
fn a_code_counts_in_the_manifest_suite_only() {
    let work = TestFolder::new();
    let run = "--suite all --filter bad-extra-shard --filter bad-gap-last-even --filter bad-role-invalid --worker -- sh worker.sh";
    worker(&work, r#"work ', "code": "DCI_SOURCE_BOUNDARY_VIOLATION"'"#);
    assert_eq!(work.verdicts(run), ["pass", "pass", "refused"]);
    assert_eq!(
        work.json("report.json")["backend"],
        serde_json::json!({"name": "shell", "version": "1"})
    );
}

#[test]
fn a_backend_that_will_not_start_gets_one_message() {
    let work = TestFolder::new();
    work.sh("rc run -- ./absent {source} {output}")
        .exits(2)
        .complains("cannot run \"./absent\"");
    work.sh("rc run --quick --worker -- sh -c 'echo no module named x >&2'")
        .exits(2)
        .complains("no module named x");
    work.sh("rc run --quick --worker -- echo banner")
        .exits(2)
        .complains("\"banner\"");
    work.sh("rc run --quick --startup-timeout 0.2 --worker -- sleep 600")
        .exits(2)
        .complains("--startup-timeout");
    work.sh("rc run --quick --python absent.py")
        .exits(2)
        .complains("init python");
    work.sh("rc init python && rc run --quick --python backend.py --interpreter ./absent")
        .exits(2)
        .complains("--interpreter");
    work.sh("rc init python")
        .exits(2)
        .complains("already exists");
}

#[test]
fn trace_shows_the_wire() {
    let work = TestFolder::new();
    worker(&work, "work");
    work.sh("rc run --filter scalar --trace --worker -- sh worker.sh")
        .exits(0)
        .complains("runner: {\"id\":1")
        .complains("worker: {\"id\": 1, \"status\": \"done\"}");
}
