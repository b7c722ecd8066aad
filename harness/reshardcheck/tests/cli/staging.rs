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

/// Returns a folder in which `kept/ID/source` is the case as `flags` stage it.
fn staged(id: &str, flags: &str) -> TestFolder {
    let work = TestFolder::new();
    let converter = "\"$RESHARDCHECK\" reshard --model {source} {output}";
    work.sh(&format!(
        "rc run --suite models --filter {id} {flags} --keep kept -- {converter}"
    ))
    .exits(0);
    work
}

#[test]
fn a_dcp_has_a_tied_head_even_if_zero_cut_the_model() {
    let id = "llama-hf-dp2-zero3-tied-to-hf";
    let work = staged(id, "--source-format dcp");
    let tensors = &work
        .sh(&format!("rc digest --json kept/{id}/source"))
        .exits(0)
        .json()["tensors"];
    assert!(tensors["lm_head.weight"].is_object());
    assert_eq!(
        tensors["lm_head.weight"],
        tensors["model.embed_tokens.weight"]
    );
}

#[test]
fn torch_dist_has_a_prediction_layer_under_the_name_that_megatron_saves() {
    let id = "glm4_moe-megatron-tp2-pp2-te-mtp-to-hf";
    let work = staged(id, "--source-format megatron-dist");
    work.sh(&format!("rc digest kept/{id}/source"))
        .exits(0)
        .prints("mtp.layers.0.transformer_layer.");
}
