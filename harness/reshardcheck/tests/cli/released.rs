//! Files that earlier releases wrote, in `tests/released/COMMIT`. They must never be regenerated.

use crate::{TestFolder, repository};

const FIRST_RELEASE: &str = "284494d";
/// The release that added model cases, converter options and model digests.
const MODELS_RELEASE: &str = "0216e28";

/// Each release, with the flags of the run that its report and its baseline came from.
const RUNS: [(&str, &str); 2] = [
    (
        FIRST_RELEASE,
        "--filter chunk-uneven-merge --filter bad-cut-byte-even",
    ),
    (
        MODELS_RELEASE,
        "--suite models --source-format megatron --cast bfloat16 \
         --filter llama-megatron-tp2-to-hf --filter bad-lost-rank-llama-megatron-tp2-to-hf",
    ),
];

fn with_files_of(release: &str) -> TestFolder {
    let work = TestFolder::new();
    let files = repository(&format!("harness/reshardcheck/tests/released/{release}/."));
    let copied = work.command("cp").arg("-R").arg(files).arg(".").status();
    assert!(copied.unwrap().success());
    work
}

#[test]
fn a_report_opens_whole() {
    for (release, _) in RUNS {
        let work = with_files_of(release);
        work.sh("rc report report.json --json again.json --html page.html --markdown table.md")
            .exits(0);
        let again = work.json("again.json");
        let released = work.json("report.json");
        for (case, released) in (0..).zip(released["cases"].as_array().unwrap()) {
            for (field, value) in released.as_object().unwrap() {
                assert_eq!(&again["cases"][case][field], value, "{release}: {field}");
            }
            let id = released["id"].as_str().unwrap();
            assert!(work.read("page.html").contains(id), "{release}: {id}");
        }
        assert_eq!(again["options"], released["options"], "{release}");
    }
}

#[test]
fn a_baseline_holds_and_is_updated_to_itself() {
    for (release, flags) in RUNS {
        let work = with_files_of(release);
        let released = work.read("baseline.txt");
        let run = format!("rc run {flags} --baseline baseline.txt");
        let backend = "sh flawed.sh {source} {output}";
        work.sh(&format!("{run} -- {backend}")).exits(0);
        work.sh(&format!("{run} -- false")).exits(1);
        work.sh(&format!("{run} --update-baseline -- {backend}"))
            .exits(0);
        assert_eq!(work.read("baseline.txt"), released, "{release}");
    }
}

#[test]
fn a_saved_digest_still_equals_its_checkpoint() {
    let work = with_files_of(FIRST_RELEASE);
    work.sh("rc diff digest.json state.ckpt").exits(0);
    work.sh("rc diff digest.json job").exits(1);
}

#[test]
fn a_saved_model_digest_still_equals_its_checkpoint() {
    let work = with_files_of(MODELS_RELEASE);
    work.sh("rc diff --model digest.json megatron").exits(0);
    work.sh("rc diff --model digest.json case").exits(0);
    work.sh("rc diff digest.json megatron").exits(1);
}

#[test]
fn a_job_is_resharded() {
    let work = with_files_of(FIRST_RELEASE);
    work.copy_case("cuts/chunk-uneven-merge", "case");
    work.sh("rc reshard job merged && rc diff merged case")
        .exits(0);
}

#[test]
fn a_model_case_runs_and_its_job_is_resharded() {
    let work = with_files_of(MODELS_RELEASE);
    work.sh("rc validate case && rc run --cases case").exits(0);
    work.sh("rc reshard job merged && rc diff merged case")
        .exits(0);
}
