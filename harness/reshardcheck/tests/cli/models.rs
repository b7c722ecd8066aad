//! The `models` suite, `generate --config`, and checkpoints read as models.

use std::collections::{BTreeSet, HashSet};

use reshardcheck_case::Suite;
use reshardcheck_generators::{Recipe, catalog};
use reshardcheck_models::Convention;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};

use crate::TestFolder;

/// The reference resharder as a converter to `hf`.
const EXPORT: &str = r#"-- "$RESHARDCHECK" reshard --model {source} {output}"#;

fn suite() -> Vec<Recipe> {
    let mut recipes = catalog();
    recipes.retain(|recipe| recipe.suite() == Suite::Models);
    recipes
}

fn file_of(id: &str, name: &str) -> Vec<u8> {
    let recipe = suite().into_iter().find(|recipe| recipe.id == id);
    recipe.unwrap().build().unwrap().remove(name).unwrap()
}

const ONE: [u8; 4] = 1f32.to_le_bytes();

/// Writes a case's source as vLLM or transformers would have named its files.
fn write_source(work: &TestFolder, folder: &str, recipe: &Recipe) {
    let model = recipe.model().unwrap();
    let tp = model.source.tp;
    let mut files = recipe.build().unwrap();
    for rank in 0..tp * model.source.pp {
        let name = match (model.source.convention, model.source.pp) {
            (Convention::Hf, _) => "model".to_owned(),
            (_, 1) => format!("model-rank-{rank}-part-0"),
            _ => format!("model-pp-{}-tp-{}-part-0", rank / tp, rank % tp),
        };
        let bytes = files.remove(&format!("rank-{rank:05}.safetensors"));
        let bytes = bytes.unwrap();
        let mut tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
        if model.source.convention == Convention::Vllm {
            // vLLM saves the scales of its cache, which tell its files from SGLang's.
            let scale = TensorView::new(Dtype::F32, Vec::new(), &ONE).unwrap();
            tensors.push(("attn._k_scale".to_owned(), scale));
        }
        let file = safetensors::serialize(tensors, None).unwrap();
        work.write(&format!("{folder}/{name}.safetensors"), file);
    }
    work.write(
        &format!("{folder}/config.json"),
        json!(model.config).to_string(),
    );
}

/// Returns a folder with the source of a whole `hf` case in `a`, and in `b` with its tensors edited.
fn edited(id: &str, edit: impl for<'a> Fn(&mut Vec<(String, TensorView<'a>)>)) -> TestFolder {
    let work = TestFolder::new();
    let recipe = suite().into_iter().find(|recipe| recipe.id == id).unwrap();
    write_source(&work, "a", &recipe);
    write_source(&work, "b", &recipe);
    let bytes = file_of(id, "rank-00000.safetensors");
    let mut tensors = SafeTensors::deserialize(&bytes).unwrap().tensors();
    edit(&mut tensors);
    work.write(
        "b/model.safetensors",
        safetensors::serialize(tensors, None).unwrap(),
    );
    work
}

fn copy_of<'a>(tensors: &[(String, TensorView<'a>)], name: &str) -> TensorView<'a> {
    tensors
        .iter()
        .find(|(key, _)| key == name)
        .unwrap()
        .1
        .clone()
}

fn llama_8b() -> Value {
    json!({
        "model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336,
        "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "eos_token_id": [128001, 128008],
    })
}

#[test]
fn each_architecture_goes_to_and_from_each_of_its_conventions() {
    let mut routes = BTreeSet::new();
    let sound: Vec<Recipe> = suite()
        .into_iter()
        .filter(|recipe| recipe.control().is_none())
        .collect();
    for recipe in &sound {
        let model = recipe.model().unwrap();
        let model_type = model.config["model_type"].as_str().unwrap();
        assert!(
            recipe.id.starts_with(&format!("{model_type}-")),
            "{}",
            recipe.id
        );
        routes.insert((model_type, model.source.convention, model.target.convention));
    }
    assert!(sound.len() >= 150);
    for recipe in &sound {
        let config =
            reshardcheck_models::ModelConfig::parse(&recipe.model().unwrap().config).unwrap();
        for &other in config.conventions() {
            assert!(
                routes.contains(&(config.model_type(), other, Convention::Hf)),
                "{} {other}",
                recipe.id
            );
            assert!(
                routes.contains(&(config.model_type(), Convention::Hf, other)),
                "{} {other}",
                recipe.id
            );
        }
    }
}

