//! `validate`: the refusals that no corpus case can carry, their order, and input as people save it.

use serde_json::{Value, json};

use crate::TestFolder;

fn detail_after(case: &str, change: impl FnOnce(&TestFolder)) -> Value {
    let work = TestFolder::new();
    work.copy_case(case, "c");
    change(&work);
    let ran = work.sh("rc validate c --json");
    let found = ran.json()["cases"][0].clone();
    ran.exits(i32::from(found["valid"] != true));
    found["detail"].clone()
}

fn edited(edit: impl FnOnce(&mut Value)) -> Value {
    detail_after("cuts/chunk-even-merge", |work| {
        work.edit_json("c/case.json", edit)
    })
}

fn after_shell(line: &str) -> Value {
    detail_after("cuts/chunk-even-merge", |work| {
        drop(work.sh(&format!("cd c && {line}")).exits(0))
    })
}

#[test]
fn the_published_case_has_its_published_digest() {
    let work = TestFolder::new();
    work.copy_case("cuts/world2-uneven-1d", "c");
    let found = work.sh("rc validate c --json").exits(0).json();
    assert_eq!(
        found["cases"][0]["manifest_digest"],
        "sha256:d0e2e96c6bdfb6ebd29470ef1f789b1a6a8f1ebc89624538cf56600ad3f4cb88"
    );
}

#[test]
fn faults_of_the_case_itself() {
    assert_eq!(edited(|case| case["oracles"] = json!([])), "oracle_missing");
    assert_eq!(after_shell("rm oracles.safetensors"), "oracle_missing");
    assert_eq!(
        edited(|case| case["oracles"][0]["sha256"] = "sha256:0".into()),
        "oracle_digest_mismatch"
    );
    assert_eq!(
        edited(|case| case["oracles"][0]["shape"] = json!([3, 4])),
        "oracle_content_mismatch"
    );
    assert_eq!(
        after_shell("mv case.json real && ln -s real case.json"),
        "source_symlink"
    );
    assert_eq!(
        after_shell("rm case.json && mkfifo case.json"),
        "source_special_file"
    );
    let as_base = |work: &TestFolder| {
        work.edit_json("c/case.json", |case| {
            case["schema_id"] = "obliteratus.checkpoint-fixture-case".into()
        })
    };
    assert_eq!(
        detail_after("shapes/zero-size-sharded-merge", as_base),
        "zero_tensor_representation_ambiguous"
    );
    assert_eq!(
        detail_after("dtypes/dtype-float8-e8m0fnu-special", as_base),
        "dtype_unsupported"
    );
}

#[test]
fn a_target_must_be_producible() {
    let target = |case, edit: fn(&mut Value)| {
        detail_after(case, |work| {
            work.edit_json("c/case.json", |case| {
                edit(&mut case["target"]["fragments"][1])
            })
        })
    };
    let plain = "cuts/chunk-even-split";
    let interleaved = "meshes/strided-columns-split";
    assert_eq!(
        target(plain, |piece| piece["logical_tensor_id"] = "other".into()),
        "coverage_gap"
    );
    assert_eq!(
        target(plain, |piece| piece["dtype"] = "int32".into()),
        "logical_tensor_metadata_mismatch"
    );
    assert_eq!(
        target(plain, |piece| piece["payload_file"] =
            "../out.safetensors".into()),
        "path_traversal"
    );
    assert_eq!(
        target(plain, |piece| piece["payload_file"] =
            "rank-00000.safetensors".into()),
        "target_invalid"
    );
    assert_eq!(
        target(interleaved, |piece| piece["view"]["offset"] = 1.into()),
        "target_invalid"
    );
}

