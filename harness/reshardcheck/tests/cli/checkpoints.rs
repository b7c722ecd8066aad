//! `digest`, `diff`, real source formats, and cases from a user's own checkpoint.

use reshardcheck_core::Dtype;
use reshardcheck_core::tensor_file::Header;
use serde_json::json;

use crate::TestFolder;

const CONVERTER: &str = "-- \"$RESHARDCHECK\" reshard {source} {output}/merged";

/// Stages a corpus case as a real format in the folder `to`.
fn stage(work: &TestFolder, format: &str, id: &str, to: &str) {
    work.sh(&format!("rc run --filter {id} --source-format {format} --keep kept {CONVERTER} && mv kept/{id}/source {to} && rm -r kept")).exits(0);
}

#[test]
fn a_right_converter_passes_every_real_format_and_an_idle_one_nothing() {
    let work = TestFolder::new();
    for format in ["dcp", "dcp-safetensors", "zero"] {
        let verdicts = work.verdicts(&format!(
            "--quick --source-format {format} --output-format auto {CONVERTER}"
        ));
        assert!(
            verdicts
                .iter()
                .all(|verdict| verdict == "pass" || verdict == "unsupported"),
            "{format}: {}",
            work.read("report.json")
        );
        assert!(
            verdicts.iter().filter(|verdict| *verdict == "pass").count() >= 5,
            "{format}"
        );
        work.sh(&format!(
            "rc run --quick --source-format {format} -- true {{source}} {{output}}"
        ))
        .exits(1)
        .prints(": 0 passed");
    }
    assert_eq!(
        work.verdicts("--filter scalar --source-format dcp -- ln -s {source} {output}/link"),
        ["wrong"]
    );
    assert_eq!(
        work.verdicts(
            "--filter chunk-even-merge --output-format auto -- cp {source}/rank-00000.safetensors {output}/x"
        ),
        ["wrong"]
    );
}

#[test]
fn an_output_far_larger_than_the_case_is_wrong_unread() {
    let work = TestFolder::new();
    let (header, bytes) = Header::plan([("w", Dtype::Uint8, &[1 << 40][..])]).unwrap();
    work.write("huge", bytes);
    let write = format!(
        "cp huge \"$0\" && dd if=/dev/null of=\"$0\" bs=1 seek={}",
        header.file_len
    );
    for format in ["auto", "target"] {
        let run = format!(
            "--filter scalar --output-format {format} -- sh -c '{write}' {{output}}/model.safetensors"
        );
        assert_eq!(work.verdicts(&run), ["wrong"]);
    }
}

#[test]
fn digests_do_not_depend_on_the_format() {
    let work = TestFolder::new();
    work.copy_case("flat/zero3-merge", "case");
    let digest =
        |path: &str| work.sh(&format!("rc digest {path} --json")).exits(0).json()["digest"].clone();
    for format in ["dcp", "zero"] {
        stage(&work, format, "zero3-merge", format);
        assert_eq!(digest(format), digest("case"));
    }
    work.copy_case("flat/zero2-merge", "other");
    assert_ne!(digest("other"), digest("case"));
}

#[test]
fn damage_to_a_checkpoint_names_the_file() {
    let work = TestFolder::new();
    stage(&work, "dcp", "payload-past-1-mib", "sound");
    for damage in [
        "rm __0_0.distcp",
        "dd if=/dev/null of=__0_0.distcp bs=1 seek=5000",
        "printf x | dd of=__0_0.distcp bs=1 seek=500000 conv=notrunc",
    ] {
        work.sh(&format!(
            "rm -rf c && cp -R sound c && (cd c && {damage}) 2>/dev/null && rc digest c"
        ))
        .exits(1)
        .complains("__0_0.distcp");
    }
    work.sh("rc digest absent").exits(2).complains("absent");
}

