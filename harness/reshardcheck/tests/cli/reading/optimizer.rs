//! `--model --optimizer` and `check` on one state of Adam, as each real library saves it. In these
//! fixtures every `exp_avg` is a copy of its weight.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::folder_with;
use crate::{TestFolder, repository};

const TRAINER_STEP: &str = "trainer/checkpoint/checkpoint-2";

/// Asserts that each weight has itself as its first moment, a second moment, and two steps.
#[track_caller]
fn assert_moments_follow(work: &TestFolder, path: &str) {
    let digests = work
        .sh(&format!("rc digest --model --optimizer --json {path}"))
        .exits(0)
        .json();
    let weights = work
        .sh(&format!("rc digest --model --json {path}"))
        .exits(0)
        .json();
    let (all, weights) = (&digests["tensors"], weights["tensors"].as_object().unwrap());
    let mut steps = Vec::new();
    for (name, weight) in weights
        .iter()
        .filter(|(name, _)| !name.ends_with("correction_bias"))
    {
        assert_eq!(all[format!("{name}.exp_avg")], *weight, "{path}: {name}");
        assert_eq!(
            all[format!("{name}.exp_avg_sq")]["shape"],
            weight["shape"],
            "{path}: {name}"
        );
        steps.push(&all[format!("{name}.step")]["sha256"]);
    }
    let two = reshardcheck_core::Digest::of(&2i64.to_le_bytes()).to_string();
    assert!(
        !steps.is_empty() && steps.iter().all(|step| **step == two),
        "{path}: {steps:?}"
    );
}

#[test]
fn moments_follow_their_weights_in_every_format() {
    let work = folder_with("optimizer");
    let same_model = [
        "trainer",
        "dcp",
        "verl",
        "verl-fsdp1",
        "verl-fsdp1-hybrid",
        "zero",
        "universal",
        "named",
    ];
    for format in same_model.into_iter().chain(["megatron"]) {
        assert_moments_follow(&work, format);
        work.sh(&format!("rc check --strict {format}")).exits(0);
    }
    for format in &same_model[1..] {
        work.sh(&format!("rc diff --model --optimizer trainer {format}"))
            .exits(0);
    }
}

/// Asserts that the flat forms in a folder of `megatron_optimizer_savers.py` have the moments of `by-name`.
#[track_caller]
fn assert_buffers_are_read(work: &TestFolder, run: &str, forms: &[&str]) {
    let tensors_of = |form: &str| {
        let line = format!("rc digest --model --optimizer --json {run}/{form}");
        work.sh(&line).exits(0).json()["tensors"].take()
    };
    let expected = tensors_of("by-name");
    assert!(expected["model.layers.0.input_layernorm.weight.exp_avg"].is_object());
    for form in forms {
        assert_eq!(tensors_of(form), expected, "{run}/{form}");
        work.sh(&format!("rc check {run}/{form}")).exits(0);
    }
}

#[test]
fn megatrons_flat_buffers_give_each_parameter_its_own_moments() {
    let work = folder_with("megatron-optimizer");
    assert_buffers_are_read(&work, ".", &["buckets", "rank-files"]);
    assert_buffers_are_read(&folder_with("megatron0.13-optimizer"), ".", &["buckets"]);
}

#[test]
fn buffers_whose_master_weights_are_not_the_models_are_declined() {
    let work = folder_with("megatron-optimizer");
    let rank = "rank-files/iter_0000003/mp_rank_0";
    // The first rank's part of each weight is then in no buffer.
    work.sh(&format!(
        "cp {rank}1/distrib_optim.pt {rank}0; rc diff --model --optimizer by-name rank-files"
    ))
    .exits(2)
    .complains("hold only a part of");
}

#[test]
#[ignore = "needs RESHARDCHECK_PYTHON, an interpreter with torch and megatron-core"]
fn megatrons_flat_buffers_are_read_at_other_parallel_sizes() {
    let work = TestFolder::new();
    fill_runs(&work, "megatron_optimizer_savers.py", &[]);
    for run in ["one-rank", "tied-stages", "virtual-stages"] {
        assert_buffers_are_read(&work, &format!("runs/{run}"), &["buckets", "rank-files"]);
    }
    assert_buffers_are_read(&work, "runs/experts", &["buckets"]);
}

