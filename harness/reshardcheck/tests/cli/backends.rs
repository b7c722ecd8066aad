//! Commands and workers, well behaved and not.

use crate::{BINARY, Desk, eventually};

/// A damaged case and, after it, its control and another valid case.
const THREE: &str = "--filter bad-gap-last-even --filter chunk-even-merge --filter scalar --jobs 1";

/// A worker that does `each` for every request, with `$id`, `$source` and `$output` set.
pub(crate) fn worker(desk: &Desk, each: &str) {
    let script = format!(
        r#"echo '{{"protocol": 1, "name": "shell", "version": "1", "later": true}}'
field() {{ printf %s "$line" | sed "s/.*\"$1\":\"\{{0,1\}}\([^\",]*\).*/\1/"; }}
reply() {{ echo "{{\"id\": $id, \"status\": \"$1\"$2}}"; }}
work() {{ if "$RESHARDCHECK" reshard "$source" "$output" >&2; then reply done; else reply rejected "$1"; fi; }}
while read -r line; do id=$(field id); source=$(field source); output=$(field output); {each}
done"#
    );
    desk.write("worker.sh", script);
}

fn is_running(desk: &Desk, pid_file: &str) -> bool {
    // A zombie has ended; it only waits for a parent to notice.
    let state = desk.sh(&format!("ps -o stat= -p $(cat {pid_file})")).stdout;
    !state.trim().is_empty() && !state.contains('Z')
}

#[test]
fn the_reference_passes_as_a_command() {
    let desk = Desk::new();
    desk.sh("rc run --suite exact,refuse,manifest --quick -- \"$RESHARDCHECK\" reshard {source} {output}")
        .exits(0)
        .prints(" 0 failed, 0 unsupported");
    assert!(desk.names("tmp").is_empty());
}

#[test]
fn true_and_false_pass_nothing() {
    for program in ["true", "false"] {
        Desk::new()
            .sh(&format!(
                "rc run --quick -- {program} {{source}} {{output}}"
            ))
            .exits(1)
            .prints(": 0 passed");
    }
}

#[test]
fn exit_statuses_become_verdicts() {
    let desk = Desk::new();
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
            desk.verdicts(&format!("{THREE} -- sh -c '{script}'")),
            [damaged, valid, valid],
            "{script}"
        );
    }
    desk.sh(&format!("rc run {THREE} -- sh -c 'exit 77'"))
        .exits(2)
        .complains("every case is unsupported");
    assert_eq!(
        desk.verdicts("--filter bad-gap-last-even -- false"),
        ["inconclusive"],
        "the control runs though it is not selected"
    );
}

#[test]
fn a_command_that_hangs_or_floods_times_out_and_leaves_no_process() {
    let desk = Desk::new();
    for script in [
        "trap \"\" TERM; sleep 600 & echo $! > pid; wait",
        "echo $$ > pid; yes >&2 & yes",
    ] {
        assert_eq!(
            desk.verdicts(&format!("--filter scalar --timeout 1 -- sh -c '{script}'")),
            ["timeout"]
        );
        eventually(|| !is_running(&desk, "pid"));
    }
    assert_eq!(
        desk.verdicts("--filter scalar -- sh -c 'sleep 600 & echo $! > pid; exit 1'"),
        ["refused"]
    );
    eventually(|| !is_running(&desk, "pid"));
}

#[test]
fn ctrl_c_ends_the_backend_and_removes_the_scratch() {
    let desk = Desk::new();
    let mut run = desk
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
    eventually(|| desk.path("pid").exists());
    desk.sh(&format!("kill -INT {}", run.id())).exits(0);
    assert_eq!(run.wait().unwrap().code(), Some(130));
    eventually(|| !is_running(&desk, "pid"));
    assert!(desk.names("tmp").is_empty() && !desk.path("r.json").exists());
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
        let desk = Desk::new();
        worker(
            &desk,
            &format!("if [ -e marker ]; then work; else touch marker; {once}; fi"),
        );
        let timeout = if verdict == "timeout" { 3 } else { 60 };
        assert_eq!(
            desk.verdicts(&format!(
                "{THREE} --timeout {timeout} --worker -- sh worker.sh"
            )),
            ["inconclusive", verdict, "pass"],
            "{once}"
        );
    }
}

#[test]
fn a_worker_that_replies_error_is_not_started_again() {
    let desk = Desk::new();
    worker(
        &desk,
        "echo $$ > last; [ -e first ] || cp last first; reply error",
    );
    assert_eq!(
        desk.verdicts(&format!("{THREE} --worker -- sh worker.sh")),
        ["crashed"; 3]
    );
    assert_eq!(desk.read("first"), desk.read("last"));
}

#[test]
fn a_code_counts_in_the_manifest_suite_only() {
    let desk = Desk::new();
    let run = "--suite all --filter bad-extra-shard --filter bad-gap-last-even --filter bad-role-invalid --worker -- sh worker.sh";
    worker(&desk, r#"work ', "code": "DCI_SOURCE_BOUNDARY_VIOLATION"'"#);
    assert_eq!(desk.verdicts(run), ["pass", "pass", "refused"]);
    assert_eq!(
        desk.json("report.json")["backend"],
        serde_json::json!({"name": "shell", "version": "1"})
    );
}

#[test]
fn a_backend_that_will_not_start_gets_one_message() {
    let desk = Desk::new();
    desk.sh("rc run -- ./absent {source} {output}")
        .exits(2)
        .complains("cannot run \"./absent\"");
    desk.sh("rc run --quick --worker -- sh -c 'echo no module named x >&2'")
        .exits(2)
        .complains("no module named x");
    desk.sh("rc run --quick --worker -- echo banner")
        .exits(2)
        .complains("\"banner\"");
    desk.sh("rc run --quick --startup-timeout 0.2 --worker -- sleep 600")
        .exits(2)
        .complains("--startup-timeout");
    desk.sh("rc run --quick --python absent.py")
        .exits(2)
        .complains("init python");
    desk.sh("rc init python && rc run --quick --python backend.py --interpreter ./absent")
        .exits(2)
        .complains("--interpreter");
    desk.sh("rc init python")
        .exits(2)
        .complains("already exists");
}

#[test]
fn trace_shows_the_wire() {
    let desk = Desk::new();
    worker(&desk, "work");
    desk.sh("rc run --filter scalar --trace --worker -- sh worker.sh")
        .exits(0)
        .complains("runner: {\"id\":1")
        .complains("worker: {\"id\": 1, \"status\": \"done\"}");
}
