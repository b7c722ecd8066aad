//! What the current releases of the training stacks save, and how each can go wrong.

use std::fs;
use std::path::Path;

use reshardcheck_core::Detail;
use reshardcheck_core::tensor_file::Header;
use reshardcheck_core::{Digest, Dtype};
use reshardcheck_formats::model_view::ModelView;
use reshardcheck_formats::{FlawKind, PartKind};
use reshardcheck_models::ModelConfig;
use serde_json::json;

use crate::support::*;

const MEGATRON_STEP: &str = "iter_0000003";

/// The faults of the folder that belong to no one part, as one text.
fn folder_faults(path: &Path) -> String {
    let faults = surveyed(path).faults;
    Vec::from_iter(faults.into_iter().map(|fault| fault.message)).join("\n")
}

fn flawed_files(path: &Path) -> Vec<String> {
    let flaws = opened(path).flaws;
    assert!(flaws.iter().all(|flaw| flaw.kind == FlawKind::NotLoadable));
    flaws.into_iter().flat_map(|flaw| flaw.files).collect()
}

/// A copy of the newer Megatron's step, without the hashes that would refuse any edit.
fn megatron_step_in(folder: &Path) {
    copy_tree(&fixture("megatron0.21-dist").join(MEGATRON_STEP), folder);
    fs::remove_file(folder.join("integrity.json")).unwrap();
}

#[test]
fn a_common_state_inside_the_dcp_reads_as_common_pt_does() {
    let [new, old] = ["megatron0.21-dist", "megatron-dist"].map(|name| opened(&fixture(name)));
    assert_eq!(new.args["hidden_size"], 4);
    assert!(new.args.keys().eq(old.args.keys()));
    assert_eq!(new.convention, old.convention);
    assert_eq!(new.values["iteration"], "3");
    assert!(new.flaws.is_empty(), "{:?}", new.flaws);

    let copy = scratch();
    megatron_step_in(copy.path());
    fs::remove_file(copy.path().join("metadata.json")).unwrap();
    assert_eq!(flawed_files(copy.path()), ["metadata.json"]);
}

#[test]
fn the_integrity_manifest_shows_any_altered_file() {
    let copy = copy_of("megatron0.21-dist");
    let step = copy.path().join(MEGATRON_STEP);
    edit(&step.join("metadata.json"), |bytes| bytes.push(b'\n'));
    assert_refused(&step, Detail::ChecksumMismatch, "metadata.json");
    fs::remove_file(step.join("metadata.json")).unwrap();
    assert_refused(&step, Detail::MissingShard, "metadata.json");
}

#[test]
fn a_save_without_args_takes_its_settings_from_run_config() {
    let step = scratch();
    copy_tree(
        &fixture("optimizer/megatron").join(MEGATRON_STEP),
        step.path(),
    );
    copy_file(
        &step.path().join("common.pt"),
        &step.path().join("train_state.pt"),
    );
    assert_eq!(flawed_files(step.path()), ["run_config.yaml"]);
    let text = "\u{feff}_target_: megatron.bridge.C\r\nmodel:\r\n  rotary_interleaved: true\r\n";
    fs::write(step.path().join("run_config.yaml"), text).unwrap();
    assert_eq!(opened(step.path()).args["rotary_interleaved"], true);
    fs::write(step.path().join("run_config.yaml"), "model: [").unwrap();
    assert_refused(step.path(), Detail::ManifestMalformed, "run_config.yaml");
}

#[test]
fn a_data_loaders_steps_need_no_weights() {
    let run = copy_of("megatron-dist");
    let state = fixture("megatron-dist")
        .join(MEGATRON_STEP)
        .join("common.pt");
    for folder in ["energon/iter_0000003", "dataloader/iter_0000003/mp_rank_00"] {
        for name in [
            "train_dataloader_dprank000.pt",
            "train_dataloader_dprank001.pt",
        ] {
            copy_file(&state, &run.path().join(folder).join(name));
        }
    }
    assert_eq!(folder_faults(run.path()), "");
    let parts = surveyed(run.path()).parts;
    assert_eq!(
        parts
            .iter()
            .filter(|part| part.kind == PartKind::Model)
            .count(),
        1
    );
    assert_eq!(digests(run.path()).unwrap(), expected("megatron-dist"));
}

