//! What a backend is given, what counts as wrong, and how a failure is shown.

use crate::Desk;

/// The reference, followed by some mischief in which `$1` is the source and `$2` the output.
fn then(mischief: &str) -> String {
    format!(
        "-- sh -c '\"$RESHARDCHECK\" reshard \"$1\" \"$2\" && cd \"$2\" && {mischief}' sh {{source}} {{output}}"
    )
}

#[test]
fn a_job_gives_nothing_away() {
    let desk = Desk::new();
    desk.sh(
        "rc run --filter bad-gap-last-even --keep kept -- sh -c 'echo \"$0\" >> paths' {source}",
    )
    .exits(1);
    assert_eq!(
        desk.names("kept"),
        ["bad-gap-last-even", "chunk-even-merge"]
    );
    assert_eq!(
        desk.names("kept/chunk-even-merge/source"),
        [
            "job.json",
            "rank-00000.safetensors",
            "rank-00001.safetensors"
        ]
    );
    let seen = desk.read("kept/bad-gap-last-even/source/job.json") + &desk.read("paths");
    assert!(
        ["gap", "chunk-even", "oracle", "expect", "refused"]
            .iter()
            .all(|word| !seen.contains(word)),
        "{seen}"
    );
    desk.sh("rc run --filter chunk-even-merge --keep kept")
        .exits(0);
    assert!(
        desk.path("kept/chunk-even-merge.2/output/model.safetensors")
            .exists(),
        "earlier kept folders stay"
    );
}

#[test]
fn anything_but_the_exact_output_is_wrong() {
    let desk = Desk::new();
    desk.copy_case("cuts/chunk-even-merge", "case");
    for (mischief, message) in [
        ("rm model.safetensors", "was not written"),
        (
            "mv model.safetensors real && ln -s real model.safetensors",
            "is a link",
        ),
        (
            "rm model.safetensors && mkfifo model.safetensors",
            "special file",
        ),
        ("echo >> model.safetensors", "unreadable"),
        (
            "dd if=/dev/null of=model.safetensors bs=1048576 seek=100000",
            "unreadable",
        ),
        (
            "printf \"\\377\\377\\377\\377\\377\\377\\377\\177{\" > model.safetensors",
            "unreadable",
        ),
        (
            "cp \"$1/rank-00000.safetensors\" model.safetensors",
            "is float32 [2, 3], expected float32 [4, 3]",
        ),
        (
            "cp model.safetensors extra.safetensors",
            "not in the target",
        ),
        ("echo >> \"$1/rank-00001.safetensors\"", "was altered"),
        ("rm \"$1/job.json\"", "was removed"),
        ("touch \"$1/lock\"", "was added"),
    ] {
        desk.sh(&format!("rc run --cases case {}", then(mischief)))
            .exits(1)
            .prints("1 wrong")
            .prints(message);
    }
    desk.sh(&format!(
        "rc run --cases case {}",
        then("touch notes.txt && chmod 500 . \"$1\"")
    ))
    .exits(0);
    desk.sh("rc validate case").exits(0);
    assert!(desk.names("tmp").is_empty());
}

#[test]
fn a_failure_says_what_differs_and_its_command_reruns_it() {
    let desk = Desk::new();
    desk.copy_case("cuts/world2-uneven-1d", "it's here");
    desk.edit_json("it's here/case.json", |case| {
        case["case_id"] = "-odd [id] $(touch pwned) *\\".into()
    });
    let mischief = then(
        "echo last words >&2 && printf \"\\011\" | dd of=model.safetensors bs=1 seek=104 conv=notrunc 2>/dev/null",
    );
    let ran = desk
        .sh(&format!("rc run --cases \"it's here\" {mischief}"))
        .exits(1);
    let ran = ran
        .prints("tensor \"model.weight\"")
        .prints("model.safetensors")
        .prints("at [3] expected 3, got 9")
        .prints("| last words")
        .prints("...X...");
    let rerun = ran
        .stdout
        .lines()
        .find_map(|line| line.strip_prefix("  rerun: "))
        .unwrap();
    assert_eq!(desk.sh(rerun).exits(1).stdout, ran.stdout);
    assert!(!desk.path("pwned").exists());
}

#[test]
fn a_broken_case_is_the_corpus_s_fault_and_hides_no_other() {
    let desk = Desk::new();
    desk.copy_case("cuts/chunk-even-merge", "cases/good");
    desk.copy_case("shapes/scalar", "cases/rotten");
    desk.flip("cases/rotten/oracles.safetensors", 1);
    desk.write("cases/garbled/case.json", "{");
    desk.sh("rc run --cases cases")
        .exits(2)
        .prints("1 passed, 0 failed")
        .complains("oracle_digest_mismatch")
        .complains("garbled");
    desk.copy_case("cuts/chunk-even-merge", "cases/twin");
    desk.sh("rc run --cases cases")
        .exits(2)
        .complains("two cases have the id");
}

#[test]
fn selecting_nothing_is_an_error() {
    let desk = Desk::new();
    desk.sh("rc run --filter chunk")
        .exits(2)
        .complains("whole id");
    desk.sh("rc run --filter bad-extra-shard")
        .exits(2)
        .complains("--suite manifest");
    desk.sh("rc list --cases tmp")
        .exits(2)
        .complains("no case.json");
    desk.sh("rc list --suite large")
        .exits(0)
        .prints("large-past-4-gib-file");
}

#[test]
fn a_closed_pipe_is_quiet() {
    let ran = Desk::new().sh("rc list | head -n 1");
    assert_eq!((ran.stdout.lines().count(), &*ran.stderr), (1, ""));
}
