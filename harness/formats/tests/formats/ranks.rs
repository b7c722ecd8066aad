//! One rank's files are never taken for the whole, nor for another rank's.

use std::fs;

use reshardcheck_core::Detail;
use reshardcheck_formats::FlawKind;

use crate::support::*;

#[test]
fn the_first_rank_alone_is_not_the_model() {
    for (name, file, lost) in [
        ("ranks-fsdp2-tp", "model_world_size_4_rank_0.pt", "rank_1"),
        (
            "ranks-placements",
            "pytorch_model_fsdp_0_rank0.bin",
            "rank3",
        ),
        (
            "megatron-ranks",
            "iter_0000003/mp_rank_00/model_optim_rng.pt",
            "mp_rank_01",
        ),
        ("meta", "consolidated.00.pth", "consolidated.01"),
    ] {
        let folder = scratch();
        copy_file(&fixture(name).join(file), &folder.path().join(file));
        assert_refused(folder.path(), Detail::MissingShard, lost);
    }
    let folder = scratch();
    let rank = fixture("ranks-placements").join("pytorch_model_fsdp_0_rank0.bin");
    copy_file(&rank, &folder.path().join("model.pt"));
    assert_refused(folder.path(), Detail::CoverageGap, "");

    let rank_folder = fixture("megatron-ranks").join("iter_0000003/mp_rank_00");
    assert_refused(&rank_folder, Detail::FormatUnsupported, "one rank");
}

#[test]
fn plain_files_by_rank_are_copies_or_declined() {
    let folder = scratch();
    let file = |rank| folder.path().join(format!("model_rank{rank}.pt"));
    for rank in 0..2 {
        copy_file(&fixture("meta").join("consolidated.00.pth"), &file(rank));
    }
    assert_eq!(digests(folder.path()).unwrap(), digests(&file(0)).unwrap());
    copy_file(&fixture("meta").join("consolidated.01.pth"), &file(1));
    assert_refused(folder.path(), Detail::FormatUnsupported, "how they are cut");
}

#[test]
fn a_file_that_is_named_alone_is_read_as_it_is() {
    let file = fixture("ranks-placements").join("pytorch_model_fsdp_0_rank1.bin");
    assert_eq!(
        digests(&file).unwrap()["hsdp"]["shape"],
        serde_json::json!([3])
    );
    assert_caveat(&file, "one rank's part");
    assert_caveat(&fixture("meta").join("consolidated.01.pth"), "one of a set");
}

#[test]
fn swapped_files_show_where_they_record_their_rank() {
    let zero = "global_step2/zero_pp_rank_#_mp_rank_00_optim_states.pt";
    let zero_bf16 = "global_step2/bf16_zero_pp_rank_#_mp_rank_00_optim_states.pt";
    for (name, pattern) in [
        ("zero1-frozen", zero),
        ("zero2-round-robin", zero),
        ("zero2-bf16-aligned", zero_bf16),
        ("zero1-bf16-optimizer", zero_bf16),
        ("ranks-fsdp2-tp", "model_world_size_4_rank_#.pt"),
        ("ranks-sharded-tensor", "model_world_size_3_rank_#.pt"),
    ] {
        let copy = copy_of(name);
        swap(
            copy.path(),
            &pattern.replace('#', "0"),
            &pattern.replace('#', "1"),
        );
        assert_refused(copy.path(), Detail::ExtraShard, "swapped");
    }
}

#[test]
fn replicas_of_a_distributed_tensor_must_agree() {
    let copy = copy_of("ranks-placements");
    let file = copy.path().join("pytorch_model_fsdp_0_rank3.bin");
    let last_piece = [4i64, 5, 6].map(i64::to_le_bytes).concat();
    let entry = entry_holding(&file, &last_piece);
    edit_entry(&file, &entry, |bytes| bytes[0] ^= 1);
    assert_refused(copy.path(), Detail::ReplicaDigestMismatch, "hsdp");
}

#[test]
fn ranks_from_different_steps_show() {
    let copy = copy_of("moments-zero2");
    let file = copy
        .path()
        .join("global_step2/zero_pp_rank_1_mp_rank_00_optim_states.pt");
    let entry = entry_holding(&file, &2f32.to_le_bytes());
    edit_entry(&file, &entry, |bytes| *bytes = 1f32.to_le_bytes().into());
    assert_refused(copy.path(), Detail::ExtraShard, "step 1");

    let copy = copy_of("megatron-ranks");
    let file = copy
        .path()
        .join("iter_0000003/mp_rank_01/model_optim_rng.pt");
    edit_entry(&file, "data.pkl", |bytes| {
        replace(bytes, b"K\x03", b"K\x02")
    });
    assert_refused(copy.path(), Detail::ExtraShard, "step 2");

    let copy = copy_of("ranks-fsdp2-tp");
    let state = copy.path().join("extra_state_world_size_4");
    assert!(opened(&state).flaws.is_empty());
    let file = copy.path().join("extra_state_world_size_4_rank_2.pt");
    edit_entry(&file, "data.pkl", |bytes| {
        replace(bytes, b"K\x02", b"K\x01")
    });
    assert_eq!(opened(&state).flaws[0].kind, FlawKind::MixedSteps);
}

#[test]
fn the_metadata_of_each_rank_must_be_there() {
    let copy = copy_of("dcp-no-collectives");
    fs::remove_file(copy.path().join("__1.metadata")).unwrap();
    assert_refused(copy.path(), Detail::MissingShard, "__1.metadata");
    fs::remove_file(copy.path().join("__1_0.distcp")).unwrap();
    assert_refused(copy.path(), Detail::CoverageGap, "rows");
}

#[test]
fn vllm_ranks_and_parts_must_all_be_there() {
    let shard = |number| {
        fixture("hub-safetensors").join(format!("model-0000{number}-of-00003.safetensors"))
    };
    let names = [
        "rank-0-part-0",
        "rank-0-part-1",
        "rank-1-part-0",
        "rank-1-part-1",
    ];
    for (lost, mention) in [(0, "rank-0-part-0"), (3, "rank-1-part-0")] {
        let folder = scratch();
        for (index, name) in names.iter().enumerate().filter(|&(index, _)| index != lost) {
            copy_file(
                &shard(1 + index % 2),
                &folder.path().join(format!("model-{name}.safetensors")),
            );
        }
        assert_refused(folder.path(), Detail::MissingShard, mention);
    }
}
