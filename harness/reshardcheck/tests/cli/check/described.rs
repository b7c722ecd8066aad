//! Models that are not built in: a user's listing, and the Python that writes one.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::export::{Export, Filled};
use crate::TestFolder;

/// A model whose two experts are saved apart and transposed, and stacked in memory.
const LISTING: &str = r#"[listing]
model_type = "novel"
base_prefix = "model."
ignored = ["^mtp"]
config = '{"hidden_size": 2}'

[[listing.tensors]]
name = "model.embed.weight"
shape = [3, 2]
tied = ["lm_head.weight"]
in_memory = [{ name = "model.embed.weight" }, { name = "lm_head.weight" }]

[[listing.tensors]]
name = "model.experts.{i}.weight"
for = { i = "0-1" }
shape = [2, 3]
in_memory = [{ name = "model.stack", shape = [2, 3, 2], at = ["i", 0, 0], axes = [2, 1] }]
"#;

fn novel() -> Export {
    let filled = |shape: &[usize]| Filled {
        shape: shape.to_vec(),
        value: 1.0,
    };
    let tensors = [
        ("model.embed.weight", filled(&[3, 2])),
        ("model.experts.0.weight", filled(&[2, 3])),
        ("model.experts.1.weight", filled(&[2, 3])),
        ("mtp.weight", filled(&[2])),
    ];
    Export {
        config: json!({"model_type": "novel", "hidden_size": 2, "norm_eps": 1e-5}),
        tensors: tensors.map(|(name, it)| (name.to_owned(), it)).into(),
    }
}

/// Writes a safetensors file of float32 tensors, each a name, a shape and its values.
fn write_tensors(work: &TestFolder, file: &str, tensors: &[(&str, &[usize], &[u8])]) {
    let as_floats = |values: &[u8]| {
        values
            .iter()
            .flat_map(|&it| f32::from(it).to_le_bytes())
            .collect()
    };
    let data: Vec<Vec<u8>> = tensors.iter().map(|it| as_floats(it.2)).collect();
    let views = tensors.iter().zip(&data).map(|((name, shape, _), bytes)| {
        let view =
            safetensors::tensor::TensorView::new(safetensors::Dtype::F32, shape.to_vec(), bytes);
        (*name, view.unwrap())
    });
    work.write(file, safetensors::serialize(views, None).unwrap());
}

