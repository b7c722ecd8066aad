//! Small files that ask for much are refused quickly, and no pickle is ever run.

use std::fs;
use std::path::Path;

use reshardcheck_core::{Detail, Limits};
use reshardcheck_formats::{OpenError, Opened, ReadOptions};

use crate::support::*;

/// Reads a `torch.save` file with this pickle and one storage of four floats.
fn read(pickle: &[u8]) -> Result<Opened, OpenError> {
    let pickle = [b"\x80\x02", pickle, b"."].concat();
    let folder = scratch();
    let path = folder.path().join("a.pt");
    fs::write(
        &path,
        zip_of([("a/data.pkl", &pickle[..]), ("a/data/0", &[0; 16])]),
    )
    .unwrap();
    open(&path, Limits::default())
}

fn open(path: &Path, limits: Limits) -> Result<Opened, OpenError> {
    open_with(
        path,
        &ReadOptions {
            limits,
            ..ReadOptions::default()
        },
    )
}

fn detail<T>(outcome: Result<T, OpenError>) -> Option<Detail> {
    match outcome {
        Err(OpenError::Damaged(faults)) => Some(faults[0].detail),
        Err(OpenError::Unsupported(variant)) => Some(variant.detail),
        _ => None,
    }
}

fn int(value: i64) -> Vec<u8> {
    [&[0x8a, 8][..], &value.to_le_bytes()].concat()
}

/// A vector on that storage.
fn tensor(offset: i64, len: i64, stride: i64) -> Vec<u8> {
    let storage = b"(\x8c\x07storagectorch\nFloatStorage\n\x8c\x010\x8c\x03cpuK\x04tQ";
    let view = [int(offset), int(len), vec![0x85], int(stride), vec![0x85]].concat();
    [
        b"ctorch._utils\n_rebuild_tensor_v2\n(",
        &storage[..],
        &view,
        b"\x89}tR",
    ]
    .concat()
}

/// `{"w": value}`
fn state(value: &[u8]) -> Vec<u8> {
    [b"}\x8c\x01w", value, b"s"].concat()
}

/// `{"w": a tensor, "x": value}`
fn beside_a_tensor(value: &[u8]) -> Vec<u8> {
    [&state(&tensor(0, 4, 1))[..], b"\x8c\x01x", value, b"s"].concat()
}

#[test]
fn calls_are_recorded_and_not_made() {
    let folder = scratch();
    let witness = folder
        .path()
        .join("made")
        .into_os_string()
        .into_encoded_bytes();
    let call = [
        b"cos\nmkdir\nX",
        &(witness.len() as u32).to_le_bytes()[..],
        &witness,
        b"\x85R",
    ]
    .concat();
    assert_eq!(read(&beside_a_tensor(&call)).unwrap().skipped, ["x"]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn views_must_fit_their_storage() {
    assert!(read(&state(&tensor(1, 2, 2))).is_ok());
    assert!(read(&state(&tensor(3, 1, i64::MAX))).is_ok());
    for (offset, len, stride) in [
        (1, 4, 1),
        (4, 1, 1),
        (0, 3, i64::MAX),
        (i64::MAX, 1, 0),
        (0, i64::MAX, 1),
    ] {
        assert_eq!(
            detail(read(&state(&tensor(offset, len, stride)))),
            Some(Detail::ViewOutOfBounds)
        );
    }
    assert_eq!(
        detail(read(&state(&tensor(3, 2, -1)))),
        Some(Detail::ShardMalformed)
    );
    assert_eq!(
        detail(read(&state(&tensor(0, 1 << 50, 0)))),
        Some(Detail::ResourceManifestBomb)
    );
}

#[test]
fn shared_references_cannot_blow_up() {
    // Each level holds the one below twice: as a tuple, and as a dict.
    for level in [&b"2\x86"[..], b"q\x010}(K\x00h\x01K\x01h\x01u"] {
        let tree = [tensor(0, 4, 1), level.repeat(60)].concat();
        assert_eq!(
            detail(read(&beside_a_tensor(&tree))),
            Some(Detail::ResourceManifestBomb)
        );
    }
}

#[test]
fn a_huge_tree_without_tensors_is_only_not_compared() {
    let opened = read(&beside_a_tensor(&[b"N", &b"2\x86".repeat(60)[..]].concat())).unwrap();
    assert_eq!(opened.skipped, ["x"]);
    assert!(opened.values.is_empty());
}

#[test]
fn a_cycle_is_skipped() {
    assert_eq!(
        read(&beside_a_tensor(b"}q\x01\x8c\x02meh\x01s"))
            .unwrap()
            .skipped,
        ["x.me"]
    );
    assert_eq!(
        read(&beside_a_tensor(b"]q\x01h\x01a")).unwrap().skipped,
        ["x"]
    );
}

#[test]
fn depth_is_bounded_and_needs_no_stack() {
    let deep = [tensor(0, 4, 1), vec![0x85; 500_000]].concat();
    for value in [deep, vec![b'('; 20_000], vec![b'N'; 1_100_000]] {
        assert_eq!(
            detail(read(&beside_a_tensor(&value))),
            Some(Detail::ResourceManifestBomb)
        );
    }
}

#[test]
fn declared_sizes_allocate_nothing() {
    for value in [
        &b"\x8d\xff\xff\xff\xff\xff\xff\xff\x7f"[..],
        b"B\xff\xff\xff\xff",
        b"Nr\xff\xff\xff\xff",
        b"h\x07",
        b"t",
    ] {
        assert_eq!(
            detail(read(&beside_a_tensor(value))),
            Some(Detail::ShardMalformed)
        );
    }
}

#[test]
fn limits_apply() {
    let few_bytes = Limits {
        manifest_bytes: 200,
        ..Limits::default()
    };
    let few_fragments = Limits {
        fragments: 3,
        ..Limits::default()
    };
    for name in ["dcp-mesh", "hub-safetensors", "torch-dtypes", "zero3-bf16"] {
        assert_eq!(
            detail(open(&fixture(name), few_bytes)),
            Some(Detail::ResourceManifestBomb),
            "{name}"
        );
        assert_eq!(
            detail(open(&fixture(name), few_fragments)),
            Some(Detail::MaxFragments),
            "{name}"
        );
    }
}

#[test]
fn a_huge_rank_count_only_finds_a_missing_file() {
    let copy = copy_of("zero3-bf16");
    let path = copy
        .path()
        .join("global_step2/bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt");
    // Of two equal keys the last counts, as in Python.
    edit_entry(&path, "data.pkl", |bytes| {
        let key = b"X\x10\x00\x00\x00fp32_flat_groups";
        replace(
            bytes,
            key,
            &[b"\x8c\x0fpartition_count", &int(4_000_000_000)[..], key].concat(),
        );
    });
    assert_refused(copy.path(), Detail::MissingShard, "rank_3");
}

#[test]
fn names_that_flatten_alike_are_refused() {
    let pickle = [
        &state(&state(&tensor(0, 4, 1)))[..],
        b"\x8c\x03w.w",
        &tensor(0, 1, 1),
        b"s",
    ]
    .concat();
    assert_eq!(detail(read(&pickle)), Some(Detail::FormatUnsupported));
}