#[test]
fn no_two_rows_of_a_model_are_equal_in_bfloat16() {
    let bytes = file_of("qwen3_moe-hf-stacked-many-to-hf", "oracles.safetensors");
    let mut rows = HashSet::new();
    for (name, tensor) in SafeTensors::deserialize(&bytes).unwrap().tensors() {
        for row in tensor.data().chunks(4 * tensor.shape().last().unwrap()) {
            let high_halves: Vec<&[u8]> = row.chunks(4).map(|element| &element[2..]).collect();
            assert!(rows.insert(high_halves.concat()), "{name}");
        }
    }
}

#[test]
fn staged_checkpoints_read_back_as_the_model() {
    let filters = "--filter 'deepseek_v3-*-ep2-*to-hf' --filter 'gpt2-*-pp2-*' --filter '*-layers4-8-*' \
        --filter 'mixtral-*-ep4-etp1-to-hf' --filter 'llama-meta-*-llama2-*to-hf' --filter 'llama-meta-tp2-tied-*' \
        --filter 'qwen3_moe-torchtitan-dp5-*' --filter 'qwen3-torchtitan-dp3-tied-*' --filter '*-hf-dp3-stacked-*' \
        --filter 'llama-hf-dp3-tied-*' --filter 'phi3-megatron-tp4-*'";
    for format in ["megatron", "megatron-dist", "meta", "fsdp", "dcp"] {
        let verdicts = TestFolder::new().verdicts(&format!(
            "--suite models --source-format {format} {filters} {EXPORT}"
        ));
        let judged: Vec<&String> = verdicts
            .iter()
            .filter(|verdict| *verdict != "unsupported")
            .collect();
        assert!(
            judged.len() >= 2 && judged.iter().all(|verdict| *verdict == "pass"),
            "{format}: {verdicts:?}"
        );
    }
}

#[test]
fn the_sharded_state_of_vllm_reads_back_as_the_model() {
    let work = TestFolder::new();
    let is_sharded_state = |recipe: &Recipe| {
        let source = &recipe.model().unwrap().source;
        source.convention == Convention::Vllm && source.tp > 1 && recipe.control().is_none()
    };
    for recipe in suite().into_iter().filter(is_sharded_state) {
        write_source(&work, &recipe.id, &recipe);
        let case: Value = serde_json::from_slice(&recipe.build().unwrap()["case.json"]).unwrap();
        let digests = work
            .sh(&format!("rc digest --model --json {}", recipe.id))
            .exits(0)
            .json();
        let oracles = case["oracles"].as_array().unwrap();
        assert_eq!(
            digests["tensors"].as_object().unwrap().len(),
            oracles.len(),
            "{}",
            recipe.id
        );
        for oracle in oracles {
            let name = oracle["logical_tensor_id"].as_str().unwrap();
            assert_eq!(
                digests["tensors"][name]["sha256"], oracle["sha256"],
                "{} {name}",
                recipe.id
            );
        }
    }
}

#[test]
fn variants_that_the_suite_lacks_read_back_too() {
    let work = TestFolder::new();
    let mut config = llama_8b();
    config["model_type"] = "qwen3_moe".into();
    config["num_experts"] = 16.into();
    config["moe_intermediate_size"] = 768.into();
    work.write("config.json", config.to_string());
    for (format, source) in [
        ("megatron", "megatron:tp=2,ep=2,legacy_grouped"),
        ("dcp", "torchtitan:dp=2,unfused"),
        ("dcp", "torchtitan:dp=2,split_qkv"),
    ] {
        work.sh(&format!(
            "rm -rf {format}; rc generate {format} --config config.json --source {source}"
        ))
        .exits(0);
        let verdicts = work.verdicts(&format!(
            "--cases {format} --source-format {format} {EXPORT}"
        ));
        assert_eq!(verdicts, ["pass"], "{}", work.read("report.json"));
    }
}

