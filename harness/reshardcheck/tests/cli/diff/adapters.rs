//! LoRA adapters: `check ADAPTER`, and `diff --model --adapter`.

use std::collections::BTreeMap;

use reshardcheck_core::Dtype;
use reshardcheck_core::tensor_file::Header;
use serde_json::{Value, json};

use crate::TestFolder;

/// The shape and the float32 values of each tensor.
type Tensors = BTreeMap<String, (Vec<u64>, Vec<f32>)>;

const QUERY: &str = "model.layers.0.self_attn.q_proj";
const WIDTH: usize = 8;

fn add(tensors: &mut Tensors, name: &str, shape: &[u64]) {
    let seed = 1000 * tensors.len() as u64;
    let value = |at: u64| ((at + seed).pow(2) % 251) as f32 / 256.0 - 0.5;
    tensors.insert(
        name.to_owned(),
        (
            shape.to_vec(),
            (0..shape.iter().product()).map(value).collect(),
        ),
    );
}

fn save(work: &TestFolder, file: &str, tensors: &Tensors) {
    let planned = tensors
        .iter()
        .map(|(name, (shape, _))| (&**name, Dtype::Float32, &**shape));
    let (header, mut bytes) = Header::plan(planned).unwrap();
    let mut entries: Vec<_> = header.entries.iter().collect();
    entries.sort_by_key(|(_, entry)| entry.start);
    bytes.extend(
        entries
            .iter()
            .flat_map(|(name, _)| &tensors[*name].1)
            .flat_map(|value| value.to_le_bytes()),
    );
    work.write(file, bytes);
}

fn base() -> Tensors {
    let mut tensors = Tensors::new();
    for module in [
        "self_attn.q",
        "self_attn.k",
        "self_attn.v",
        "self_attn.o",
        "mlp.gate",
        "mlp.up",
        "mlp.down",
    ] {
        add(
            &mut tensors,
            &format!("model.layers.0.{module}_proj.weight"),
            &[8, 8],
        );
    }
    for norm in [
        "layers.0.input_layernorm",
        "layers.0.post_attention_layernorm",
        "norm",
    ] {
        add(&mut tensors, &format!("model.{norm}.weight"), &[8]);
    }
    add(&mut tensors, "model.embed_tokens.weight", &[10, 8]);
    add(&mut tensors, "lm_head.weight", &[10, 8]);
    tensors
}

fn save_model(work: &TestFolder, folder: &str, tensors: &Tensors) {
    let config = json!({"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 8, "intermediate_size": 8,
        "num_attention_heads": 2, "vocab_size": 10});
    work.write(&format!("{folder}/config.json"), config.to_string());
    save(work, &format!("{folder}/model.safetensors"), tensors);
}

fn key(matrix: &str) -> String {
    format!("base_model.model.{QUERY}.lora_{matrix}.weight")
}

fn adapter(shapes: [&[u64]; 2]) -> Tensors {
    let mut tensors = Tensors::new();
    add(&mut tensors, &key("A"), shapes[0]);
    add(&mut tensors, &key("B"), shapes[1]);
    tensors
}

fn save_adapter(work: &TestFolder, tensors: &Tensors, options: Value) {
    let mut config = json!({"peft_type": "LORA", "task_type": "CAUSAL_LM", "r": 4, "lora_alpha": 16, "target_modules": ["q_proj"]});
    config
        .as_object_mut()
        .unwrap()
        .extend(options.as_object().unwrap().clone());
    work.write("adapter/adapter_config.json", config.to_string());
    save(work, "adapter/adapter_model.safetensors", tensors);
}

