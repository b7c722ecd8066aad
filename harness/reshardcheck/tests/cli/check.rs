//! `check`, on a tiny Llama that each test spoils in its own way.

mod described;
mod export;
mod loading;
mod transformers;

use reshardcheck_core::Digest;
use serde_json::json;

use self::export::{Export, Filled};
use super::{CommandResult, TestFolder, repository};

/// Runs a shell line without the Python of the ignored tests, which would take seconds to start.
fn without_python(work: &TestFolder, line: &str) -> CommandResult {
    work.sh(&format!("unset RESHARDCHECK_PYTHON; {line}"))
}

fn kinds(work: &TestFolder, path: &str) -> Vec<String> {
    let report = without_python(work, &format!("rc check {path} --json")).json();
    let findings = report["findings"].as_array().unwrap().iter();
    findings
        .map(|it| it["kind"].as_str().unwrap().to_owned())
        .collect()
}

#[track_caller]
fn assert_finds(expected: &[&str], change: impl FnOnce(&mut Export)) {
    let mut export = Export::llama();
    change(&mut export);
    let work = TestFolder::new();
    export.save(&work, "m");
    assert_eq!(kinds(&work, "m"), expected);
}

#[test]
fn healthy_variations_raise_nothing() {
    assert_finds(&[], |_| {});
    assert_finds(&[], |base_model| {
        base_model.remove("lm_head");
        base_model.rename(|name| name.replacen("model.", "", 1));
    });
    assert_finds(&[], |classifier| {
        classifier.config["architectures"] = json!(["LlamaForSequenceClassification"]);
        classifier.rename(|name| name.replace("lm_head", "score"));
    });
    for unsaved in ["lm_head", "embed_tokens"] {
        assert_finds(&[], |tied| {
            tied.config["tie_word_embeddings"] = json!(true);
            tied.remove(unsaved);
        });
    }
    assert_finds(&[], |with_buffers| {
        let shape = vec![4, 4];
        let value = f32::NEG_INFINITY;
        with_buffers
            .tensors
            .insert("model.causal_mask".into(), Filled { shape, value });
        with_buffers.tensor("model.norm.weight").value = 0.0;
    });
    assert_finds(&[], |gptq| {
        let scales = gptq.tensor("model.layers.0.mlp.up_proj.weight").clone();
        gptq.rename(|name| name.replace("0.mlp.up_proj.weight", "0.mlp.up_proj.qweight"));
        gptq.tensors
            .insert("model.layers.0.mlp.up_proj.scales".into(), scales);
    });
}

#[test]
fn a_known_architecture_is_held_to_its_config() {
    assert_finds(&["missing_tensors"], |it| it.remove("layers.2."));
    assert_finds(&["missing_tensors"], |it| it.remove("lm_head"));
    assert_finds(&["missing_tensors"], |it| {
        it.config["attention_bias"] = json!(true)
    });
    assert_finds(&["shape_mismatch"], |it| it.config["vocab_size"] = json!(8));
    assert_finds(&["spare_layers"], |it| {
        it.config["num_hidden_layers"] = json!(2)
    });
    assert_finds(&["prefixed_names"], |it| {
        it.rename(|name| format!("_orig_mod.{name}"))
    });
    assert_finds(&["tied_head_differs"], |it| {
        it.config["tie_word_embeddings"] = json!(true)
    });
    for shape in [vec![0], vec![40]] {
        assert_finds(&["ungathered_tensors"], |it| {
            it.tensor("lm_head.weight").shape = shape
        });
    }
}

#[test]
fn experts_may_be_stacked_but_not_lost() {
    let mut config = Export::llama().config;
    config["model_type"] = json!("mixtral");
    config["architectures"] = json!(["MixtralForCausalLM"]);
    config["num_key_value_heads"] = json!(2);
    config["num_local_experts"] = json!(2);
    assert_finds(&["missing_tensors"], |it| {
        *it = Export::of(config.clone());
        it.remove("2.block_sparse_moe.experts.1.");
    });
    assert_finds(&[], |it| {
        *it = Export::of(config);
        it.remove("experts");
        it.rename(|name| name.replace("block_sparse_moe", "mlp"));
        for layer in 0..3 {
            for (name, shape) in [
                ("gate_up_proj", vec![2, 24, 8]),
                ("down_proj", vec![2, 8, 12]),
            ] {
                let name = format!("model.layers.{layer}.mlp.experts.{name}");
                it.tensors.insert(name, Filled { shape, value: 1.0 });
            }
        }
    });
}

