//! Damage is a finding that names the file.

use std::fs;
use std::path::Path;

use reshardcheck_core::Detail;
use reshardcheck_formats::OpenError;

use crate::support::*;

const INDEX: &str = "model.safetensors.index.json";
const SHARDS: &[(&str, &str)] = &[
    ("dcp-mesh", "__1_0.distcp"),
    ("hub-safetensors", "model-00002-of-00003.safetensors"),
    ("hub-bin", "pytorch_model-00003-of-00003.bin"),
    (
        "zero1-frozen",
        "global_step2/zero_pp_rank_2_mp_rank_00_optim_states.pt",
    ),
    ("zero1-frozen", "global_step2/mp_rank_00_model_states.pt"),
    (
        "zero2-bf16-aligned",
        "global_step2/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt",
    ),
    (
        "zero3-bf16",
        "global_step2/zero_pp_rank_0_mp_rank_00_model_states.pt",
    ),
    (
        "zero3-bf16",
        "global_step2/zero_pp_rank_2_mp_rank_00_model_states.pt",
    ),
    ("ranks-fsdp2-tp", "model_world_size_4_rank_3.pt"),
    ("ranks-placements", "pytorch_model_fsdp_0_rank3.bin"),
    ("ranks-sharded-tensor", "model_world_size_3_rank_0.pt"),
    ("torch2.4-placements", "pytorch_model_fsdp_0_rank3.bin"),
    ("dcp-zstd", "__1_0.distcp"),
    ("dcp-inner-safetensors", "__1_0.distcp"),
    ("dcp-no-collectives", "__1_0.distcp"),
    (
        "megatron-ranks",
        "iter_0000003/mp_rank_01/model_optim_rng.pt",
    ),
    ("meta", "consolidated.01.pth"),
    (
        "universal-zero2",
        "global_step2_universal/zero/cube/fp32.pt",
    ),
    (
        "universal-zero3",
        "global_step2_universal/zero/cube/fp32.pt",
    ),
];

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

#[test]
fn a_deleted_file_is_named() {
    for &(name, file) in SHARDS.iter().chain(&[("dcp-mesh", ".metadata")]) {
        let copy = copy_of(name);
        fs::remove_file(copy.path().join(file)).unwrap();
        assert_refused(copy.path(), Detail::MissingShard, file_name(file));
    }
}

#[test]
fn a_cut_file_is_named() {
    for &(name, file) in SHARDS {
        let copy = copy_of(name);
        let len = fs::metadata(copy.path().join(file)).unwrap().len() as usize;
        for kept in [len - 1, len / 2, 3, 0] {
            edit(&copy.path().join(file), |bytes| bytes.truncate(kept));
            assert_refused(copy.path(), Detail::TruncatedShard, file_name(file));
        }
    }
    let copy = copy_of("dcp-mesh");
    edit(&copy.path().join(".metadata"), |bytes| bytes.truncate(900));
    assert_refused(copy.path(), Detail::ManifestMalformed, ".metadata");
}

#[test]
fn a_stale_file_is_named() {
    for (name, file, stale) in [
        ("dcp-mesh", "__1_0.distcp", "__4_0.distcp"),
        (
            "hub-safetensors",
            "model-00001-of-00003.safetensors",
            "model-00001-of-00002.safetensors",
        ),
        (
            "dcp-safetensors",
            "shard-00001-model-00001-of-00002.safetensors",
            "shard-00001-model-00001-of-00001.safetensors",
        ),
        (
            SHARDS[3].0,
            SHARDS[3].1,
            "global_step2/zero_pp_rank_3_mp_rank_00_optim_states.pt",
        ),
        (
            SHARDS[7].0,
            SHARDS[7].1,
            "global_step2/zero_pp_rank_3_mp_rank_00_model_states.pt",
        ),
    ] {
        let copy = copy_of(name);
        fs::copy(copy.path().join(file), copy.path().join(stale)).unwrap();
        assert_refused(copy.path(), Detail::ExtraShard, file_name(stale));
    }
}

