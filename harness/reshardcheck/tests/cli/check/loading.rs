//! `check` on folders whose tensors are intact, but which do not load as they were trained.

use serde_json::json;

use super::export::{Export, Filled};
use super::{assert_finds, kinds, without_python};
use crate::TestFolder;

fn filled(shape: &[usize]) -> Filled {
    Filled {
        shape: shape.to_vec(),
        value: 1.0,
    }
}

#[test]
fn weights_that_no_loader_finds_are_an_error() {
    let work = TestFolder::new();
    Export::llama().save_sharded(&work);
    work.sh("rm m/*.index.json; rc check m")
        .exits(1)
        .prints("index_missing");
    Export::llama().save(&work, "w");
    work.sh("mv w/model.safetensors w/weights.safetensors")
        .exits(0);
    assert_eq!(kinds(&work, "w"), ["wrong_file_name"]);
    work.sh("rc check w/weights.safetensors").exits(0);
    work.sh("mv w/weights.safetensors w/pytorch_model.bin; rc check w")
        .exits(1)
        .prints("wrong_extension");
}

#[test]
fn a_whole_file_that_hides_other_shards_is_an_error() {
    let work = TestFolder::new();
    let mut export = Export::llama();
    export.save_sharded(&work);
    export.save(&work, "m");
    work.sh("rc check m").exits(0);
    export.tensor("model.norm.weight").value = -1.0;
    export.save(&work, "m");
    work.sh("rc check m")
        .exits(1)
        .prints("two_saves")
        .prints("model.norm.weight");
}

#[test]
fn a_padding_token_needs_a_row() {
    assert_finds(&[], |it| it.config["pad_token_id"] = json!(9));
    assert_finds(&[], |it| it.config["pad_token_id"] = json!(-1));
    assert_finds(&["config_invalid"], |it| {
        it.config["pad_token_id"] = json!(10)
    });
}

#[test]
fn a_tensor_that_the_loader_drops_is_an_error_inside_the_model() {
    for (name, kinds) in [
        (
            "model.layers.1.self_attn.q_proj.bias",
            &["spare_tensors"][..],
        ),
        ("model.layers.1.self_attn.q_norm.weight", &["spare_tensors"]),
        ("lm_head.bias", &["spare_tensors"]),
        ("model.mm_projector.weight", &["unused_tensors"]),
        ("v_head.summary.weight", &[]),
        ("model.layers.1.self_attn.rotary_emb.inv_freq", &[]),
    ] {
        assert_finds(kinds, |it| {
            drop(it.tensors.insert(name.into(), filled(&[8])))
        });
    }
    assert_finds(&["misnamed_tensors"], |it| {
        it.rename(|name| name.replace(".mlp.", ".ffn."))
    });
}

#[test]
fn the_last_line_says_what_was_not_checked() {
    let work = TestFolder::new();
    let mut export = Export::llama();
    export.save(&work, "m");
    without_python(&work, "rc check m | tail -1").prints("sound: 0 errors");
    export.config["model_type"] = json!("novel");
    export.save(&work, "m");
    let line = without_python(&work, "rc check m --strict")
        .exits(0)
        .prints("RESHARDCHECK_PYTHON")
        .stdout;
    let line = line.lines().last().unwrap();
    assert!(
        line.contains("not checked: which tensors") && !line.contains("sound"),
        "{line}"
    );
    let report = without_python(&work, "rm m/config.json; rc check m --json")
        .exits(0)
        .json();
    assert_eq!(report["verdict"], "partly_checked");
}

#[test]
fn a_reference_shows_what_no_description_has() {
    let work = TestFolder::new();
    let mut export = Export::llama();
    export.config["model_type"] = json!("novel");
    export.save(&work, "tuned");
    export
        .tensors
        .insert("mtp.fc.weight".into(), filled(&[8, 16]));
    export.tensor("lm_head.weight").shape = vec![12, 8];
    export.save(&work, "base");
    without_python(&work, "rc check --like base base").exits(0);
    without_python(&work, "rc check --like base tuned")
        .exits(1)
        .prints("that the reference has: \"mtp.fc.weight\"")
        .prints("shape [10, 8] where the reference has [12, 8]");
    without_python(&work, "rc check --like nowhere tuned")
        .exits(2)
        .complains("--like");
}

#[test]
fn a_reference_may_spell_the_same_tensors_otherwise() {
    let work = TestFolder::new();
    let mut export = Export::llama();
    export.config["tie_word_embeddings"] = json!(true);
    export.tensor("lm_head.weight").value = export.tensor("model.embed_tokens.weight").value;
    export.save(&work, "base");
    export.remove("lm_head");
    export.rename(|name| name.replacen("model.", "", 1));
    export.save(&work, "tuned");
    without_python(&work, "rc check --like base tuned --strict").exits(0);
}

#[test]
fn a_lost_last_rank_or_stage_of_vllm_is_an_error() {
    let work = TestFolder::new();
    let mut export = Export::llama();
    export.tensors.clear();
    export.config["model_type"] = json!("novel");
    export.config["num_hidden_layers"] = json!(2);
    for (name, shape) in [
        ("model.embed_tokens.weight", &[32, 8][..]),
        ("model.layers.0.self_attn.o_proj.weight", &[8, 4]),
        ("model.layers.1.self_attn.o_proj.weight", &[8, 4]),
        ("model.norm.weight", &[8]),
    ] {
        export.tensors.insert(name.into(), filled(shape));
    }
    work.write("m/config.json", export.config.to_string());
    for (stage, rank) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let is_late = |name: &str| name.contains(".1.") || name.contains("norm");
        let file = format!("m/model-pp-{stage}-tp-{rank}-part-0.safetensors");
        work.write(&file, export.bytes_of(|name| is_late(name) == (stage == 1)));
    }
    without_python(&work, "rc check m").exits(0);
    for (lost, message) in [
        ("tp-1", "last ranks are missing"),
        ("pp-1", "last pipeline stage"),
    ] {
        without_python(&work, &format!("cp -r m {lost} && rm {lost}/*{lost}*")).exits(0);
        without_python(&work, &format!("rc check {lost}"))
            .exits(1)
            .prints(message);
        without_python(&work, &format!("rc digest {lost}")).exits(1);
    }
}

#[test]
fn a_tie_flag_is_only_doubted_where_the_class_is_unknown() {
    assert_finds(&["tie_flag_doubtful"], |it| {
        it.config["model_type"] = json!("novel");
        it.config["tie_word_embeddings"] = json!(true);
    });
}

#[test]
fn metas_checklist_shows_swapped_ranks() {
    let work = TestFolder::new();
    let fixture = crate::repository("harness/formats/tests/fixtures/meta/checkpoint");
    let copy = format!(
        "cp -r '{}' m && cd m && md5sum *.pth > checklist.chk",
        fixture.display()
    );
    work.sh(&copy).exits(0);
    assert!(!kinds(&work, "m").contains(&"checksum_mismatch".to_owned()));
    work.sh("cd m && mv *00.pth first && mv *01.pth consolidated.00.pth && mv first consolidated.01.pth")
        .exits(0);
    work.sh("rc check m").exits(1).prints("checklist.chk lists");
}