#[test]
fn wrappers_and_training_state_are_no_difference() {
    let work = edited("llama-hf-tied-to-hf", |tensors| {
        let embedding = copy_of(tensors, "model.embed_tokens.weight");
        tensors.push(("lm_head.weight".to_owned(), embedding.clone()));
        for (name, _) in tensors.iter_mut() {
            *name = format!("module._orig_mod.{name}");
        }
        tensors.push((
            "optimizer.state.model.embed_tokens.weight.exp_avg".to_owned(),
            embedding,
        ));
    });
    work.sh("rc diff a b").exits(1);
    work.sh("rm b/config.json; rc diff --model a b").exits(0);
}

#[test]
fn a_tensor_that_no_rule_accounts_for_is_a_finding() {
    for name in ["v_head.weight", "model.layers.2.input_layernorm.weight"] {
        let work = edited("llama-hf-to-hf", |tensors| {
            tensors.push((name.to_owned(), copy_of(tensors, "model.norm.weight")))
        });
        work.sh("rc diff --model a b 2>&1").exits(1).prints(name);
    }
}

#[test]
fn a_head_that_the_config_wrongly_calls_tied_is_not_dropped() {
    let work = edited("llama-hf-to-hf", |_| {});
    work.edit_json("b/config.json", |config| {
        config["tie_word_embeddings"] = true.into()
    });
    work.sh("rc digest --model b").exits(1);
}

#[test]
fn a_real_config_becomes_a_small_case() {
    let work = TestFolder::new();
    work.write(
        "config.json",
        format!("\u{feff}{:#}", llama_8b()).replace('\n', "\r\n"),
    );
    work.sh("rc generate mine --config config.json --source megatron:tp=4,pp=2 --target hf")
        .exits(0);
    let model = &work.json("mine/case.json")["model"];
    assert_eq!(model["source"]["pp"], 2);
    assert_eq!(model["config"]["num_key_value_heads"], 8);
    assert_eq!(model["config"]["eos_token_id"], 2);
    assert!(
        work.path("mine/oracles.safetensors")
            .metadata()
            .unwrap()
            .len()
            < 100_000
    );
    assert_eq!(work.verdicts("--cases mine"), ["pass"]);
}

#[test]
fn a_bad_config_or_size_is_named_with_what_is_supported() {
    let work = TestFolder::new();
    for (field, value, source, message) in [
        ("model_type", json!("no_such_model"), "hf", "no_such_model"),
        (
            "hidden_size",
            Value::Null,
            "hf",
            "lacks \"hidden_size\"; one of llama needs",
        ),
        (
            "vocab_size",
            json!("big"),
            "hf",
            "\"vocab_size\" is \"big\", but must be a whole number",
        ),
        ("num_hidden_layers", json!(1u64 << 40), "hf", "at most"),
        (
            "use_cache",
            json!(true),
            "megatron:tp=3",
            "tp (3) does not divide num_attention_heads (32)",
        ),
        (
            "use_cache",
            json!(true),
            "megatron:pp=5",
            "pp (5) does not divide num_hidden_layers (32)",
        ),
        (
            "use_cache",
            json!(true),
            "meta:pp=2",
            "meta is not cut by pp; supported are tp",
        ),
        (
            "model_type",
            json!("qwen2"),
            "meta",
            "meta has no qwen2; supported are hf, megatron, vllm",
        ),
    ] {
        let mut config = llama_8b();
        config[field] = value;
        work.write("config.json", config.to_string());
        work.sh(&format!(
            "rc generate mine --config config.json --source {source}"
        ))
        .exits(2)
        .complains(message);
        assert!(!work.path("mine").exists());
    }
}

#[test]
fn latent_attention_is_joined_when_its_rotary_rows_outnumber_the_rest() {
    let work = TestFolder::new();
    work.write(
        "config.json",
        r#"{
            "model_type": "deepseek_v3", "num_hidden_layers": 1, "first_k_dense_replace": 1,
            "hidden_size": 8, "intermediate_size": 12, "vocab_size": 16, "num_attention_heads": 2,
            "n_routed_experts": 2, "n_shared_experts": 1, "moe_intermediate_size": 2,
            "q_lora_rank": 6, "kv_lora_rank": 2, "qk_rope_head_dim": 4, "qk_nope_head_dim": 2,
            "v_head_dim": 4
        }"#,
    );
    work.sh("rc generate mine --config config.json --source megatron:tp=2 --target hf")
        .exits(0);
    work.sh(
        "rc run --cases mine --source-format megatron -- \"$RESHARDCHECK\" reshard --model {source} {output}",
    )
    .exits(0)
    .prints("1 passed");
}
