//! The docs' examples with real converters. They need the Python that `reports/refresh --install` prints:
//! `RESHARDCHECK_PYTHON=PATH cargo test -- --ignored libraries::`.

use crate::Desk;

/// The ids of the quick cases that an unmodified converter fails; it must pass at least five.
fn failures(format: &str, arguments: &str) -> Vec<String> {
    let desk = Desk::new();
    let python = "env DS_ACCELERATOR=cpu \"${RESHARDCHECK_PYTHON:?}\"";
    let verdicts = desk.verdicts(&format!(
        "--quick --timeout 300 --source-format {format} --output-format auto -- {python} {arguments}"
    ));
    assert!(
        verdicts.iter().filter(|verdict| *verdict == "pass").count() >= 5,
        "{}",
        desk.read("report.json")
    );
    let report = desk.json("report.json");
    let failed = report["cases"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|case| case["verdict"] != "pass" && case["verdict"] != "unsupported");
    failed
        .map(|case| {
            format!(
                "{} {}",
                case["id"].as_str().unwrap(),
                case["verdict"].as_str().unwrap()
            )
        })
        .collect()
}

#[test]
#[ignore = "needs the real libraries"]
fn dcp_to_torch_converts_every_sound_case() {
    let failed = failures(
        "dcp",
        "-m torch.distributed.checkpoint.format_utils dcp_to_torch {source} {output}/model.pt",
    );
    assert!(
        failed.iter().all(|case| case.ends_with(" accepted")),
        "{failed:?}"
    );
}

#[test]
#[ignore = "needs the real libraries"]
fn zero_to_fp32_converts_every_sound_case() {
    let failed = failures("zero", "-m deepspeed.utils.zero_to_fp32 {source} {output}");
    assert!(
        failed.iter().all(|case| case.ends_with(" accepted")),
        "{failed:?}"
    );
}