#[test]
fn no_flipped_bit_in_a_distcp_changes_a_value_unnoticed() {
    let copy = copy_of("dcp-mesh");
    let file = "__3_0.distcp";
    let path = copy.path().join(file);
    let whole = expected("dcp-mesh");
    let original = fs::read(&path).unwrap();
    let mut harmless = 0;
    for at in 0..original.len() {
        let mut flipped = original.clone();
        flipped[at] ^= 1 << (at % 8);
        fs::write(&path, flipped).unwrap();
        match digests(copy.path()) {
            Err(error @ (OpenError::Damaged(_) | OpenError::Unsupported(_))) => {
                assert!(error.to_string().contains(file), "byte {at}: {error}")
            }
            outcome => {
                assert_eq!(outcome.unwrap(), whole, "byte {at}");
                harmless += 1;
            }
        }
    }
    // What is left are fields that nothing repeats or reads: file attributes and the writer's version.
    assert!(
        harmless * 10 < original.len(),
        "{harmless} of {}",
        original.len()
    );
}

#[test]
fn an_altered_storage_fails_its_crc() {
    for (name, file) in [("torch-views", "state.ckpt"), SHARDS[3]] {
        let copy = copy_of(name);
        let checkpoint = opened(copy.path()).checkpoint;
        let payload = checkpoint
            .chunks
            .iter()
            .find(|it| checkpoint.files[it.file].ends_with(file))
            .unwrap();
        edit(&copy.path().join(file), |bytes| {
            bytes[payload.start as usize] ^= 1
        });
        assert_refused(copy.path(), Detail::ChecksumMismatch, file_name(file));
    }
}

#[test]
fn bytes_after_the_last_chunk_are_refused() {
    let copy = copy_of("dcp-mesh");
    edit(&copy.path().join("__1_0.distcp"), |bytes| bytes.push(0));
    assert_refused(copy.path(), Detail::ShardMalformed, "__1_0.distcp");
}

#[test]
fn chunks_are_held_to_the_metadata() {
    let copy = copy_of("dcp-mesh");
    edit(&copy.path().join(".metadata"), |bytes| {
        replace(bytes, b"\x8c\x08bfloat16", b"\x8c\x07float16")
    });
    assert_refused(copy.path(), Detail::PayloadDtypeMismatch, ".distcp");

    // A second, empty list under the same key comes first, and the tensor's real chunks are never seen.
    let copy = copy_of("dcp-mesh");
    edit(&copy.path().join(".metadata"), |bytes| {
        replace(bytes, b"\x8c\x06chunks", b"\x8c\x06chunks]\x8c\x06chunks")
    });
    assert_refused(copy.path(), Detail::CoverageGap, "model.");
}

#[test]
fn an_index_is_held_to_its_files() {
    let entry = "\"layer.0.weight\": \"model-00001-of-00003.safetensors\",";
    for (new, detail, mention) in [
        (String::new(), Detail::ExtraShard, "does not list"),
        (
            entry.replace("00001", "00002"),
            Detail::ExtraShard,
            "puts in",
        ),
        (
            format!("{entry}{}", entry.replace("layer.0", "lost")),
            Detail::PayloadKeyMissing,
            "lost.weight",
        ),
        (
            format!("{entry}{entry}"),
            Detail::ManifestMalformed,
            "twice",
        ),
        (
            entry.replace("model-", "../model-"),
            Detail::PathTraversal,
            INDEX,
        ),
        (
            entry.replace("model-", "/model-"),
            Detail::PathTraversal,
            INDEX,
        ),
        ("[".to_owned(), Detail::ManifestMalformed, "line"),
    ] {
        let copy = copy_of("hub-safetensors");
        edit(&copy.path().join(INDEX), |bytes| {
            replace(bytes, entry.as_bytes(), new.as_bytes())
        });
        assert_refused(copy.path(), detail, mention);
    }
}