#[test]
fn verl_lists_its_model_and_its_other_parts() {
    let actor = scratch();
    let root = actor.path();
    copy_tree(
        &fixture("optimizer/megatron").join(MEGATRON_STEP),
        &root.join("model/dist_ckpt"),
    );
    copy_tree(&fixture("hub-safetensors"), &root.join("model/huggingface"));
    megatron_step_in(&root.join("extra/dist_ckpt"));
    let contents = json!({"contents": {
        "model": {"path": "model/dist_ckpt"},
        "hf_model": {"path": "model/huggingface"},
        "rng_state": {"path": "extra/dist_ckpt"},
    }});
    fs::write(root.join("ckpt_contents.json"), contents.to_string()).unwrap();
    fs::write(
        root.join("transformer_config.json"),
        r#"{"num_moe_experts": 4}"#,
    )
    .unwrap();
    let survey = surveyed(root);
    assert_eq!(survey.model().unwrap().name, "model/dist_ckpt");
    assert_eq!(survey.parts[0].name, "extra/dist_ckpt");
    assert_eq!(survey.parts[0].kind, PartKind::TrainerState);
    assert_eq!(opened(root).args["num_experts"], 4);

    fs::remove_dir_all(root.join("model/dist_ckpt")).unwrap();
    assert_refused(root, Detail::MissingShard, "model/dist_ckpt");
}

#[test]
fn a_trainer_save_that_did_not_finish_is_a_fault() {
    let run = copy_of("optimizer/trainer");
    assert_eq!(folder_faults(run.path()), "");
    let step = run.path().join("checkpoint-4");
    copy_tree(&run.path().join("checkpoint-2"), &step);
    fs::write(step.join("checkpoint-is-incomplete.txt"), "").unwrap();
    assert!(folder_faults(run.path()).contains("checkpoint-is-incomplete.txt"));
    fs::remove_file(step.join("checkpoint-is-incomplete.txt")).unwrap();
    // The save is killed earlier and earlier.
    for name in ["trainer_state.json", "optimizer.pt", "training_args.bin"] {
        fs::remove_file(step.join(name)).unwrap();
        let faults = folder_faults(run.path());
        assert!(
            faults.contains("checkpoint-4") && faults.contains("trainer_state.json"),
            "{faults}"
        );
    }
}

#[test]
fn a_final_export_needs_no_trainer_state() {
    let export = scratch();
    for name in ["config.json", "model.safetensors", "training_args.bin"] {
        let step = fixture("optimizer/trainer").join("checkpoint-2");
        copy_file(&step.join(name), &export.path().join(name));
    }
    assert_eq!(folder_faults(export.path()), "");
}

#[test]
fn the_file_that_the_config_names_must_be_there() {
    let copy = copy_of("hub-named-by-config");
    assert!(surveyed(copy.path()).model().unwrap().is_named_by_config());
    fs::remove_file(copy.path().join("tuned.safetensors")).unwrap();
    assert_refused(copy.path(), Detail::MissingShard, "tuned.safetensors");
}

#[test]
fn a_whole_file_beside_the_shards_of_ranks_is_a_fault() {
    let copy = copy_of("dcp-safetensors");
    let shards =
        surveyed(copy.path()).model().unwrap().files[0].with_file_name("model.safetensors");
    copy_file(
        &fixture("hub-named-by-config").join("model.safetensors"),
        &shards,
    );
    assert_refused(copy.path(), Detail::ExtraShard, "model.safetensors");
}

#[test]
fn torchtitan_records_how_many_ranks_saved() {
    for lost in [&["model_1.pt"][..], &["model_0.pt", "model_1.pt"]] {
        let copy = copy_of("torchtitan-ranks");
        for name in lost {
            fs::remove_file(copy.path().join("step-10").join(name)).unwrap();
        }
        assert_refused(copy.path(), Detail::MissingShard, "model_1.pt");
    }
}

#[test]
fn files_that_are_numbered_by_epoch_are_no_ranks() {
    let folder = scratch();
    for name in ["model_0.pt", "model_1.pt"] {
        copy_file(
            &fixture("torch-no-crc").join("model.pt"),
            &folder.path().join(name),
        );
    }
    assert_eq!(surveyed(folder.path()).parts.len(), 2);
}

#[test]
fn autotp_needs_every_ranks_file() {
    let copy = copy_of("deepspeed-autotp");
    fs::remove_file(copy.path().join("global_step0/mp_rank_01_model_states.pt")).unwrap();
    assert_refused(copy.path(), Detail::MissingShard, "mp_rank_01");
}

#[test]
fn a_file_from_before_the_zip_format_is_refused_wherever_it_is_cut() {
    let copy = copy_of("torch-before-zip");
    let path = copy.path().join("model.pt");
    let whole = fs::read(&path).unwrap();
    for len in 0..whole.len() {
        fs::write(&path, &whole[..len]).unwrap();
        assert!(digests(&path).is_err(), "{len}");
    }
    fs::write(&path, [&whole[..], b"x"].concat()).unwrap();
    assert_refused(&path, Detail::ShardMalformed, "after its last storage");
}

#[test]
fn six_bit_floats_are_read_as_their_bytes() {
    let folder = scratch();
    let header = br#"{"w":{"dtype":"F6_E2M3","shape":[2,4],"data_offsets":[0,6]}}"#;
    let file = [&(header.len() as u64).to_le_bytes()[..], header, b"abcdef"].concat();
    fs::write(folder.path().join("model.safetensors"), file).unwrap();
    let found = &digests(folder.path()).unwrap()["w"];
    assert_eq!(found["dtype"], "float6_e2m3fn_packed");
    assert_eq!(found["shape"], json!([2, 3]));
}

