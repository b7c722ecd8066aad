//! `reshard`: what it leaves behind when things go wrong.

use crate::TestFolder;

#[test]
fn a_refusal_leaves_earlier_output_whole_and_nothing_else() {
    let work = TestFolder::new();
    work.copy_case("cuts/chunk-even-merge", "c");
    work.sh(
        "rm c/oracles.safetensors && rc reshard c deep/out && cp deep/out/model.safetensors before",
    )
    .exits(0);
    work.flip("c/rank-00001.safetensors", 4);
    work.sh("rc reshard c deep/out")
        .exits(1)
        .complains("fragment_digest_mismatch")
        .complains("rank-00001.safetensors");
    work.sh("rc reshard c deep/new").exits(1);
    work.sh("cmp before deep/out/model.safetensors").exits(0);
    assert_eq!(
        (work.names("deep"), work.names("deep/out")),
        (vec!["out".to_owned()], vec!["model.safetensors".to_owned()])
    );
    work.sh("rc reshard c deep/out --no-verify && ! cmp -s before deep/out/model.safetensors")
        .exits(0);
}

#[test]
fn no_verify_skips_only_the_digests() {
    for case in [
        "refuse/bad-replica-last-bit-replicas",
        "refuse/bad-tie-last-bit-tied",
        "refuse/bad-gap-last-even",
    ] {
        let work = TestFolder::new();
        work.copy_case(case, "c");
        work.sh("rc reshard c out --no-verify").exits(1);
    }
}

#[test]
fn an_output_inside_the_source_is_refused() {
    let work = TestFolder::new();
    work.copy_case("cuts/chunk-even-merge", "c");
    work.sh("ln -s c link && rc reshard c merged").exits(0);
    for line in [
        "c c",
        "c c/new/deeper",
        "c link/out",
        "c/case.json absent/../c/out",
        "merged/model.safetensors merged",
    ] {
        work.sh(&format!("rc reshard {line}"))
            .exits(2)
            .complains("inside the source");
    }
    assert_eq!(work.names("c").len(), 4);
}

#[test]
fn a_write_that_fails_leaves_nothing() {
    let work = TestFolder::new();
    work.copy_case("sizes/payload-past-1-mib", "c");
    work.sh("trap '' XFSZ; ulimit -f 100; rc reshard c out")
        .exits(2)
        .complains("cannot write");
    assert_eq!(work.names(""), ["c", "tmp"]);
}

#[test]
fn a_thousand_shards_need_few_open_files() {
    let work = TestFolder::new();
    work.copy_case("sizes/offsets-past-65535", "c");
    work.sh(
        "ulimit -n 128; rc generate many --from c --source tp=1000 --target tp=700 && rc run --cases many",
    )
    .exits(0);
}