#[test]
fn the_first_fault_in_the_order_is_the_verdict() {
    let two = |first: fn(&mut Value), second: fn(&mut Value)| {
        edited(|case| {
            (
                first(&mut case["fragments"][0]),
                second(&mut case["fragments"][1]),
            )
                .0
        })
    };
    let bad_role: fn(&mut Value) = |fragment| fragment["role"] = 1.into();
    assert_eq!(
        two(bad_role, |fragment| drop(
            fragment.as_object_mut().unwrap().remove("fqn")
        )),
        "manifest_malformed"
    );
    assert_eq!(
        two(bad_role, |fragment| fragment["fragment_id"] = "r0-0".into()),
        "fragment_id_duplicate"
    );
    assert_eq!(
        two(
            |fragment| fragment["payload_file"] = "gone".into(),
            |fragment| fragment["payload_file"] = "a/b".into()
        ),
        "path_traversal"
    );
    let bad_digest: fn(&mut Value) =
        |fragment| fragment["fragment_digest"] = format!("sha256:{:064}", 0).into();
    assert_eq!(
        two(bad_digest, |fragment| fragment["payload_key"] =
            "gone".into()),
        "fragment_digest_mismatch"
    );
    assert_eq!(
        two(bad_digest, |fragment| fragment["element_offset"][0] =
            1.into()),
        "fragment_digest_mismatch"
    );
    assert_eq!(
        after_shell(
            "sed 's/^        2,$/        18446744073709551616,/' case.json > new && mv new case.json"
        ),
        "integer_overflow"
    );
}

#[test]
fn a_damaged_case_must_be_refused_as_it_expects() {
    let expecting = |detail: &'static str| {
        move |work: &TestFolder| {
            work.edit_json(
                "c/case.json",
                |case| {
                    case["expect"] =
                        json!({"code": "DCI_VALIDATION_FAILED", "detail": detail, "control": "x"})
                },
            )
        }
    };
    assert_eq!(
        detail_after("refuse/bad-gap-last-even", expecting("coverage_gap")),
        Value::Null
    );
    assert_eq!(
        detail_after("refuse/bad-gap-last-even", expecting("coverage_overlap")),
        "coverage_gap"
    );
    assert_eq!(
        detail_after("cuts/chunk-even-split", expecting("coverage_gap")),
        "expectation_not_met"
    );

    let work = TestFolder::new();
    work.copy_case("manifest/bad-source-symlink", "c");
    work.edit_json("c/case.json", |case| {
        case["expect"]["stage"] =
            json!({"action": "resize", "file": "../../../../outside", "bytes": 0})
    });
    work.sh("rc validate c")
        .exits(2)
        .complains("not a file of the job");
}

#[test]
fn files_as_people_save_them() {
    let work = TestFolder::new();
    work.copy_case("names/names-accents", "c");
    let text = work.read("c/case.json");
    let plain = work.sh("rc validate c --json").exits(0).stdout;
    let unescaped = work.json("c/case.json").to_string();
    let utf16 = format!("\u{feff}{unescaped}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for saved in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
        unescaped.into_bytes(),
        utf16,
    ] {
        work.write("c/case.json", saved);
        assert_eq!(work.sh("rc validate c --json").exits(0).stdout, plain);
    }
    work.write("c/case.json", text.replacen('{', "{\"note\": 1,", 1));
    work.sh("ln -s c link && rc validate link/case.json")
        .exits(0)
        .complains("unknown field \"note\"");
    work.write(
        "c/case.json",
        text.replacen("\"case_id\"", "// mine\n\"case_id\"", 1),
    );
    work.sh("rc validate c").exits(1).prints("line 2 column 3");
}

#[test]
fn limits_hold_and_flags_move_them() {
    let work = TestFolder::new();
    work.copy_case("cuts/chunk-even-merge", "c");
    work.sh("rc validate c --max-fragments 1")
        .exits(1)
        .prints("max_fragments");
    work.sh("rc validate c --max-fragments 2").exits(0);
    work.sh("dd if=/dev/null of=c/case.json bs=1048576 seek=1025 && rc validate c")
        .exits(1)
        .prints("resource_manifest_bomb");

    let many_replicas = |fragment: &mut Value| {
        fragment["replica"] = json!({"group_id": "g", "member_index": 0, "member_count": i64::MAX})
    };
    assert_eq!(
        edited(|case| many_replicas(&mut case["fragments"][0])),
        "replica_members_missing"
    );
    let huge_shape = |case: &mut Value| {
        for at in 0..2 {
            case["fragments"][at]["global_shape"][0] = (1u64 << 60).into();
        }
    };
    assert_eq!(edited(huge_shape), "coverage_gap");
    let broadcast = |case: &mut Value| {
        for field in ["global_shape", "local_shape", "element_extent"] {
            case["fragments"][0][field][0] = (1u64 << 50).into();
        }
    };
    assert_eq!(
        detail_after("views/view-broadcast", |work| work
            .edit_json("c/case.json", broadcast)),
        "resource_manifest_bomb"
    );
}