/// Writes a shell script that stands in for Python.
fn write_python(work: &TestFolder, script: &str) {
    work.write("python", format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(work.path("python"), PermissionsExt::from_mode(0o755)).unwrap();
}

const CHECK: &str = "export XDG_CACHE_HOME=\"$PWD/cache\" RESHARDCHECK_PYTHON=./python; rc check m";

#[test]
fn a_users_listing_holds_a_model_to_its_tensors() {
    let work = TestFolder::new();
    work.write(
        "novel.toml",
        format!("\u{feff}{}", LISTING.replace('\n', "\r\n")),
    );
    let check = || work.sh("rc check m --strict --description novel.toml");
    let mut export = novel();
    export.save(&work, "m");
    check().exits(0).prints("held to its novel config");
    export.remove("experts.1");
    export.tensor("model.embed.weight").shape = vec![4, 2];
    export.save(&work, "m");
    check()
        .exits(1)
        .prints("model.experts.1.weight")
        .prints("[4, 2]");

    export = novel();
    export.config["hidden_size"] = json!(4);
    export.save(&work, "m");
    check().exits(2).complains("hidden_size");
    Export::llama().save(&work, "m");
    check().exits(2).complains("llama");
    work.write("novel.toml", LISTING.replace("shape = [2, 3]", "shape = 2"));
    check().exits(2).complains("novel.toml, line 16");
}

#[test]
fn a_listing_turns_the_tensors_in_memory_into_the_saved_ones() {
    let work = TestFolder::new();
    work.write("novel.toml", LISTING);
    let embedding: &[u8] = &[1, 2, 3, 4, 5, 6];
    for folder in ["trainer", "export", "untransposed"] {
        work.write(&format!("{folder}/config.json"), novel().config.to_string());
    }
    write_tensors(
        &work,
        "trainer/model.safetensors",
        &[
            ("module.model.embed.weight", &[3, 2], embedding),
            ("module.lm_head.weight", &[3, 2], embedding),
            (
                "module.model.stack",
                &[2, 3, 2],
                &[1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12],
            ),
        ],
    );
    for (folder, second) in [
        ("export", [7, 9, 11, 8, 10, 12]),
        ("untransposed", [7, 8, 9, 10, 11, 12]),
    ] {
        write_tensors(
            &work,
            &format!("{folder}/model.safetensors"),
            &[
                ("model.embed.weight", &[3, 2], embedding),
                ("model.experts.0.weight", &[2, 3], &[1, 3, 5, 2, 4, 6]),
                ("model.experts.1.weight", &[2, 3], &second),
            ],
        );
    }
    let with_listing = |command: &str| work.sh(&format!("rc {command} --description novel.toml"));
    with_listing("diff --model trainer export").exits(0);
    with_listing("diff --model trainer untransposed")
        .exits(1)
        .prints("model.experts.1.weight");
    with_listing("reshard --model trainer out").exits(0);
    work.sh("rc diff out export").exits(0);
    work.edit_json("export/config.json", |config| {
        config["norm_eps"] = json!(0.1)
    });
    with_listing("diff --model trainer export")
        .exits(1)
        .prints("norm_eps");

    with_listing("generate case --config trainer --source hf:dp=2").exits(0);
    work.sh("rm novel.toml; rc run --cases case --source-format fsdp")
        .exits(0);
    let converter = r#"rc run --cases case --source-format fsdp -- sh -c '"$RESHARDCHECK" reshard --model "$0" "$1" --description "$2" && sed -i "$3" "$1/config.json"' {source} {output} "$PWD/kept.toml""#;
    work.write("kept.toml", LISTING);
    work.sh(&format!("{converter} s/nothing//")).exits(0);
    work.sh(&format!(
        "{converter} 's/\"norm_eps\": [^,]*/\"norm_eps\": 0.5/'"
    ))
    .exits(1)
    .prints("norm_eps");
}

#[test]
fn pythons_answer_is_kept_until_the_config_or_transformers_changes() {
    let work = TestFolder::new();
    let mut export = novel();
    export.save(&work, "m");
    work.write("__init__.py", "__version__ = '1'");
    let reply =
        json!({"outcome": "done", "text": LISTING, "package_file": work.path("__init__.py")});
    work.write("reply", format!("a greeting\n{reply}\n"));
    write_python(
        &work,
        "echo $HF_HUB_OFFLINE >> starts; while read -r request; do cat reply; done",
    );
    let starts = || {
        work.sh(CHECK).exits(0).prints("held to its novel config");
        work.read("starts")
    };
    assert_eq!([starts(), starts()], ["1\n", "1\n"]);
    work.write("__init__.py", "__version__ = '2'");
    assert_eq!(starts(), "1\n1\n");
    export.config["norm_eps"] = json!(0.1);
    export.save(&work, "m");
    assert_eq!(starts(), "1\n1\n1\n");
}

#[test]
fn a_python_that_fails_or_hangs_gives_no_verdict() {
    let work = TestFolder::new();
    let mut export = novel();
    export.save(&work, "m");
    work.sh(CHECK).exits(2).complains("could not be started");
    for (script, cause) in [
        (
            "echo 'libcuda.so is missing' >&2; exit 3",
            "libcuda.so is missing",
        ),
        ("sleep 600", "no answer in 1 s"),
        ("read -r request; echo '{'", "cannot be read"),
        (
            r#"read -r request; echo '{"outcome": "no_package", "text": "torch"}'"#,
            "no package torch",
        ),
    ] {
        write_python(&work, script);
        let seconds = if script.starts_with("sleep") { 1 } else { 60 };
        let result = work.sh(&format!("{CHECK} --python-timeout {seconds}"));
        let output = result.exits(2).complains(cause).prints("no verdict").stdout;
        assert!(!output.contains("sound"), "{output}");
    }
    export.config["num_hidden_layers"] = json!(1_000_000_000);
    export.save(&work, "m");
    work.sh(CHECK).exits(2).complains("num_hidden_layers");
}

#[test]
fn a_built_in_familys_description_can_be_loaded_again() {
    let work = TestFolder::new();
    Export::llama().save(&work, "m");
    work.sh("rc describe m > llama.toml && rc check m --strict --description llama.toml")
        .exits(0)
        .prints("held to its llama config");
}