#[test]
fn diff_says_what_differs_and_why() {
    let work = TestFolder::new();
    work.copy_case("cuts/cut-differs-by-tensor", "a");
    work.sh("rc reshard a b && rc diff a b && rc digest a --json > a.json && rc diff b a.json")
        .exits(0)
        .prints("2 tensors equal");

    let original = std::fs::read(work.path("b/model.safetensors")).unwrap();
    work.flip("b/model.safetensors", 8);
    let found = work.sh("rc diff a b --json").exits(1).json()["different"][0].clone();
    assert_eq!(
        (
            &found["name"],
            &found["differing_elements"],
            &found["first_index"]
        ),
        (&json!("b"), &json!(1), &json!([4]))
    );
    assert_eq!(found["largest_difference"], 2f64.powi(-16));
    work.sh("rc diff a.json b").exits(1).prints("differs b");
    work.sh("rc diff a b --filter a && rc diff a b --exclude b")
        .exits(0);
    work.sh("rc diff a b --filter z").exits(2);

    let head = &original[..original.len() - 24];
    let end = original.len();
    work.write(
        "b/model.safetensors",
        [head, &original[end - 48..end - 24]].concat(),
    );
    work.sh("rc diff a b")
        .exits(1)
        .prints("\"b\" holds the values of \"a\"");
    work.write(
        "b/model.safetensors",
        [head, &original[end - 20..], &[0; 4]].concat(),
    );
    work.sh("rc diff a b")
        .exits(1)
        .prints("elements 0..5 hold elements 1..6")
        .prints("elements 5..6 left as zeros");

    work.copy_case("shapes/scalar", "other");
    work.sh("rc diff a other")
        .exits(1)
        .prints("only in A a")
        .prints("only in B w");
}

#[test]
fn diff_strips_prefixes_unless_names_collide() {
    let work = TestFolder::new();
    work.copy_case("names/names-wrappers", "a");
    work.sh(
        "rc digest a --json | sed 's/\"model.w\"/\"w\"/' > b.json && rc diff a b.json --strip-prefix model.",
    )
    .exits(0);
    work.sh("rc diff a b.json --strip-prefix model. --strip-prefix module.")
        .exits(2)
        .complains("the same name");
}

#[test]
fn a_checkpoint_becomes_a_case() {
    let work = TestFolder::new();
    work.copy_case("models/dense-pp2-dp2-tp2-merge", "model");
    for (name, source, target) in [
        ("a", "tp=4", "tp=3"),
        ("b", "pp=2,tp=2,dp=2", "zero3=8"),
        ("c", "zero2=3", "fsdp=2,ep=2"),
    ] {
        let made = format!(
            "rc generate {name} --from model --source {source} --target {target} --cut '*.down=-1' --cut '*norm=none'"
        );
        work.sh(&format!(
            "{made} && rc run --cases {name} && rc diff model {name}"
        ))
        .exits(0);
    }
    assert_eq!(
        work.json("a/case.json")["layout"]["tensors"]["layers.0.down"]["placements"][0]["dim"],
        1
    );
    work.sh(
        "rc generate shareable --from model --source tp=2 --synthetic && rc run --cases shareable",
    )
    .exits(0);
    let found = work.sh("rc diff model shareable --json").exits(1).json();
    assert!(
        found["different"]
            .as_array()
            .unwrap()
            .iter()
            .all(|tensor| tensor["a"]["shape"] == tensor["b"]["shape"])
    );
    assert_eq!(
        (&found["equal_tensors"], &found["only_in_a"]),
        (&json!(0), &json!([]))
    );

    work.sh("rc generate a --from model --source tp=2")
        .exits(2)
        .complains("in the way");
    work.sh("rc generate x --from model --source tp=0")
        .exits(2)
        .complains("1 or more");
    work.sh("rc generate x --from model --source tp=2 --cut typo=1")
        .exits(2)
        .complains("matches no tensor");
    work.sh("rc generate x --from model --source tp=2 --cut '*norm=1'")
        .exits(2)
        .complains("cannot be cut on axis 1");
}
