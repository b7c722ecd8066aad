//! `--baseline`, with files as people edit them.

use std::collections::BTreeSet;

use crate::TestFolder;

const RUN: &str = "rc run --filter scalar --filter single-rank --baseline known.txt";
/// Fails the case `scalar` only.
const PICKY: &str = "-- sh -c '! grep -q \"shape\\\":\\[\\]\" \"$1/job.json\" && \"$RESHARDCHECK\" reshard \"$1\" \"$2\"' sh {source} {output}";

#[test]
fn every_deviation_fails_the_run() {
    let work = TestFolder::new();
    work.write(
        "known.txt",
        "scalar refused\nchunk-even-merge wrong  # not selected\n",
    );
    work.sh(&format!("{RUN} {PICKY}"))
        .exits(0)
        .prints("keeps to the baseline");
    work.sh(RUN).exits(1).prints("scalar: unexpected pass");
    work.sh(&format!("{RUN} -- true"))
        .exits(1)
        .prints("changed verdict: refused became wrong")
        .prints("single-rank: new failure");
    work.sh(&format!("{RUN} -- sh -c 'exit 77'"))
        .exits(1)
        .prints("single-rank: a pass became unsupported");
    work.write("known.txt", "scalr refused\n");
    work.sh(RUN).exits(1).prints("scalr: unknown id");
}

#[test]
fn an_update_keeps_comments_and_cases_that_did_not_run() {
    let work = TestFolder::new();
    work.write("known.txt", "# Ours.\r\nscalar wrong # see the tracker\r\nsingle-rank crashed # flaky\r\nchunk-even-merge wrong\r\ngone wrong\r\n");
    work.sh(&format!("{RUN} --update-baseline {PICKY}"))
        .exits(0);
    let updated = work.read("known.txt");
    assert!(
        updated.starts_with(
            "# Ours.\r\nscalar refused  # see the tracker\r\n# flaky\r\nchunk-even-merge wrong\r\ngone wrong\r\n\r\n"
        ),
        "{updated}"
    );
    work.sh(&format!("{RUN} --update-baseline {PICKY}"))
        .exits(0);
    assert_eq!(work.read("known.txt"), updated);
}

#[test]
fn newer_cases_are_new_but_a_deleted_line_is_a_new_failure() {
    let work = TestFolder::new();
    work.sh(&format!("{RUN} --update-baseline {PICKY}"))
        .exits(0);
    work.sh(&format!("{RUN} --filter chunk-even-merge {PICKY}"))
        .exits(0)
        .prints("new chunk-even-merge: pass");
    work.sh(&format!("{RUN} --filter tied-scalars {PICKY}"))
        .exits(1)
        .prints("tied-scalars: new case");
    work.write(
        "known.txt",
        work.read("known.txt").replace("scalar refused\n", ""),
    );
    work.sh(&format!("{RUN} {PICKY}"))
        .exits(1)
        .prints("scalar: new failure");
}

#[test]
fn the_file_survives_any_editor() {
    let work = TestFolder::new();
    let utf16: Vec<u8> = "\u{feff}# é\r\nscalar refused"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for saved in [
        b"\xef\xbb\xbfscalar\tRefused \r\n".to_vec(),
        b"# caf\xe9\rscalar refused\r".to_vec(),
        "  \"scalar\"\u{a0}refused#x".into(),
        utf16,
    ] {
        work.write("known.txt", saved);
        work.sh(&format!("{RUN} {PICKY}")).exits(0);
    }
    work.write("known.txt", "\nscalar broken\n");
    work.sh(&format!("{RUN} --update-baseline"))
        .exits(2)
        .complains("line 2");
    assert_eq!(work.read("known.txt"), "\nscalar broken\n");
}

#[test]
fn one_baseline_serves_several_corpora() {
    let work = TestFolder::new();
    work.copy_case("cuts/chunk-even-merge", "ours");
    work.edit_json("ours/case.json", |case| case["case_id"] = "ours".into());
    let ours = "rc run --cases ours --baseline known.txt";
    work.sh(&format!("{ours} --update-baseline -- true"))
        .exits(0);
    work.sh(&format!("{RUN} --update-baseline {PICKY}"))
        .exits(0);
    assert!(
        work.read("known.txt")
            .contains("\nours wrong\nscalar refused\n")
    );
    work.sh(&format!("{RUN} {PICKY}")).exits(0);
    work.sh(&format!("{ours} -- true")).exits(0);
}

#[test]
fn a_run_that_did_not_do_its_job_changes_nothing() {
    let work = TestFolder::new();
    work.write("known.txt", "scalar refused\n");
    work.copy_case("shapes/scalar", "cases/scalar");
    work.write("cases/broken/case.json", "{");
    for arguments in ["--filter scalar -- sh -c 'exit 77'", "--cases cases"] {
        work.sh(&format!(
            "rc run --baseline known.txt --update-baseline {arguments}"
        ))
        .complains("is left as it was")
        .exits(2);
        assert_eq!(work.read("known.txt"), "scalar refused\n");
    }
}

#[test]
fn parts_that_update_at_once_lose_no_line() {
    let work = TestFolder::new();
    // Each part waits for all the others to have read the file.
    let meet = "touch met/$PPID; while [ $(ls met | wc -l) -lt 4 ]; do sleep 0.05; done; exit 1";
    let run = "rc run --filter 'chunk-*' --update-baseline";
    work.sh(&format!(
        "mkdir met; for i in 1 2 3 4; do {run} --partition $i/4 --baseline parts.txt -- sh -c '{meet}' & done; wait"
    ));
    work.sh(&format!("{run} --baseline whole.txt -- false"))
        .exits(0);
    let lines = |name| {
        work.read(name)
            .lines()
            .map(str::to_owned)
            .collect::<BTreeSet<_>>()
    };
    assert_eq!(lines("parts.txt"), lines("whole.txt"));
}
