//! `--model --optimizer` and `check` on one state of Adam, as each real library saves it. In these
//! fixtures every `exp_avg` is a copy of its weight.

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
    for format in ["trainer", "dcp", "verl", "zero", "megatron"] {
        assert_moments_follow(&work, format);
        work.sh(&format!("rc check --strict {format}")).exits(0);
    }
    for format in ["dcp", "verl", "zero"] {
        work.sh(&format!("rc diff --model --optimizer trainer {format}"))
            .exits(0);
    }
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

#[test]
#[ignore = "needs RESHARDCHECK_PYTHON, an interpreter with torch and transformers"]
fn trainers_numbers_are_named_rightly_in_every_family() {
    let work = TestFolder::new();
    let python = std::env::var_os("RESHARDCHECK_PYTHON").expect("RESHARDCHECK_PYTHON is set");
    let script = repository("harness/formats/tests/python/train_families.py");
    let done = Command::new(python)
        .arg(script)
        .arg(work.path("runs"))
        .output()
        .unwrap();
    assert!(
        done.status.success(),
        "{}",
        String::from_utf8_lossy(&done.stderr)
    );
    let families = work.names("runs");
    assert_eq!(families.len(), 18);
    for family in families {
        assert_moments_follow(&work, &format!("runs/{family}"));
    }
}
