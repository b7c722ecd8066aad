//! What a backend is given, what counts as wrong, and how a failure is shown.

use reshardcheck_core::Dtype;
use reshardcheck_core::tensor_file::Header;

use crate::TestFolder;

/// Returns a command that runs the reference and then a script, in which `$1` is the source and `$2` the
/// output.
fn then(mischief: &str) -> String {
    format!(
        "-- sh -c '\"$RESHARDCHECK\" reshard \"$1\" \"$2\" && cd \"$2\" && {mischief}' sh {{source}} {{output}}"
    )
}

#[test]
fn a_job_gives_nothing_away() {
    let work = TestFolder::new();
    work.sh(
        "rc run --filter bad-gap-last-even --keep kept -- sh -c 'echo \"$0\" >> paths' {source}",
    )
    .exits(1);
    assert_eq!(
        work.names("kept"),
        ["bad-gap-last-even", "chunk-even-merge"]
    );
    assert_eq!(
        work.names("kept/chunk-even-merge/source"),
        [
            "job.json",
            "rank-00000.safetensors",
            "rank-00001.safetensors"
        ]
    );
    let seen = work.read("kept/bad-gap-last-even/source/job.json") + &work.read("paths");
    assert!(
        ["gap", "chunk-even", "oracle", "expect", "refused"]
            .iter()
            .all(|word| !seen.contains(word)),
        "{seen}"
    );
    work.sh("rc run --filter chunk-even-merge --keep kept")
        .exits(0);
    assert!(
        work.path("kept/chunk-even-merge.2/output/model.safetensors")
            .exists(),
        "earlier kept folders stay"
    );
}

#[test]
fn anything_but_the_exact_output_is_wrong() {
    let work = TestFolder::new();
    work.copy_case("cuts/chunk-even-merge", "case");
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
        work.sh(&format!("rc run --cases case {}", then(mischief)))
            .exits(1)
            .prints("1 wrong")
            .prints(message);
    }
    work.sh(&format!(
        "rc run --cases case {}",
        then("touch notes.txt && chmod 500 . \"$1\"")
    ))
    .exits(0);
    work.sh("rc validate case").exits(0);
    assert!(work.names("tmp").is_empty());
}

#[test]
fn a_failure_says_what_differs_and_its_command_reruns_it() {
    let work = TestFolder::new();
    work.copy_case("cuts/world2-uneven-1d", "it's here");
    work.edit_json("it's here/case.json", |case| {
        case["case_id"] = "-odd [id] $(touch pwned) *\\".into()
    });
    let mischief = then(
        "echo last words >&2 && printf \"\\011\" | dd of=model.safetensors bs=1 seek=$(($(wc -c < model.safetensors) - 32)) conv=notrunc 2>/dev/null",
    );
    let ran = work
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
    // The backend's own line names its output folder, which is another one in each run.
    let without_folder = |text: &str| -> Vec<String> {
        let lines = text.lines().filter(|line| !line.contains("| Wrote "));
        lines.map(str::to_owned).collect()
    };
    let again = work.sh(rerun).exits(1);
    assert_eq!(without_folder(&again.stdout), without_folder(&ran.stdout));
    assert!(!work.path("pwned").exists());
}

#[test]
fn a_broken_case_is_the_corpus_s_fault_and_hides_no_other() {
    let work = TestFolder::new();
    work.copy_case("cuts/chunk-even-merge", "cases/good");
    work.copy_case("shapes/scalar", "cases/rotten");
    work.flip("cases/rotten/oracles.safetensors", 1);
    work.write("cases/garbled/case.json", "{");
    work.sh("rc run --cases cases")
        .exits(2)
        .prints("1 passed, 0 failed")
        .complains("oracle_digest_mismatch")
        .complains("garbled");
    work.copy_case("cuts/chunk-even-merge", "cases/twin");
    work.sh("rc run --cases cases")
        .exits(2)
        .complains("two cases have the id");
}

