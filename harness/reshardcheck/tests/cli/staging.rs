//! Model cases staged as each format, with our own `reshard --model` as the converter.

use super::TestFolder;

/// The counts are exact, so that a format that starts to hold fewer cases shows.
#[test]
fn a_right_converter_passes_every_model_case_that_a_format_holds() {
    let mut counts = String::new();
    for format in [
        "hf",
        "fsdp",
        "zero",
        "dcp",
        "megatron",
        "megatron-dist",
        "meta",
    ] {
        let work = TestFolder::new();
        let verdicts = work.verdicts(&format!(
            "--suite models --source-format {format} -- \"$RESHARDCHECK\" reshard --model {{source}} {{output}}"
        ));
        let count = |verdict: &str| verdicts.iter().filter(|it| *it == verdict).count();
        let [passed, unsupported] = ["pass", "unsupported"].map(count);
        assert_eq!(
            passed + unsupported,
            verdicts.len(),
            "{format}: {}",
            work.read("report.json")
        );
        counts += &format!("{format}: {passed} passed, {unsupported} unsupported\n");
    }
    insta::assert_snapshot!("staged-model-cases", counts);
}