#[test]
fn a_frozen_parameter_has_no_moments_if_the_shapes_show_which_it_is() {
    let work = folder_with("optimizer");
    work.sh("rc diff --model --optimizer --exclude '*.down_proj.weight.*' trainer frozen-down")
        .exits(0);
    work.sh("rc diff --model --optimizer trainer frozen-down")
        .exits(1)
        .prints("only in A model.layers.0.mlp.down_proj.weight.exp_avg");
}

#[test]
fn slices_of_fsdp1_that_do_not_fit_the_model_are_declined() {
    let work = folder_with("optimizer");
    let (own, other) = ("verl-fsdp1/checkpoint", "verl-fsdp1-hybrid/checkpoint");
    work.sh(&format!(
        "cp {other}/optim_world_size_4_rank_1.pt {own}/optim_world_size_3_rank_1.pt"
    ))
    .exits(0);
    work.sh("rc diff --model --optimizer trainer verl-fsdp1")
        .exits(2)
        .complains("do not add up");
}

#[test]
fn a_trainers_deepspeed_step_holds_its_optimizer() {
    let work = folder_with("optimizer");
    work.sh(&format!(
        "rm {TRAINER_STEP}/optimizer.pt; cp -R zero/checkpoint/global_step0 {TRAINER_STEP}"
    ))
    .exits(0);
    work.sh("rc diff --model --optimizer trainer dcp").exits(0);
}

#[test]
fn a_moment_or_a_step_that_changed_is_named() {
    let work = folder_with("optimizer");
    work.sh("rc diff --model trainer/checkpoint changed")
        .exits(0);
    let report = work
        .sh("rc diff --model --optimizer --json trainer changed")
        .exits(1)
        .json();
    let names: Vec<&Value> = report["different"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["name"])
        .collect();
    assert_eq!(
        names,
        [
            "model.embed_tokens.weight.step",
            "model.layers.0.self_attn.k_proj.weight.exp_avg",
            "model.layers.0.self_attn.v_proj.weight.exp_avg",
        ]
    );
}

#[test]
fn numbers_of_an_unknown_order_are_declined() {
    let work = folder_with("optimizer");
    work.sh("rc diff --model --optimizer frozen dcp")
        .exits(2)
        .complains("order cannot be known");
    work.sh(&format!(
        "mv {TRAINER_STEP} own; rm own/trainer_state.json; rc diff --model --optimizer own dcp"
    ))
    .exits(2)
    .complains("order cannot be known");
    work.sh("rc check --strict frozen").exits(0);
}

#[test]
fn check_finds_state_that_cannot_resume() {
    let work = folder_with("optimizer");
    work.sh("rc check halved")
        .exits(1)
        .prints("moments_misfit")
        .prints("embed_tokens.weight.exp_avg");
    work.sh("rc check empty")
        .exits(1)
        .prints("optimizer_state_empty");
    work.sh("rc diff --model --optimizer empty dcp")
        .exits(2)
        .complains("is empty");
    work.edit_json(
        "empty/checkpoint/checkpoint-2/trainer_state.json",
        |state| state["global_step"] = 1.into(),
    );
    work.sh("rc check empty").exits(0);
}

/// Has a script fill the folder `runs`.
fn fill_runs(work: &TestFolder, script: &str, arguments: &[PathBuf]) {
    let python = std::env::var_os("RESHARDCHECK_PYTHON").expect("RESHARDCHECK_PYTHON is set");
    let done = Command::new(python)
        .arg(repository("harness/formats/tests/python").join(script))
        .arg(work.path("runs"))
        .args(arguments)
        .env("OMP_NUM_THREADS", "1")
        .output()
        .unwrap();
    assert!(
        done.status.success(),
        "{}",
        String::from_utf8_lossy(&done.stderr)
    );
}

#[test]
#[ignore = "needs RESHARDCHECK_PYTHON, an interpreter with torch and transformers"]
fn trainers_numbers_are_named_rightly_in_every_family() {
    let work = TestFolder::new();
    work.sh("rc run --suite models --filter '*-to-hf' --without damaged --keep cases")
        .exits(0);
    fill_runs(&work, "train_families.py", &[work.path("cases")]);
    let families = work.names("runs");
    assert_eq!(families.len(), 26);
    for family in families {
        assert_moments_follow(&work, &format!("runs/{family}"));
    }
}
