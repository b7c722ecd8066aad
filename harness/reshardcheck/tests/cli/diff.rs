//! `diff`'s flags and hints, and what `diff`, `digest` and `reshard` say of a folder's parts.

mod adapters;
mod configs;

use reshardcheck_core::Dtype;
use reshardcheck_core::tensor_file::Header;
use serde_json::json;

use crate::TestFolder;

/// Distinct values whose rounding to bfloat16 drops bits on both sides of a tie.
fn weights(seed: u32) -> Vec<f32> {
    let value = |at: u32| (at + 64 * seed).wrapping_mul(0x9e37_79b9) as f32 / 1e9;
    (1..=64).map(value).collect()
}

/// Writes 8 x 8 matrices in float32 or bfloat16.
fn save(work: &TestFolder, file: &str, dtype: Dtype, tensors: &[(&str, Vec<f32>)]) {
    let planned = tensors.iter().map(|(name, _)| (*name, dtype, &[8, 8][..]));
    let (header, mut bytes) = Header::plan(planned).unwrap();
    for name in header.entries.keys() {
        let (_, values) = tensors.iter().find(|(own, _)| own == name).unwrap();
        for value in values {
            match dtype {
                Dtype::Float32 => bytes.extend(value.to_le_bytes()),
                _ => bytes.extend(half::bf16::from_f32(*value).to_le_bytes()),
            }
        }
    }
    work.write(file, bytes);
}

fn two_tensors(work: &TestFolder, file: &str, dtype: Dtype, names: [&str; 2]) {
    save(
        work,
        file,
        dtype,
        &[(names[0], weights(0)), (names[1], weights(1))],
    );
}

#[test]
fn a_cast_is_named_then_allowed_and_hides_no_fault() {
    let work = TestFolder::new();
    two_tensors(&work, "wide.safetensors", Dtype::Float32, ["u", "v"]);
    two_tensors(&work, "narrow.safetensors", Dtype::Bfloat16, ["u", "v"]);
    work.sh("rc diff wide.safetensors narrow.safetensors")
        .exits(1)
        .prints("--allow-cast would find 2 more tensors equal");
    work.sh("rc diff wide.safetensors narrow.safetensors --allow-cast")
        .exits(0);
    work.sh("rc diff narrow.safetensors wide.safetensors --allow-cast")
        .exits(0);

    let mut swapped = weights(1);
    swapped.rotate_left(32);
    save(
        &work,
        "wrong.safetensors",
        Dtype::Bfloat16,
        &[("u", weights(0)), ("v", swapped)],
    );
    let found = work
        .sh("rc diff wide.safetensors wrong.safetensors --allow-cast --json")
        .exits(1)
        .json();
    assert_eq!(found["equal_tensors"], 1);
    let difference = &found["different"][0];
    assert!(
        difference["diagnosis"][0]
            .as_str()
            .unwrap()
            .starts_with("rows 0..4 hold rows 4..8")
    );
    let saved = work.sh("rc digest wrong.safetensors --json").json();
    assert_eq!(difference["b"], saved["tensors"]["v"]);
}

#[test]
fn a_finite_value_that_a_cast_made_infinite_is_a_difference() {
    let work = TestFolder::new();
    for (value, status) in [(f32::MAX, 1), (f32::INFINITY, 0)] {
        let mut values = weights(0);
        values[9] = value;
        save(
            &work,
            "wide.safetensors",
            Dtype::Float32,
            &[("w", values.clone())],
        );
        save(
            &work,
            "narrow.safetensors",
            Dtype::Bfloat16,
            &[("w", values)],
        );
        for sides in [
            "wide.safetensors narrow.safetensors",
            "narrow.safetensors wide.safetensors",
        ] {
            let ran = work
                .sh(&format!("rc diff --allow-cast {sides}"))
                .exits(status);
            assert_eq!(
                ran.stdout.contains("1 finite element overflowed"),
                status == 1
            );
        }
    }
}

#[test]
fn many_tensors_that_differ_in_one_way_are_reported_once() {
    let work = TestFolder::new();
    let names: Vec<String> = (0..40).map(|layer| format!("layers.{layer}.w")).collect();
    let mut tensors: Vec<_> = (0..)
        .zip(&names)
        .map(|(seed, name)| (&**name, weights(seed)))
        .collect();
    save(&work, "a.safetensors", Dtype::Float32, &tensors);
    tensors[1..]
        .iter_mut()
        .for_each(|(_, values)| values.rotate_left(32));
    tensors[0].1.fill(0.0);
    save(&work, "b.safetensors", Dtype::Float32, &tensors);
    let ran = work.sh("rc diff a.safetensors b.safetensors").exits(1);
    let ran = ran
        .prints("39 tensors alike: \"layers.{1-39}.w\"")
        .prints("differs layers.0.w");
    assert_eq!(ran.stdout.matches("differs").count(), 2);
}