#[test]
fn selecting_nothing_is_an_error() {
    let work = TestFolder::new();
    work.sh("rc run --filter chunk")
        .exits(2)
        .complains("whole id");
    work.sh("rc run --filter bad-extra-shard")
        .exits(2)
        .complains("--suite manifest");
    work.sh("rc list --cases tmp")
        .exits(2)
        .complains("no case.json");
    work.sh("rc list --suite large")
        .exits(0)
        .prints("large-past-4-gib-file");
}

#[test]
fn a_closed_pipe_is_quiet() {
    let ran = TestFolder::new().sh("rc list | head -n 1");
    assert_eq!((ran.stdout.lines().count(), &*ran.stderr), (1, ""));
}

const MERGE: &str = "\"$RESHARDCHECK\" reshard \"$1\" \"$2\"";

/// Runs a shell script as the backend. In it `$1` is the source and `$2` the output.
fn run_script(work: &TestFolder, flags: &str, script: &str) -> crate::CommandResult {
    work.write("script", script);
    work.sh(&format!(
        "rc run {flags} -- sh script {{source}} {{output}}"
    ))
}

#[test]
fn a_copy_of_the_source_is_not_cut_as_the_target() {
    let work = TestFolder::new();
    for (format, ids) in [
        (
            "dcp",
            [
                "chunk-even-merge",
                "chunk-even-reshard",
                "chunk-even-split",
                "replicas-whole-merge",
            ]
            .as_slice(),
        ),
        ("dcp-safetensors", &["chunk-even-merge"]),
        ("zero", &["zero2-merge", "zero3-merge"]),
    ] {
        let flags = format!(
            "--source-format {format} --filter {}",
            ids.join(" --filter ")
        );
        run_script(&work, &flags, "cp -R \"$1\"/. \"$2\"")
            .exits(1)
            .prints(&format!("{} wrong", ids.len()));
        run_script(&work, &flags, MERGE)
            .exits(0)
            .prints(&format!("{} passed", ids.len()));
    }
    run_script(
        &work,
        "--source-format dcp --filter same-layout",
        "cp -R \"$1\"/. \"$2\"",
    )
    .exits(0)
    .prints("1 passed");
}

#[test]
fn a_backend_that_is_told_the_target_may_not_merge() {
    let work = TestFolder::new();
    let flags = "--output-format auto --filter chunk-even-reshard";
    run_script(&work, flags, MERGE).exits(0);
    run_script(&work, flags, &format!("{MERGE} --filter '*'"))
        .exits(1)
        .prints("is not cut as the target is");
}

#[test]
fn other_weights_beside_a_right_output_must_be_right_too() {
    let work = TestFolder::new();
    work.copy_case("shapes/scalar", "other");
    work.sh("rc reshard other scalar").exits(0);
    for flags in [
        "--filter chunk-even-merge",
        "--filter chunk-even-merge --source-format dcp",
    ] {
        for junk in ["pytorch_model.bin", "extra.safetensors", "model.pt"] {
            run_script(
                &work,
                flags,
                &format!("{MERGE} && echo junk > \"$2/{junk}\""),
            )
            .exits(1)
            .prints(junk);
        }
        run_script(
            &work,
            flags,
            &format!("{MERGE} && cp scalar/model.safetensors \"$2/model.fp16.safetensors\""),
        )
        .exits(1);
        run_script(
            &work,
            flags,
            &format!("{MERGE} && echo {{}} > \"$2/config.json\""),
        )
        .exits(0);
    }
}

#[test]
fn a_rename_is_hinted_and_then_required() {
    let work = TestFolder::new();
    let renaming = format!("{MERGE} --rename '^=module.'");
    for flags in [
        "--filter chunk-even-merge",
        "--filter chunk-even-merge --source-format dcp",
    ] {
        run_script(&work, flags, &renaming)
            .exits(1)
            .prints("it passes with --rename '^=module.'");
        let flags = format!("{flags} --rename '^=module.'");
        run_script(&work, &flags, &renaming).exits(0);
        run_script(&work, &flags, MERGE).exits(1);
    }
}

