//! `generate`: reproducible, and careful with what it did not write.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use reshardcheck_core::Dtype;
use reshardcheck_core::tensor_file::Header;
use serde_json::json;

use crate::{TestFolder, repository};

const CASE: &str = "out/cuts/chunk-even-merge";

#[test]
fn the_committed_corpus_is_what_the_generator_makes() {
    TestFolder::new()
        .sh(&format!(
            "rc generate '{}' --check",
            repository("cases").display()
        ))
        .exits(0);
}

#[test]
fn drift_is_named_and_only_our_own_files_are_replaced() {
    let work = TestFolder::new();
    work.write(&format!("{CASE}/case.json"), "mine");
    work.sh("rc generate out --force")
        .exits(2)
        .complains("was not written by generate");
    assert_eq!(work.names("out"), ["cuts"]);

    work.sh(&format!(
        "mv {CASE}/case.json {CASE}/notes.txt && rc generate out && rc generate out --check"
    ))
    .exits(0);
    work.edit_json(&format!("{CASE}/case.json"), |case| {
        case["fragments"][1]["element_offset"][0] = 1.into()
    });
    work.flip("out/shapes/scalar/oracles.safetensors", 1);
    let drift = work.sh("rc generate out --check").exits(1);
    drift
        .prints("chunk-even-merge: case.json: fragments[1].element_offset[0] is 1")
        .prints("scalar: oracles.safetensors")
        .prints("2 differences");
    work.sh("rc generate out").exits(2).complains("--force");

    // As if an older release had made a case that this one does not, and a kill had left a temporary folder.
    work.copy_case("shapes/scalar", "out/old/retired");
    work.write("out/old/retired/mine.txt", "mine");
    work.write("out/.reshardcheck-tmp-left/x", "");
    work.edit_json("out/index.json", |index| {
        let cases = index["cases"].as_array_mut().unwrap();
        let mut retired = cases
            .iter()
            .find(|case| case["id"] == "scalar")
            .unwrap()
            .clone();
        retired["id"] = "retired".into();
        retired["path"] = "old/retired".into();
        cases.push(retired);
    });
    let edited = work.path(&format!("{CASE}/case.json"));
    fs::set_permissions(&edited, fs::Permissions::from_mode(0o600)).unwrap();
    work.sh("rc generate out --force && rc generate out --check")
        .exits(0);
    assert_eq!(
        (
            work.names("out/old/retired"),
            work.read(&format!("{CASE}/notes.txt"))
        ),
        (vec!["mine.txt".to_owned()], "mine".to_owned())
    );
    assert_eq!(edited.metadata().unwrap().mode() & 0o777, 0o600);
    assert!(!work.path("out/.reshardcheck-tmp-left").exists());
}

#[test]
fn an_index_that_is_not_ours_is_left_alone() {
    let work = TestFolder::new();
    let escaping = r#"{"schema_id": "reshardcheck.index", "schema_version": "1.0.0", "cases": [{"id": "x", "path": "..", "files": {}}]}"#;
    for index in ["{}", escaping] {
        work.write("out/index.json", index);
        work.sh("rc generate out")
            .exits(2)
            .complains("not an index");
        assert_eq!(work.read("out/index.json"), index);
    }
}

/// A model of zeros in `model/`: 32 layers of 96 x 64, and an embedding of 1,001 rows.
fn desk_with_a_model() -> TestFolder {
    let names: Vec<String> = (0..32)
        .map(|layer| format!("layers.{layer}.weight"))
        .collect();
    let mut tensors = vec![("embed", Dtype::Bfloat16, &[1001, 64][..])];
    tensors.extend(
        names
            .iter()
            .map(|name| (name.as_str(), Dtype::Float32, &[96, 64][..])),
    );
    let (header, mut bytes) = Header::plan(tensors).unwrap();
    bytes.resize(header.file_len as usize, 0);
    let work = TestFolder::new();
    work.write("model/model.safetensors", bytes);
    work
}

#[test]
fn a_case_never_lands_in_its_input_and_fills_the_current_folder_without_replacing_it() {
    let work = desk_with_a_model();
    for inside in ["x", "new/../x", "../model/a/b"] {
        work.sh(&format!("cd model && rc generate {inside} --from ."))
            .exits(2)
            .complains("inside the checkpoint");
    }
    assert_eq!(work.names("model"), ["model.safetensors"]);
    work.sh("rc generate . --from model")
        .exits(2)
        .complains("in the way");

    work.sh("mkdir -m 700 here && cd here && rc generate . --from ../model --source tp=2 && rc run --cases .").exits(0);
    assert_eq!(work.path("here").metadata().unwrap().mode() & 0o777, 0o700);
    assert_eq!(work.json("here/case.json")["case_id"], "here");
    assert_eq!(work.names("here").len(), 4);
}

