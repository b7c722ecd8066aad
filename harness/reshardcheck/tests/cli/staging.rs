//! Model cases staged as each format, with our own `reshard --model` as the converter.

use super::TestFolder;

#[test]
fn a_right_converter_passes_every_model_case_that_a_format_holds() {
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
        let passed = verdicts.iter().filter(|it| *it == "pass").count();
        let failed = verdicts
            .iter()
            .filter(|it| *it != "pass" && *it != "unsupported");
        assert_eq!(failed.count(), 0, "{format}: {}", work.read("report.json"));
        assert!(passed >= 2, "{format}");
    }
}