#[test]
fn a_cast_is_hinted_only_if_it_rounds_to_nearest_even() {
    let work = TestFolder::new();
    work.copy_case("cuts/chunk-even-merge", "case");
    let oracles = std::fs::read(work.path("case/oracles.safetensors")).unwrap();
    let elements = oracles[oracles.len() - 48..].as_chunks().0;
    let nearest = |bytes: &[u8; 4]| half::bf16::from_f32(f32::from_le_bytes(*bytes)).to_bits();
    for (file, error) in [("right", 0), ("wrong", 1)] {
        let (_, mut bytes) = Header::plan([("w", Dtype::Bfloat16, &[4, 3][..])]).unwrap();
        bytes.extend(
            elements
                .iter()
                .flat_map(|element| (nearest(element) + error).to_le_bytes()),
        );
        work.write(file, bytes);
    }
    let writing = |file: &str| format!("cp {file} \"$2/model.safetensors\"");
    for flags in ["--cases case", "--cases case --source-format dcp"] {
        run_script(&work, flags, &writing("right"))
            .exits(1)
            .prints("it passes with --cast bfloat16");
        assert!(
            !run_script(&work, flags, &writing("wrong"))
                .exits(1)
                .stdout
                .contains("--cast")
        );
        let flags = format!("{flags} --cast bfloat16");
        run_script(&work, &flags, &writing("right")).exits(0);
        run_script(&work, &flags, &writing("wrong"))
            .exits(1)
            .prints("12 of 12 elements differ");
        run_script(&work, &flags, MERGE)
            .exits(1)
            .prints("expected bfloat16 [4, 3]");
    }
    run_script(&work, "--filter dtype-int32-reshard --cast bfloat16", MERGE).exits(0);
}

#[test]
fn the_kit_s_poison_is_never_written() {
    let work = TestFolder::new();
    work.write("poison", [0xcd; 24]);
    let script = format!(
        "{MERGE} && f=\"$2/model.safetensors\" && dd if=poison of=\"$f\" bs=1 seek=$(($(wc -c < \"$f\") - 24)) conv=notrunc"
    );
    run_script(&work, "--filter chunk-even-merge", &script)
        .exits(1)
        .prints("rows 2..4 never written");
}

#[test]
fn a_whole_tensor_in_a_shard_s_place_does_not_have_the_right_bytes() {
    let work = TestFolder::new();
    let script = format!(
        "{MERGE} --filter '*' && mv \"$2/model.safetensors\" \"$2/rank-00000.safetensors\""
    );
    let ran = run_script(&work, "--filter chunk-even-split", &script).exits(1);
    assert!(
        !ran.prints("it holds the whole tensor")
            .stdout
            .contains("bytes are right")
    );
}

#[test]
fn a_model_s_output_must_be_in_the_target_s_convention() {
    let work = TestFolder::new();
    let as_model = format!("{MERGE} --model");
    let to_hf = "--suite models --source-format megatron --filter llama-megatron-tp2-pp2-to-hf";
    run_script(&work, to_hf, &as_model)
        .exits(0)
        .prints("1 passed");
    run_script(&work, to_hf, MERGE)
        .exits(1)
        .prints("in the megatron convention, not hf");
    let wrapped = format!(
        "{MERGE}/../plain --model && \"$RESHARDCHECK\" reshard \"$2/../plain\" \"$2\" --rename '^=module.'"
    );
    run_script(&work, to_hf, &wrapped)
        .exits(1)
        .prints("it passes with --rename '^=module.'");

    let to_megatron = "--suite models --source-format hf --target-convention megatron --filter llama-hf-to-megatron-tp2";
    run_script(&work, to_megatron, &as_model)
        .exits(1)
        .prints("in the hf convention, not megatron");
}

#[test]
fn a_tied_head_may_be_stored_or_left_out() {
    let work = TestFolder::new();
    let flags = "--suite models --source-format fsdp --filter llama-hf-dp3-tied-to-hf";
    run_script(&work, flags, &format!("{MERGE} --filter lm_head.weight")).exits(1);
    for script in [MERGE, &format!("{MERGE} --exclude lm_head.weight")] {
        run_script(&work, flags, script).exits(0).prints("1 passed");
    }
}