#[test]
fn names_show_what_a_set_without_an_index_lacks() {
    let copy = copy_of("hub-safetensors");
    fs::remove_file(copy.path().join(INDEX)).unwrap();
    fs::remove_file(copy.path().join("model-00003-of-00003.safetensors")).unwrap();
    assert_refused(
        copy.path(),
        Detail::MissingShard,
        "model-00003-of-00003.safetensors",
    );

    let copy = copy_of("dcp-safetensors");
    for part in 1..=2 {
        fs::remove_file(
            copy.path()
                .join(format!("shard-00002-model-0000{part}-of-00002.safetensors")),
        )
        .unwrap();
    }
    assert_refused(copy.path(), Detail::MissingShard, "shard-00002-");
}

#[test]
fn equal_boxes_in_sharded_safetensors_must_agree() {
    let copy = copy_of("dcp-safetensors");
    let shard = |rank: u32| {
        copy.path()
            .join(format!("shard-0000{rank}-model-00001-of-00002.safetensors"))
    };
    fs::copy(shard(1), shard(4)).unwrap();
    assert_eq!(digests(copy.path()).unwrap(), expected("dcp-safetensors"));
    edit(&shard(4), |bytes| *bytes.last_mut().unwrap() ^= 1);
    assert_refused(copy.path(), Detail::ReplicaDigestMismatch, "rows");
}

#[test]
fn zero_ranks_must_be_of_one_save() {
    let (name, file) = SHARDS[7];
    let copy = copy_of(name);
    edit_entry(&copy.path().join(file), "data.pkl", |bytes| {
        replace(bytes, b"global_steps", b"global_stops")
    });
    assert_refused(copy.path(), Detail::ExtraShard, file_name(file));
}

#[test]
fn a_frozen_parameter_is_never_dropped() {
    let copy = copy_of("zero3-bf16");
    for rank in 0..3 {
        let path = copy.path().join(format!(
            "global_step2/zero_pp_rank_{rank}_mp_rank_00_model_states.pt"
        ));
        edit_entry(&path, "data.pkl", |bytes| {
            replace(bytes, b"frozen_param_shapes", b"frozen_param_SHAPES")
        });
    }
    assert_refused(copy.path(), Detail::CoverageGap, "frozen.weight");
}

#[test]
fn metadata_cannot_lead_out_of_the_folder() {
    let copy = copy_of("dcp-mesh");
    edit(&copy.path().join(".metadata"), |bytes| {
        replace(bytes, b"__1_0.distcp", b"../_0.distcp")
    });
    assert_refused(copy.path(), Detail::PathTraversal, "../_0.distcp");

    let copy = copy_of("zero1-frozen");
    for (step, detail) in [
        ("..", Detail::PathTraversal),
        ("global_step9", Detail::MissingShard),
    ] {
        fs::write(copy.path().join("latest"), step).unwrap();
        assert_refused(copy.path(), detail, step);
    }
}

#[cfg(unix)]
#[test]
fn a_fifo_is_refused_without_blocking() {
    let make_fifo = |path: &Path| {
        assert!(
            std::process::Command::new("mkfifo")
                .arg(path)
                .status()
                .unwrap()
                .success()
        )
    };
    let pointers = [
        ("dcp-mesh", ".metadata"),
        ("hub-safetensors", INDEX),
        ("zero1-frozen", "latest"),
    ];
    for &(name, file) in SHARDS.iter().chain(&pointers) {
        let copy = copy_of(name);
        fs::remove_file(copy.path().join(file)).unwrap();
        make_fifo(&copy.path().join(file));
        assert_refused(copy.path(), Detail::SourceSpecialFile, file_name(file));
        assert!(matches!(
            digests(&copy.path().join(file)),
            Err(OpenError::NotACheckpoint { .. })
        ));
    }
}
