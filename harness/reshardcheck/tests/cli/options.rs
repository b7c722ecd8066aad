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

#[test]
fn a_converter_gets_added_files_and_its_folders_where_it_wants_them() {
    let work = TestFolder::new();
    work.write("extra.yaml", "ours");
    work.write(
        "convert.sh",
        r#"cd "$1" && test -f run/fsdp_0/extra.yaml -a -f run/fsdp_0/sub/meta.pt && "$RESHARDCHECK" reshard run/fsdp_0 $2"#,
    );
    let options = "--filter chunk-even-merge --source-format dcp --source-at run/fsdp_0 \
        --add-file extra.yaml --add-file extra.yaml=sub/meta.pt";
    for output in ["run/merged", "run/fsdp_0/inside/merged"] {
        let writes_to = |path: &str| {
            work.verdicts(&format!(
                "{options} --output-at {output} -- sh convert.sh {{job}} {path}"
            ))
        };
        assert_eq!(writes_to("elsewhere"), ["wrong"]);
        let rerun = work.json("report.json")["cases"][0]["rerun"].to_string();
        assert!(
            rerun.contains(&format!("--output-at {output} --add-file")),
            "{rerun}"
        );
        let moves = format!(
            r#"-- sh -c 'sh convert.sh "$1" made && mv "$1"/made/* "$1"/{output}' sh {{job}}"#
        );
        assert_eq!(
            work.verdicts(&format!("{options} --output-at {output} {moves}")),
            ["pass"]
        );
    }
    for (options, cause) in [
        ("--add-file absent", "no file absent"),
        (
            "--add-file extra.yaml=job.json",
            "would replace the case's own job.json",
        ),
        ("--source-at ../out", "without `..`"),
        ("--source-at output", "cannot both lie at output"),
        ("--cast-except norm", "--cast"),
    ] {
        work.sh(&format!("rc run --filter scalar {options}"))
            .exits(2)
            .complains(cause);
    }
}

#[test]
fn a_cast_can_be_limited_to_some_tensors() {
    let work = TestFolder::new();
    let uncast = |limit: &str| {
        work.verdicts(&format!(
            "--filter chunk-even-merge --cast bfloat16 {limit}"
        ))
    };
    assert_eq!(uncast("--cast-except '^w$'"), ["pass"]);
    assert_eq!(uncast("--cast-only norm"), ["pass"]);
    assert_eq!(uncast("--cast-except norm"), ["wrong"]);
    assert_eq!(uncast("--cast-only '^w$'"), ["wrong"]);
}

#[test]
fn a_failing_commands_standard_output_is_shown_and_can_be_its_reason() {
    let work = TestFolder::new();
    work.sh("rc run --filter scalar --junit out.xml -- sh -c 'echo no rule for w; exit 1'")
        .exits(1)
        .prints("status 1: no rule for w")
        .prints("its last lines on stdout:\n    | no rule for w");
    assert!(work.read("out.xml").contains("<system-out>no rule for w"));
}

#[test]
fn fail_fast_stops_at_the_first_failure_that_is_not_known() {
    let work = TestFolder::new();
    let run = "rc run --filter 'chunk-even-*' --jobs 1 --fail-fast";
    work.sh(run).exits(0);
    work.sh(&format!("{run} -- true"))
        .exits(1)
        .prints("1 failed (1 wrong), 0 unsupported, 2 not run");
    work.write("known.txt", "chunk-even-merge wrong\n");
    work.sh(&format!("{run} --baseline known.txt -- true"))
        .exits(1)
        .prints("2 failed (2 wrong), 0 unsupported, 1 not run");
}

#[test]
fn a_command_that_takes_the_jobs_folder_needs_no_other_placeholder() {
    let work = TestFolder::new();
    let warnings =
        |words: &str| format!("rc run --filter scalar -- true {words} 2>&1 | grep -c 'has no {{'");
    work.sh(&warnings("{source}")).exits(0).prints("1");
    work.sh(&warnings("{job}")).exits(1).prints("0");
}
