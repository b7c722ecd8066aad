//! Whole checkpoints give the digests that Python computed from the unsharded tensors.

use std::fs;

use reshardcheck_core::{Detail, Role};
use reshardcheck_models::Convention;

use crate::support::*;

#[test]
fn every_fixture_has_the_expected_tensors() {
    assert_eq!(check_all(&fixtures()), 38);
}

#[test]
fn formats_are_named() {
    for (name, format) in [
        ("torch-views", "torch.save"),
        ("hub-bin", "Hugging Face torch.save"),
        ("hub-safetensors", "Hugging Face safetensors"),
        ("dcp-mesh", "PyTorch DCP"),
        ("dcp-safetensors", "DCP sharded safetensors"),
        ("zero1-frozen", "DeepSpeed ZeRO-1"),
        ("zero2-bf16-aligned", "DeepSpeed ZeRO-2"),
        ("zero3-bf16", "DeepSpeed ZeRO-3"),
    ] {
        assert_eq!(opened(&fixture(name)).format, format);
    }
}

#[test]
fn entries_that_are_not_tensors_are_listed() {
    assert_eq!(
        opened(&fixture("torch-views")).skipped,
        ["betas", "epoch", "set"]
    );
    assert_eq!(opened(&fixture("dcp-mesh")).skipped, ["trainer.epoch"]);
    assert!(
        opened(&fixture("zero3-bf16"))
            .skipped
            .contains(&"global_steps".to_owned())
    );
}

#[test]
fn plain_values_read_as_python_prints_them() {
    let values = opened(&fixture("torch-views")).values;
    assert_eq!([&values["epoch"], &values["set"]], ["3", "{1}"]);
    for name in ["torch-containers", "torch-containers-5"] {
        let values = opened(&fixture(name)).values;
        assert_eq!(
            [&values["best"], &values["model.0.in_features"]],
            ["0.25", "2"]
        );
        assert!(values.contains_key("words"));
    }
    for name in ["dcp-zstd", "dcp-inner-safetensors", "dcp-no-collectives"] {
        assert_eq!(opened(&fixture(name)).values["step"], "7", "{name}");
    }
}

#[test]
fn a_tensor_that_is_not_read_is_named_and_blocks_no_other() {
    let unreadable = opened(&fixture("torch-containers")).unreadable;
    assert_eq!(unreadable.len(), 1);
    assert_eq!(unreadable[0].name, "momentum");
    assert!(unreadable[0].refusal.message.contains("sparse"));
}

#[test]
fn megatron_gives_its_args_in_both_formats() {
    for name in ["megatron-ranks", "megatron-dist"] {
        let opened = opened(&fixture(name));
        assert_eq!(opened.convention, Some(Convention::Megatron));
        assert_eq!(opened.args["tensor_model_parallel_size"], 2);
        assert_eq!(opened.values["iteration"], "3");
    }
}

#[test]
fn what_cannot_be_shown_is_said() {
    assert_caveat(&fixture("torch-no-crc"), "No CRCs are stored");
    assert_caveat(&fixture("dcp-mesh"), "another save");
    assert_caveat(&fixture("moments-zero2"), "--optimizer");
    assert_caveat(&fixture("dcp-safetensors"), "missing last shard");
    assert_caveat(&fixture("zero3-bf16"), "\"frozen.weight\"");
    for name in ["dcp-views", "hub-bin", "hub-safetensors", "torch-dtypes"] {
        assert_eq!(opened(&fixture(name)).caveats, [""; 0], "{name}");
    }
}

#[test]
fn zero_keeps_ties_and_roles() {
    let tensors = opened(&fixture("zero2-bf16-aligned")).checkpoint.tensors;
    let of = |name: &str| tensors.iter().find(|it| it.name == name).unwrap();
    assert_eq!(of("head.weight").tie_group.as_deref(), Some("embed.weight"));
    assert_eq!(
        of("embed.weight").tie_group.as_deref(),
        Some("embed.weight")
    );
    assert_eq!(
        (of("shift").role, of("frozen.weight").role),
        (Role::PersistentBuffer, Role::Parameter)
    );
}

#[test]
fn variants_are_refused_by_name() {
    let paths: Vec<_> = fs::read_dir(fixtures().join("refused"))
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect();
    assert_eq!(paths.len(), 6);
    for path in paths {
        // The message also names the file, so the copy has a name that gives nothing away.
        let copy = scratch();
        let word = path.file_stem().unwrap().to_str().unwrap();
        fs::copy(&path, copy.path().join("x")).unwrap();
        assert_refused(copy.path(), Detail::FormatUnsupported, word);
    }
}

#[test]
fn other_byte_orders_and_compression_are_refused() {
    let copy = copy_of("torch-dtypes");
    let path = copy.path().join("weights");
    edit_entry(&path, "byteorder", |bytes| *bytes = b"big".to_vec());
    assert_refused(&path, Detail::FormatUnsupported, "big-endian");

    let mut zip = zip_of([("a/data.pkl", &b"\x80\x02}."[..])]);
    let central = zip
        .windows(4)
        .position(|bytes| bytes == b"PK\x01\x02")
        .unwrap();
    (zip[8], zip[central + 10]) = (8, 8);
    fs::write(&path, zip).unwrap();
    assert_refused(&path, Detail::FormatUnsupported, "compressed");
}

#[test]
fn unknown_transforms_are_refused() {
    let copy = copy_of("dcp-mesh");
    edit(&copy.path().join(".metadata"), |bytes| {
        replace(
            bytes,
            b"\x8c\x0drelative_path",
            b"\x8c\x15transform_descriptors]\x8c\x04lzmaa\x8c\x0drelative_path",
        );
    });
    assert_refused(copy.path(), Detail::FormatUnsupported, "lzma");
}

#[test]
fn other_kinds_of_parallelism_are_refused() {
    for (file, word) in [
        ("mp_rank_01_model_states.pt", "tensor or pipeline"),
        ("layer_03-model_00-model_states.pt", "pipeline"),
        (
            "layer_0_expert_1_mp_rank_00_model_states.pt",
            "mixture-of-experts",
        ),
    ] {
        let copy = copy_of("zero1-frozen");
        let path = copy.path().join("global_step2").join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "").unwrap();
        assert_refused(copy.path(), Detail::FormatUnsupported, word);
    }
}
