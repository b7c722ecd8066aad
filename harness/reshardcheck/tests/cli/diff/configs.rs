//! Under `--model`, a model is its weights and its config.

use serde_json::{Value, json};

use super::megatron_and_its_export;
use crate::TestFolder;

/// Leaves a copy of `export` in `edited`, with these fields in its config.
fn edit_export(work: &TestFolder, fields: Value) {
    work.sh("rm -rf edited && cp -r export edited").exits(0);
    work.edit_json("edited/config.json", |config| {
        for (name, value) in fields.as_object().unwrap() {
            config[name] = value.clone();
        }
    });
}

#[test]
fn a_config_that_computes_something_else_is_a_difference_from_any_side() {
    let work = TestFolder::new();
    megatron_and_its_export(&work);
    work.sh(
        "rc digest export --model --json > saved.json && cp -r source args && rm args/config.json",
    )
    .exits(0);
    let sides = [
        "source",
        "args",
        "export",
        "saved.json",
        "export --config export/config.json",
    ];
    edit_export(&work, json!({"rms_norm_eps": 0.25}));
    for a in sides {
        let found = work
            .sh(&format!("rc diff --model {a} edited --json"))
            .exits(1)
            .json();
        assert_eq!(found["different"], json!([]));
        assert_eq!(
            found["config"]["different"][0]["field"], "rms_norm_eps",
            "{a}"
        );
        assert_eq!(found["config"]["different"][0]["b"]["value"], 0.25);
    }
    edit_export(
        &work,
        json!({"use_cache": false, "transformers_version": "4.0.0", "eos_token_id": 5}),
    );
    for a in sides {
        work.sh(&format!("rc diff --model {a} edited"))
            .exits(0)
            .prints("the configs agree");
    }
    work.sh("rm edited/config.json; rc diff --model export edited")
        .exits(0)
        .prints("the configs were not compared");
}

#[test]
fn a_config_that_contradicts_the_args_is_not_believed() {
    let work = TestFolder::new();
    megatron_and_its_export(&work);
    work.edit_json("source/config.json", |config| {
        config["hidden_act"] = "relu".into()
    });
    work.sh("rc diff --model source export")
        .exits(0)
        .complains("hidden_act");
    work.sh("rc reshard --model source out")
        .exits(2)
        .complains("swiglu");
    assert!(!work.path("out").exists());
    work.sh("rm source/config.json && rc reshard --model source out && rc diff --model out export")
        .exits(0);
}

#[test]
fn an_export_takes_its_companions_along_and_replaces_no_other_model() {
    let work = TestFolder::new();
    megatron_and_its_export(&work);
    let companions = [
        "additional_chat_templates/tools.jinja",
        "preprocessor_config.json",
        "vocab.txt",
    ];
    for name in companions {
        work.write(&format!("export/{name}"), name);
    }
    work.write("elsewhere/config.json", work.read("export/config.json"));
    work.write("elsewhere/merges.txt", "of another tokenizer");
    let export = "rc reshard --model export out --config elsewhere/config.json";
    work.sh(&format!("{export} && {export}")).exits(0);
    for name in companions {
        assert_eq!(work.read(&format!("out/{name}")), name);
    }
    assert!(!work.path("out/merges.txt").exists());

    work.flip("out/model.safetensors", 4);
    work.sh(export).exits(2).complains("holds another model");
    edit_export(&work, json!({"rms_norm_eps": 0.25}));
    work.sh("rc reshard --model export edited")
        .exits(2)
        .complains("config.json");
}

#[test]
fn an_export_can_be_cast_and_cut_into_files() {
    let work = TestFolder::new();
    megatron_and_its_export(&work);
    work.sh("rc reshard --model export wide --cast float32")
        .exits(0);
    work.edit_json("wide/config.json", |config| {
        config["torch_dtype"] = "float32".into();
        config["transformers_weights"] = "model.safetensors".into();
    });
    let export = "rc reshard --model wide out --cast bf16 --max-shard-size 2KiB";
    work.sh(&format!("{export} && {export} && rc check out"))
        .exits(0);
    work.sh("rc diff --model wide out")
        .exits(1)
        .prints("--allow-cast");
    work.sh("rc diff --model wide out --allow-cast").exits(0);
    assert_eq!(work.json("out/config.json")["torch_dtype"], "bfloat16");
    assert_eq!(
        work.json("out/config.json").get("transformers_weights"),
        None
    );
    assert!(
        work.names("out")
            .iter()
            .any(|name| name.starts_with("model-00002-of-"))
    );
    work.sh("rc reshard --model wide out --cast bf16")
        .exits(2)
        .complains("another model");

    let mut bytes = std::fs::read(work.path("wide/model.safetensors")).unwrap();
    bytes.splice(bytes.len() - 4.., 1e6f32.to_le_bytes());
    work.write("wide/model.safetensors", bytes);
    work.sh("rc reshard --model wide half --cast float16")
        .exits(1)
        .complains("too large");
    assert!(!work.path("half").exists());
}

#[test]
fn the_optimizer_flag_fails_where_it_adds_nothing() {
    let work = TestFolder::new();
    megatron_and_its_export(&work);
    for line in ["digest export", "diff export export", "reshard export out"] {
        work.sh(&format!("rc {line} --optimizer"))
            .exits(2)
            .complains("--optimizer");
    }
}

#[test]
#[ignore = "needs RESHARDCHECK_PYTHON, with megatron-core and transformers"]
fn an_export_gives_the_logits_that_megatron_gives() {
    let work = TestFolder::new();
    work.write("exports.py", include_str!("megatron_exports.py"));
    work.sh("HF_HUB_OFFLINE=1 \"${RESHARDCHECK_PYTHON:?}\" exports.py")
        .exits(0);
    work.sh("rc check llama && mv llama-hf export").exits(0);
    work.sh("rc diff --model llama export")
        .exits(0)
        .prints("the configs agree\n");
    edit_export(&work, json!({"rope_theta": 10000}));
    work.sh("rc diff --model llama edited")
        .exits(1)
        .prints("rope_theta: A has 500000.0, B has 10000");
}