#[test]
fn a_model_without_a_description_is_compared_with_itself() {
    assert_finds(
        &["numbering_gap", "ungathered_tensors", "incomplete_layer"],
        |it| {
            it.config["model_type"] = json!("novel");
            it.tensor("lm_head.weight").shape = vec![0];
            it.remove("layers.1.");
            it.remove("layers.2.mlp.up_proj");
        },
    );
}

#[test]
fn a_warning_fails_only_a_strict_check_and_names_its_tensors() {
    let work = TestFolder::new();
    let mut export = Export::llama();
    export.tensor("model.layers.2.mlp.down_proj.weight").value = 0.0;
    export.save_sharded(&work);
    work.sh("rc check m")
        .exits(0)
        .prints("0 errors and 1 warning");
    let report = work.sh("rc check m --strict --json").exits(1).json();
    assert_eq!(report["sound"], false);
    assert_eq!(report["unread"], json!([]));
    assert_eq!(report["parts"][0]["architecture"], "llama");
    let zeros = &report["findings"][0];
    assert_eq!(
        [&zeros["kind"], &zeros["severity"]],
        ["zero_matrices", "warning"]
    );
    assert_eq!(
        zeros["tensors"],
        json!(["model.layers.2.mlp.down_proj.weight"])
    );
    assert_eq!(zeros["files"], json!(["model-00003-of-00003.safetensors"]));
}

#[test]
fn values_that_no_training_leaves_are_an_error() {
    for (value, kind) in [(f32::NAN, "not_finite"), (0.0, "unfilled_weights")] {
        let work = TestFolder::new();
        let mut export = Export::llama();
        export.tensor("model.layers.1.mlp.up_proj.weight").value = value;
        export.save(&work, "m");
        work.sh("rc check m")
            .exits(1)
            .prints(kind)
            .prints("layers.1.mlp.up_proj");
    }
}

#[test]
fn a_damaged_shard_hides_nothing_in_the_others() {
    let work = TestFolder::new();
    let mut export = Export::llama();
    export.tensor("lm_head.weight").value = f32::INFINITY;
    export.save_sharded(&work);
    work.sh("truncate -s -4 m/model-00002* m/config.json && rm m/model-00003*")
        .exits(0);
    let expected = [
        "missing_shard",
        "truncated_shard",
        "json_malformed",
        "not_finite",
    ];
    assert_eq!(kinds(&work, "m"), expected);
    assert_eq!(
        kinds(&work, "m/model-00001-of-00003.safetensors"),
        ["not_finite"]
    );
}

#[test]
fn only_the_model_is_held_to_the_config_and_a_trainer_may_wrap_it() {
    let work = TestFolder::new();
    let mut export = Export::llama();
    export.save(&work, "m");
    work.write(
        "m/model-draft.safetensors",
        export.bytes_of(|name| name.contains("layers.2.")),
    );
    assert_eq!(kinds(&work, "m"), [""; 0]);

    export.rename(|name| format!("module.{name}").replace(".1.", ".1._checkpoint_wrapped_module."));
    work.write("t/config.json", export.config.to_string());
    work.write("t/state.safetensors", export.bytes_of(|_| true));
    assert_eq!(kinds(&work, "t/state.safetensors"), [""; 0]);
    work.write(
        "t/state.safetensors",
        export.bytes_of(|name| !name.contains("lm_head")),
    );
    assert_eq!(kinds(&work, "t/state.safetensors"), ["missing_tensors"]);
}

#[test]
fn a_file_of_zeros_is_named() {
    let work = TestFolder::new();
    let mut export = Export::llama();
    for (name, tensor) in &mut export.tensors {
        if name.contains("layers.1.") {
            tensor.value = 0.0;
        }
    }
    export.save_sharded(&work);
    assert_eq!(kinds(&work, "m"), ["zero_file"]);
    work.sh("rc check m")
        .prints("model-00002-of-00003.safetensors");
}

