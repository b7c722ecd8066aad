//! The docs' examples with real converters. They need the Python that `reports/refresh --install` prints:
//! `RESHARDCHECK_PYTHON=PATH cargo test -- --ignored libraries::`.

use crate::TestFolder;

/// Each case starts Python anew, so there are few.
fn verdicts(format: &str, cases: &[&str], arguments: &str) -> Vec<String> {
    let python = "env DS_ACCELERATOR=cpu \"${RESHARDCHECK_PYTHON:?}\"";
    let verdict = |case| {
        let options = format!("--filter {case} --timeout 300 --source-format {format}");
        let verdicts = TestFolder::new().verdicts(&format!("{options} -- {python} {arguments}"));
        verdicts.join(" ")
    };
    cases.iter().map(verdict).collect()
}

#[test]
#[ignore = "needs the real libraries"]
fn dcp_to_torch_is_judged_unmodified() {
    let cases = ["chunk-uneven-merge", "gate-up-merge", "bad-gap-last-even"];
    let converter =
        "-m torch.distributed.checkpoint.format_utils dcp_to_torch {source} {output}/model.pt";
    assert_eq!(
        verdicts("dcp", &cases, converter),
        ["pass", "pass", "accepted"]
    );
    // It keeps the top-level key, as it should.
    assert_eq!(
        verdicts("dcp --nest model", &cases[..1], converter),
        ["pass"]
    );
    // It also keeps the names that a model has in memory.
    assert_eq!(
        verdicts(
            "dcp --nest model --suite models",
            &["gemma3-hf-dp2-stacked-to-hf"],
            converter
        ),
        ["pass"]
    );
}

/// It drops frozen parameters under ZeRO-1, as `docs/library-bugs.md` shows.
#[test]
#[ignore = "needs the real libraries"]
fn zero_to_fp32_is_judged_unmodified() {
    let cases = [
        "zero2-two-groups",
        "zero3-frozen-and-buffer",
        "zero1-frozen-and-buffer",
    ];
    let converter = "-m deepspeed.utils.zero_to_fp32 {source} {output}";
    assert_eq!(
        verdicts("zero", &cases, converter),
        ["pass", "pass", "wrong"]
    );
}