#[test]
fn an_adapter_that_would_not_load_or_act_is_not_sound() {
    let work = TestFolder::new();
    save_model(&work, "base", &base());
    let good = adapter([&[4, 8], &[8, 4]]);
    save_adapter(&work, &good, json!({}));
    work.sh("rc check --strict adapter && rc check --strict adapter --like base")
        .exits(0);

    let renamed = |old: &str, new: &str| -> Tensors {
        good.iter()
            .map(|(name, tensor)| (name.replace(old, new), tensor.clone()))
            .collect()
    };
    let mut untrained = good.clone();
    untrained.get_mut(&key("B")).unwrap().1.fill(0.0);
    let none = || json!({});
    for (tensors, options, flags, complaint) in [
        (good.clone(), json!({"r": 8}), "", "another rank"),
        (
            good.clone(),
            json!({"rank_pattern": {"q_proj": 2}}),
            "",
            "another rank",
        ),
        (good.clone(), json!({"lora_alpha": 0}), "", "no effect"),
        (
            good.clone(),
            json!({"target_modules": ["o_proj"]}),
            "",
            "does not target",
        ),
        (
            good.clone(),
            json!({"layers_to_transform": 1}),
            "",
            "does not target",
        ),
        (
            good.clone(),
            json!({"target_modules": ["q_proj", "v_proj"]}),
            "",
            "have no matrices",
        ),
        (
            good.clone(),
            json!({"modules_to_save": ["lm_head"]}),
            "",
            "modules_to_save",
        ),
        (
            good.clone(),
            json!({"r": "four"}),
            "",
            "adapter_config.json",
        ),
        (untrained, none(), "", "all zeros"),
        (adapter([&[0], &[0]]), none(), "", "no elements"),
        (adapter([&[32], &[32]]), none(), "", "flat"),
        (adapter([&[2, 8], &[4, 4]]), none(), "", "one rank's rows"),
        (
            renamed("base_model.model.", ""),
            none(),
            "",
            "base_model.model.",
        ),
        (
            renamed(".weight", ".default.weight"),
            none(),
            "",
            "the adapter's name",
        ),
        (
            renamed("q_proj.lora_B", "v_proj.lora_B"),
            none(),
            "",
            "lack one",
        ),
        (
            renamed("layers.0", "layers.7"),
            none(),
            "--like base",
            "no weight of the base",
        ),
        (
            adapter([&[4, 8], &[4, 4]]),
            none(),
            "--like base",
            "do not fit",
        ),
        (
            good.clone(),
            json!({"target_modules": ["q_proj", "o_proj"]}),
            "--like base",
            "have no matrices",
        ),
    ] {
        save_adapter(&work, &tensors, options);
        work.sh(&format!("rc check adapter {flags}"))
            .exits(1)
            .prints(complaint);
    }
}

#[test]
fn a_wrong_merge_is_found_and_its_cause_named() {
    let work = TestFolder::new();
    let tensors = adapter([&[4, 8], &[8, 4]]);
    save_model(&work, "base", &base());
    save_adapter(&work, &tensors, json!({}));
    let [a, b] = ["A", "B"].map(|matrix| &tensors[&key(matrix)].1);
    let product = |row: usize, column: usize| {
        (0..4)
            .map(|k| b[4 * row + k] * a[WIDTH * k + column])
            .sum::<f32>()
    };
    let compare = |update: &dyn Fn(usize, usize) -> f32| {
        let mut merged = base();
        for (at, value) in merged
            .get_mut(&format!("{QUERY}.weight"))
            .unwrap()
            .1
            .iter_mut()
            .enumerate()
        {
            *value += update(at / WIDTH, at % WIDTH);
        }
        save_model(&work, "merged", &merged);
        work.sh("rc diff --model base merged --adapter adapter")
    };
    let scaled = |scale: f32| compare(&|row, column| scale * product(row, column));
    scaled(4.0).exits(0).prints("12 tensors equal");
    scaled(0.0).exits(1).prints("not merged");
    scaled(8.0).exits(1).prints("merged twice");
    scaled(2.0)
        .exits(1)
        .prints("scale 2 where the config says 4");
    compare(&|row, column| 4.0 * product(column, row))
        .exits(1)
        .prints("transposed");
    for error in [1e-4, f32::INFINITY, f32::NAN] {
        let one_off = compare(&|row, column| {
            4.0 * product(row, column) + if row + column == 0 { error } else { 0.0 }
        });
        assert!(
            !one_off
                .exits(1)
                .prints("1 of 64 elements")
                .stdout
                .contains("diagnosis")
        );
    }

    save_adapter(&work, &tensors, json!({"r": 2}));
    scaled(4.0).exits(1).complains("another rank");
    save_adapter(&work, &tensors, json!({"peft_type": "IA3"}));
    scaled(4.0).exits(2).complains("IA3");
}

#[test]
#[ignore = "needs RESHARDCHECK_PYTHON, with peft"]
fn pefts_own_adapters_and_merges_get_the_right_verdicts() {
    let work = TestFolder::new();
    work.write("merges.py", include_str!("peft_merges.py"));
    work.sh("HF_HUB_OFFLINE=1 \"${RESHARDCHECK_PYTHON:?}\" merges.py")
        .exits(0);
}