#[test]
fn the_hinted_rename_is_one_that_works() {
    let work = TestFolder::new();
    two_tensors(
        &work,
        "a.safetensors",
        Dtype::Float32,
        ["it's.h.0.w", "it's.h.1.w"],
    );
    two_tensors(&work, "b.safetensors", Dtype::Float32, ["h.0.w", "h.1.w"]);
    work.sh("rc digest a.safetensors --json > a.json").exits(0);
    for a in ["a.safetensors", "a.json"] {
        let ran = work.sh(&format!("rc diff {a} b.safetensors")).exits(1);
        let hint = ran
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix("hint: "))
            .unwrap();
        let flag = hint.strip_suffix(" would pair 2 more tensors").unwrap();
        work.sh(&format!("rc diff {a} b.safetensors {flag}"))
            .exits(0);
    }
    work.sh(r"rc diff a.safetensors b.safetensors --rename '\d=0'")
        .exits(2)
        .complains("the same name");
    work.sh("rc diff a.safetensors b.safetensors --rename w")
        .exits(2)
        .complains("REGEX=TEXT");
}

#[test]
fn unrelated_tensors_get_no_hint() {
    let work = TestFolder::new();
    save(
        &work,
        "a.safetensors",
        Dtype::Float32,
        &[("model.w", weights(0)), ("v", weights(1))],
    );
    save(
        &work,
        "b.safetensors",
        Dtype::Bfloat16,
        &[("w", weights(2)), ("v", weights(3))],
    );
    let found = work
        .sh("rc diff a.safetensors b.safetensors --json")
        .exits(1)
        .json();
    assert_eq!(found["hints"], json!([]));
    assert_eq!(found["traced"], json!([]));
}

#[test]
fn digest_and_reshard_select_and_rename() {
    let work = TestFolder::new();
    two_tensors(
        &work,
        "a.safetensors",
        Dtype::Float32,
        ["module.w", "optim.w"],
    );
    save(&work, "b.safetensors", Dtype::Float32, &[("v", weights(0))]);
    let flags = "--strip-prefix module. --rename '^w=v' --exclude 'optim*'";
    let chosen = work
        .sh(&format!("rc digest a.safetensors --json {flags}"))
        .exits(0)
        .json();
    assert_eq!(
        chosen["digest"],
        work.sh("rc digest b.safetensors --json").json()["digest"]
    );
    work.sh(&format!(
        "rc reshard a.safetensors out {flags} && rc diff out b.safetensors"
    ))
    .exits(0);
    work.sh("rc digest a.safetensors --filter typo")
        .exits(2)
        .complains("no tensor is selected");
}

#[test]
fn the_part_that_was_read_and_the_others_are_named() {
    let work = TestFolder::new();
    two_tensors(&work, "run/model.safetensors", Dtype::Float32, ["u", "v"]);
    two_tensors(
        &work,
        "run/optimizer.safetensors",
        Dtype::Float32,
        ["u.exp_avg", "v.exp_avg"],
    );
    for line in ["digest run", "reshard run out", "diff run out"] {
        let ran = work.sh(&format!("rc {line} --json")).exits(0);
        let json = ran
            .complains("left unread: \"optimizer.safetensors\"")
            .json();
        let contents = json.get("a").unwrap_or(&json);
        assert_eq!(contents["part"], "model.safetensors");
        assert_eq!(contents["unread"][0]["kind"], "optimizer");
    }
    work.sh("rc digest run/optimizer.safetensors")
        .exits(0)
        .prints("u.exp_avg");
}

#[test]
fn a_user_s_own_job_json_changes_nothing() {
    let work = TestFolder::new();
    two_tensors(&work, "run/model.safetensors", Dtype::Float32, ["u", "v"]);
    let before = work.sh("rc digest run --json").exits(0).stdout;
    for text in [
        "{\"name\": \"sft\", \"gpus\": 8}",
        "[1, 2, 3]",
        "",
        "{}\n{}\n",
    ] {
        work.write("run/job.json", text);
        work.write("run/case.json", text);
        assert_eq!(work.sh("rc digest run --json").exits(0).stdout, before);
    }
    work.copy_case("shapes/scalar", "ours");
    work.write("ours/case.json", "{");
    work.sh("rc digest ours")
        .exits(1)
        .complains("manifest_malformed");
}

