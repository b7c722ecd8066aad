//! The options for converters: what they are given, and what reports and rerun lines keep of it.

use serde_json::json;

use crate::TestFolder;
use crate::backends::worker;

const CONVERT: &str = r#"-- "$RESHARDCHECK" reshard {source} {output}"#;

#[test]
fn reports_and_rerun_lines_keep_the_options() {
    let work = TestFolder::new();
    let options = "--source-format dcp --nest model --cast bfloat16 --rename '^=x.' --rename 'x=y'";
    work.sh(&format!(
        "rc run --filter chunk-even-merge --json r.json {options} {CONVERT}"
    ))
    .exits(1);
    let report = work.json("r.json");
    let expected = json!({
        "source_format": "dcp",
        "nest": "model",
        "output_format": "auto",
        "cast": "bfloat16",
        "rename": ["^=x.", "x=y"],
    });
    assert_eq!(report["options"], expected);

    let rerun = report["cases"][0]["rerun"].as_str().unwrap();
    work.sh(&rerun.replacen("reshardcheck run", "rc run --json again.json", 1))
        .exits(1);
    assert_eq!(work.json("again.json"), report);
}

#[test]
fn parts_with_other_source_formats_do_not_merge() {
    let work = TestFolder::new();
    let run = "rc run --filter 'chunk-*-merge'";
    work.sh(&format!(
        "{run} --partition 1/2 --json 1.json --source-format dcp"
    ))
    .exits(0);
    work.sh(&format!(
        "{run} --partition 2/2 --json 2.json --source-format dcp-safetensors"
    ))
    .exits(0);
    work.sh("rc report 1.json 2.json")
        .exits(1)
        .complains("2.json was run with --source-format dcp-safetensors");
}

#[test]
fn a_report_says_who_skipped_a_case() {
    let work = TestFolder::new();
    let skipped_by = |arguments: &str| {
        assert_eq!(work.verdicts(arguments), ["unsupported"]);
        work.json("report.json")["cases"][0]["skipped_by"].clone()
    };
    assert_eq!(skipped_by("--filter scalar -- sh -c 'exit 77'"), "backend");
    assert_eq!(
        skipped_by("--filter chunk-even-merge --source-format zero"),
        "format"
    );
    let rejects_the_second = "-- sh -c 'mkdir first && exit 77; exit 1'";
    assert_eq!(
        skipped_by(&format!("--filter bad-gap-last-even {rejects_the_second}")),
        "control"
    );
}

#[test]
fn options_that_cannot_hold_are_named() {
    let work = TestFolder::new();
    for (options, cause) in [
        ("--nest model", "--source-format"),
        ("--nest model --source-format zero", "dcp"),
        ("--cast int8", "bfloat16"),
        ("--rename '(=x'", "--rename"),
        ("--target-convention jax", "torchtitan"),
    ] {
        work.sh(&format!("rc run --filter scalar {options}"))
            .exits(2)
            .complains(cause);
    }
}

#[test]
fn a_rename_that_joins_two_tensors_blames_no_backend() {
    let verdicts =
        TestFolder::new().verdicts("--filter tied-scalars --output-format auto --rename '^.*$=w'");
    assert_eq!(verdicts, ["unsupported"]);
}

/// The id of a model case from `hf` to Megatron on two tensor-parallel ranks and two stages.
fn into_megatron(work: &TestFolder) -> String {
    let listed = work.sh("rc list --json --source-format hf --target-convention megatron --filter 'llama-*-tp2-pp2*'");
    let id = &listed.exits(0).json()["cases"][0]["id"];
    id.as_str().unwrap().to_owned()
}

#[test]
fn a_command_gets_the_sizes_of_the_target_and_the_files_of_the_model() {
    let work = TestFolder::new();
    let run = format!(
        "rc run --target-convention megatron --filter {}",
        into_megatron(&work)
    );
    let looks = r#"-- sh -c 'echo {tp} {pp} {ep} > seen; ls "$1" >> seen' sh {source}"#;
    for format in ["", "--source-format hf"] {
        work.sh(&format!("{run} {format} {looks}")).exits(1);
        let seen = work.read("seen");
        assert!(seen.starts_with("2 2 1\n"), "{seen}");
        assert!(
            seen.contains("\nconfig.json\n") && seen.contains("tokenizer"),
            "{seen}"
        );
        assert_eq!(seen.contains("job.json"), format.is_empty());
    }
}

#[test]
fn a_worker_is_told_of_the_model() {
    let work = TestFolder::new();
    worker(
        &work,
        r#"printf %s "$line" > request.json; reply unsupported"#,
    );
    let id = into_megatron(&work);
    work.sh(&format!(
        "rc run --suite models --filter {id} --worker -- sh worker.sh"
    ))
    .exits(2);
    let model = &work.json("request.json")["model"];
    assert_eq!(model["config"]["model_type"], "llama");
    assert_eq!(model["target"]["convention"], "megatron");
}

#[test]
fn a_source_format_selects_the_models_that_end_in_hf() {
    let listed = TestFolder::new()
        .sh("rc list --source-format meta --filter 'llama-*'")
        .exits(0);
    let mut ids = listed
        .stdout
        .lines()
        .map(|line| line.split(' ').next().unwrap());
    assert!(!listed.stdout.is_empty());
    assert!(
        ids.all(|id| id.starts_with("llama-meta") && id.contains("-to-hf")),
        "{}",
        listed.stdout
    );
}