#[test]
fn a_config_is_read_as_python_and_editors_write_it() {
    let work = TestFolder::new();
    let mut export = Export::llama();
    export.config["vocab_size"] = json!(8);
    export.save(&work, "m");
    let config = work
        .read("m/config.json")
        .replacen('{', "{\r\n\"limit\": [0, Infinity],", 1);
    work.write("m/config.json", &config);
    assert_eq!(kinds(&work, "m"), ["shape_mismatch"]);
    work.write("m/config.json", format!("\u{feff}{config}"));
    assert_eq!(kinds(&work, "m"), ["json_malformed", "shape_mismatch"]);
    work.sh("rc check m").prints("byte-order mark");

    export.config["hidden_size"] = json!("eight");
    export.save(&work, "m");
    work.sh("rc check m")
        .exits(1)
        .prints("config_invalid")
        .prints("hidden_size");
}

#[test]
fn every_step_and_every_part_of_a_run_is_checked() {
    let work = TestFolder::new();
    let state = repository("harness/formats/tests/fixtures/torch-views/checkpoint/state.ckpt");
    for step in ["run/checkpoint-1", "run/checkpoint-2"] {
        Export::llama().save(&work, step);
        work.write(
            &format!("{step}/optimizer.pt"),
            std::fs::read(&state).unwrap(),
        );
    }
    work.sh("rc check run").exits(0).prints("in 4 parts");
    work.sh("truncate -s 900 run/checkpoint-1/optimizer.pt; rm run/checkpoint-2/model.safetensors")
        .exits(0);
    work.sh("rc check run")
        .exits(1)
        .prints("checkpoint-1/optimizer.pt")
        .prints("checkpoint-2");
    work.sh("rc check run/checkpoint-2")
        .exits(1)
        .prints("no weights");
    work.sh("rc check run/checkpoint-2/optimizer.pt").exits(0);
    work.sh("rm run/checkpoint-2/optimizer.pt; rc check run/checkpoint-2")
        .exits(1)
        .prints("no weights");
    work.sh("touch run/checkpoint-2/model.onnx; rc check run/checkpoint-2")
        .exits(2);
}

#[test]
fn a_blob_of_the_hub_cache_is_held_to_its_name() {
    let work = TestFolder::new();
    let weights = Export::llama().bytes_of(|_| true);
    let large = format!(
        "models--a--b/blobs/{}",
        hex::encode(Digest::of(&weights).bytes())
    );
    // What `git hash-object` gives for these bytes.
    let small = "models--a--b/blobs/0967ef424bce6791893e9a57bb952f80fd536e93";
    work.write(&large, weights);
    work.write(small, "{}\n");
    work.write("models--a--b/refs/main", "c0ffee");
    let snapshot = "models--a--b/snapshots/c0ffee";
    work.sh(&format!(
        "mkdir -p {snapshot} && cd {snapshot} && ln -s ../../../{large} model.safetensors \
         && ln -s ../../../{small} config.json"
    ))
    .exits(0);
    work.sh("rc check models--a--b --strict").exits(0);
    work.flip(&large, 4);
    work.write(small, "{ }");
    work.sh("rc check models--a--b")
        .exits(1)
        .prints("SHA-256")
        .prints("Git SHA-1");
}

#[test]
#[ignore = "needs huggingface_hub and the network"]
fn a_public_model_is_sound() {
    let work = TestFolder::new();
    let download = "import huggingface_hub as hub; \
        hub.snapshot_download('timm/resnet18.a1_in1k', cache_dir='hub', allow_patterns=['*.json', '*.safetensors'])";
    work.sh(&format!("\"$RESHARDCHECK_PYTHON\" -c \"{download}\""))
        .exits(0);
    let report = work
        .sh("rc check hub/models--timm--resnet18.a1_in1k --strict --json")
        .exits(0)
        .json();
    assert_eq!(report["parts"][0]["tensors"], 122);
}