#[test]
fn the_checkpoints_own_sharding_is_the_source_and_shrinks_with_its_remainders() {
    let work = desk_with_a_model();
    work.sh("rc generate sharded --from model --source tp=4 --cut 'layers*=1' --synthetic")
        .exits(0);
    work.sh("rc generate same --from sharded && rc run --cases same && rc diff sharded same")
        .exits(0);
    let regions = |case: &str, tensor: &str| {
        let mut fragments = work.json(&format!("{case}/case.json"))["fragments"]
            .as_array()
            .unwrap()
            .clone();
        fragments.retain(|fragment| fragment["fqn"] == tensor);
        json!(Vec::from_iter(
            fragments.iter().map(|fragment| &fragment["element_extent"])
        ))
    };
    assert_eq!(regions("same", "embed"), regions("sharded", "embed"));
    assert_eq!(regions("same", "layers.7.weight"), json!(vec![[96, 16]; 4]));

    work.sh("rc generate small --from sharded --shrink && rc run --cases small")
        .exits(0)
        .prints("5 tensors");
    assert_eq!(
        regions("small", "embed"),
        json!([[3, 2], [3, 2], [3, 2], [0, 2]])
    );
    assert_eq!(regions("small", "layers.10.weight"), json!(vec![[3, 2]; 4]));
}

#[test]
fn tensors_are_chosen_and_renamed_as_for_diff() {
    let work = desk_with_a_model();
    work.sh("rc generate some --from model --rename '^layers=blocks' --filter 'blocks.3*' --exclude '*.30.*'").exits(0);
    let case = work.json("some/case.json");
    let oracles = case["oracles"].as_array().unwrap().iter();
    let names: Vec<_> = oracles.map(|oracle| &oracle["logical_tensor_id"]).collect();
    assert_eq!(names, ["blocks.3.weight", "blocks.31.weight"]);
    work.sh("rc generate none --from model --filter typo")
        .exits(2);
    work.sh("rc generate none --filter embed")
        .exits(2)
        .complains("--from");
    assert!(!work.path("none").exists());
}

/// A tied Llama of zeros in `model/`, which stores its head if `has_head` is set.
fn desk_with_a_tied_llama(has_head: bool) -> TestFolder {
    let work = TestFolder::new();
    let mut config = json!({"model_type": "llama", "_name_or_path": "/home/someone/base", "tie_word_embeddings": true});
    for field in ["hidden_size", "intermediate_size", "vocab_size"] {
        config[field] = 4.into();
    }
    for field in ["num_hidden_layers", "num_attention_heads"] {
        config[field] = 1.into();
    }
    work.write("model/config.json", config.to_string());
    let names = ["model.embed_tokens.weight", "lm_head.weight"].into_iter();
    let tensors = names.take(1 + usize::from(has_head));
    let (header, mut bytes) =
        Header::plan(tensors.map(|name| (name, Dtype::Float32, &[4, 4][..]))).unwrap();
    bytes.resize(header.file_len as usize, 0);
    work.write("model/model.safetensors", bytes);
    work
}

#[test]
fn a_case_is_staged_with_its_checkpoints_config_but_not_with_its_origin() {
    let work = desk_with_a_tied_llama(false);
    work.sh("rc generate mine --from model --source fsdp=2 && rc run --cases mine --keep plain")
        .exits(0);
    for (format, folder) in [("dcp", "source"), ("fsdp", "source/huggingface")] {
        let converter = "sh -c 'cp model/model.safetensors \"$1\"' {source} {output}";
        work.sh(&format!(
            "rc run --cases mine --source-format {format} --keep {format} -- {converter}"
        ))
        .exits(0);
        let staged = work.json(&format!("{format}/mine/{folder}/config.json"));
        assert_eq!(staged, work.json("plain/mine/source/config.json"));
        assert_eq!(
            (&staged["vocab_size"], staged.get("_name_or_path")),
            (&json!(4), None)
        );
    }
    work.sh("rc generate small --from model --shrink").exits(0);
    assert_eq!(work.json("small/case.json").get("config"), None);
}

#[test]
fn a_converter_that_reads_the_config_may_store_or_drop_the_tied_head() {
    for has_head in [false, true] {
        let (work, other) = (
            desk_with_a_tied_llama(has_head),
            desk_with_a_tied_llama(!has_head),
        );
        work.write(
            "other.safetensors",
            fs::read(other.path("model/model.safetensors")).unwrap(),
        );
        let run = "--source-format dcp -- sh -c 'cp other.safetensors \"$1\"/model.safetensors' {source} {output}";
        work.sh(&format!(
            "rc generate tied --from model && rc run --cases tied {run}"
        ))
        .exits(0);
        work.sh(&format!(
            "rm model/config.json && rc generate bare --from model && rc run --cases bare {run}"
        ))
        .exits(1);
    }
}