/// Writes one rank's file of byte tensors, each given as its name, its rows and its bytes.
fn write_rank(folder: &Path, rank: u64, tensors: &[(&str, u64, &[u8])]) {
    let shapes: Vec<[u64; 2]> = tensors
        .iter()
        .map(|&(_, rows, bytes)| [rows, bytes.len() as u64 / rows])
        .collect();
    let planned = tensors
        .iter()
        .zip(&shapes)
        .map(|(it, shape)| (it.0, Dtype::Uint8, &shape[..]));
    let (header, mut file) = Header::plan_for_torch(planned).unwrap();
    file.resize(header.file_len as usize, 0);
    for &(name, _, bytes) in tensors {
        file[header.entries[name].start as usize..][..bytes.len()].copy_from_slice(bytes);
    }
    fs::write(
        folder.join(format!("model-rank-{rank}-part-0.safetensors")),
        file,
    )
    .unwrap();
}

fn write_config(folder: &Path, model_type: &str, heads: u64) {
    let config = json!({
        "model_type": model_type, "num_hidden_layers": 2, "hidden_size": heads, "vocab_size": 5,
        "num_attention_heads": heads, "intermediate_size": 2,
    });
    fs::write(folder.join("config.json"), config.to_string()).unwrap();
}

#[test]
fn sglang_cuts_the_gate_of_phi3_apart_and_vllm_does_not() {
    const FUSED: &str = "model.layers.0.mlp.gate_up_proj.weight";
    for (has_scales, joined) in [(false, b"GgHhUuVv"), (true, b"GgUuHhVv")] {
        let folder = scratch();
        write_config(folder.path(), "phi3", 2);
        for (rank, rows) in [(0, b"GgUu"), (1, b"HhVv")] {
            let tensors = [
                (FUSED, 2, &rows[..]),
                ("model.layers.0.self_attn.attn._k_scale", 1, b"1"),
            ];
            write_rank(folder.path(), rank, &tensors[..1 + usize::from(has_scales)]);
        }
        assert_eq!(
            digests(folder.path()).unwrap()[FUSED]["sha256"],
            json!(Digest::of(joined))
        );
    }
}

#[test]
fn sglang_numbers_its_ranks_through_all_stages() {
    let folder = scratch();
    write_config(folder.path(), "llama", 2);
    for rank in 0..4 {
        let name = format!("model.layers.{}.mlp.down_proj.weight", rank / 2);
        write_rank(folder.path(), rank, &[(&name, 2, b"ab")]);
    }
    let sizes = opened(folder.path()).sizes.unwrap();
    assert_eq!((sizes.tp, sizes.pp), (2, 2));
    fs::remove_file(folder.path().join("model-rank-3-part-0.safetensors")).unwrap();
    assert_refused(folder.path(), Detail::MissingShard, "model-rank-3");
}

#[test]
fn sglang_pads_the_vocabulary_until_three_ranks_can_share_it() {
    let folder = scratch();
    write_config(folder.path(), "llama", 3);
    for rank in 0..3 {
        write_rank(
            folder.path(),
            rank,
            &[("model.embed_tokens.weight", 64, &[1; 64 * 3])],
        );
    }
    let config = ModelConfig::read(&folder.path().join("config.json")).unwrap();
    let view = ModelView::of(&opened(folder.path()), &config, None).unwrap();
    assert_eq!(view.checkpoint.tensors[0].shape, [5, 3]);
}

#[test]
fn fsdp_dtensor_keeps_the_gate_and_the_up_projection_apart() {
    let json = json!({
        "model_type": "mixtral", "num_hidden_layers": 1, "hidden_size": 2, "vocab_size": 5,
        "num_attention_heads": 1, "num_key_value_heads": 1, "intermediate_size": 3, "num_local_experts": 2,
    });
    let config = ModelConfig::parse(json.as_object().unwrap()).unwrap();
    for (stored, weight) in [
        ("linear_fc1.weight1_w", "1.w1"),
        ("linear_fc1.weight0_v", "0.w3"),
        ("local_experts.1.linear_fc1.weight_v", "1.w3"),
    ] {
        let mut opened = reshardcheck_formats::Opened::default();
        let name = format!("model.module.decoder.layers.0.mlp.experts.{stored}");
        let tensor = reshardcheck_core::LogicalTensor::new(name, Dtype::Float32, &[3, 2]);
        opened.checkpoint.tensors.push(tensor);
        let view = ModelView::of(&opened, &config, None).unwrap();
        let expected = format!("model.layers.0.block_sparse_moe.experts.{weight}.weight");
        assert_eq!(view.checkpoint.tensors[0].name, expected);
    }
}
