//! The commands on what the real libraries wrote, whole and damaged.

mod optimizer;

use std::fs;

use crate::{TestFolder, repository};

/// Makes a working folder with a copy of one of the readers' fixtures as `checkpoint`, beside its `expected.json`.
fn folder_with(fixture: &str) -> TestFolder {
    let work = TestFolder::new();
    let source = repository("harness/formats/tests/fixtures").join(fixture);
    let mut copy = work.command("cp");
    assert!(
        copy.arg("-R")
            .arg(source.join("."))
            .arg(".")
            .status()
            .unwrap()
            .success()
    );
    work
}

#[test]
fn digest_gives_the_tensors_that_the_library_cut() {
    for (fixture, flags) in [
        ("ranks-fsdp2-tp", ""),
        ("dcp-zstd", ""),
        ("megatron-ranks", ""),
        ("universal-zero3", "--optimizer"),
    ] {
        let work = folder_with(fixture);
        let digest = work
            .sh(&format!("rc digest checkpoint --json {flags}"))
            .exits(0)
            .json();
        assert_eq!(digest["tensors"], work.json("expected.json"), "{fixture}");
    }
}

#[test]
fn a_part_is_read_by_the_name_that_its_files_share() {
    let work = folder_with("ranks-fsdp2-tp");
    work.sh("rc digest checkpoint")
        .exits(0)
        .complains("extra_state_world_size_4");
    work.sh("rc diff checkpoint checkpoint/model_world_size_4")
        .exits(0);
}

#[test]
fn damage_exits_1_and_a_variant_2() {
    let work = folder_with("ranks-placements");
    fs::remove_file(work.path("checkpoint/pytorch_model_fsdp_0_rank3.bin")).unwrap();
    work.sh("rc digest checkpoint")
        .exits(1)
        .complains("rank3.bin");
    folder_with("refused")
        .sh("rc digest sparse.pt")
        .exits(2)
        .complains("a sparse tensor");
}