#[test]
fn a_saved_digest_is_read_however_it_was_written_down() {
    let work = TestFolder::new();
    two_tensors(&work, "a.safetensors", Dtype::Float32, ["ema.0", "w"]);
    let saved = work.sh("rc digest a.safetensors --json").json();
    let reordered = format!(
        "\u{feff}{{\"note\": 1,\r\n\"tensors\": {}, \"digest\": {}}}",
        saved["tensors"], saved["digest"]
    );
    work.write("saved", reordered);
    work.sh("rc diff saved a.safetensors").exits(0);

    // The first release skipped a tuple of tensors, and wrote no `format`.
    let released = json!({"digest": saved["digest"], "tensors": {"w": saved["tensors"]["w"]}, "skipped": ["ema"]});
    work.write("released.json", released.to_string());
    let found = work
        .sh("rc diff released.json a.safetensors --json")
        .exits(0)
        .json();
    assert_eq!(found["not_compared"], json!(["ema", "ema.0"]));

    work.sh("rc digest a.safetensors > text; rc diff text a.safetensors")
        .exits(2)
        .complains("digest --json");
    work.sh("dd if=/dev/null of=huge.json bs=1048576 seek=4000; rc diff huge.json a.safetensors")
        .exits(2)
        .complains("256 MiB");
}

#[test]
fn plain_values_that_differ_are_listed_and_change_no_status() {
    let work = TestFolder::new();
    two_tensors(&work, "a.safetensors", Dtype::Float32, ["u", "v"]);
    for (file, step) in [("a.json", "1000"), ("b.json", "0")] {
        work.sh(&format!("rc digest a.safetensors --json > {file}"))
            .exits(0);
        work.edit_json(file, |saved| {
            saved["skipped"] = json!(["lr", "sampler", "step"]);
            saved["values"] = json!({"lr": "0.1", "step": step});
        });
    }
    work.sh("rc diff a.json b.json")
        .exits(0)
        .prints("step: A has 1000, B has 0")
        .prints("not compared \"sampler\"");
}

/// Leaves a Megatron checkpoint in `source`, and its export in `export`.
fn megatron_and_its_export(work: &TestFolder) {
    let id = "llama-megatron-tp2-pp2-to-hf";
    let converter = "\"$RESHARDCHECK\" reshard {source} {output} --model";
    work.sh(&format!(
        "rc run --suite models --filter {id} --source-format megatron --keep kept -- {converter}"
    ))
    .exits(0);
    work.sh(&format!(
        "mv kept/{id}/source source && mv kept/{id}/output export"
    ))
    .exits(0);
}

#[test]
fn a_model_is_compared_across_conventions() {
    let work = TestFolder::new();
    megatron_and_its_export(&work);
    assert!(work.names("export").contains(&"tokenizer.json".to_owned()));
    work.sh("rc diff source export")
        .exits(1)
        .prints("--model compares them as models");
    work.sh("rc diff source export --model && rc diff export source --model")
        .exits(0);

    work.sh("rc reshard export bare --rename gate_proj=swap --rename up_proj=gate_proj --rename swap=up_proj").exits(0);
    work.sh("rc diff source bare --model")
        .exits(1)
        .prints("gate and up are swapped");
    work.sh("rc digest bare --model")
        .exits(2)
        .complains("--config");
    work.sh("rc digest bare --model --config export/config.json")
        .exits(0);
}

#[test]
fn a_tensor_that_is_no_part_of_the_model_is_a_finding() {
    let work = TestFolder::new();
    megatron_and_its_export(&work);
    work.sh("rc reshard export odd --rename model.norm=model.other && cp export/config.json odd")
        .exits(0);
    work.sh("rc diff odd odd --model")
        .exits(1)
        .complains("model.other.weight");
    work.sh("rc reshard odd out --model")
        .exits(1)
        .complains("model.norm.weight");
    assert!(!work.path("out").exists());
    work.sh("rc reshard odd out --model --rename other=norm && rc diff out export")
        .exits(0);
}

const TORCH_CHECKS: &str = r#"
import torch, transformers
from safetensors.torch import save_file

_, info = transformers.AutoModelForCausalLM.from_pretrained("export", output_loading_info=True)
assert not any(info.values()), info

torch.manual_seed(0)
wide = (torch.randn(200_000, dtype=torch.float64) * torch.logspace(-9, 1.5, 200_000, dtype=torch.float64))
wide[:3] = torch.tensor([float("nan"), -0.0, 0.0])
narrow = ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]
sources = {f"{name}.{dtype}": (wide.to(getattr(torch, dtype)).clone(), name) for name in narrow for dtype in ["float32", "float64"]}
save_file({key: values for key, (values, _) in sources.items()}, "wide.safetensors")
save_file({key: values.to(getattr(torch, name)) for key, (values, name) in sources.items()}, "narrow.safetensors")
"#;

#[test]
#[ignore = "needs RESHARDCHECK_PYTHON, with torch and transformers"]
fn the_libraries_load_an_export_and_round_as_we_do() {
    let work = TestFolder::new();
    megatron_and_its_export(&work);
    work.write("checks.py", TORCH_CHECKS);
    work.sh("HF_HUB_OFFLINE=1 \"${RESHARDCHECK_PYTHON:?}\" checks.py")
        .exits(0);
    work.sh("rc diff wide.safetensors narrow.safetensors --allow-cast")
        .exits(0)
        .prints("12 tensors equal");
}
