//! Choosing cases, as `list` shows it.

use serde_json::Value;

use crate::TestFolder;

fn listed(arguments: &str) -> Vec<Value> {
    let ran = TestFolder::new()
        .sh(&format!("rc list --json {arguments}"))
        .exits(0);
    ran.json()["cases"].as_array().unwrap().clone()
}

fn ids(arguments: &str) -> Vec<String> {
    let id = |case: &Value| case["id"].as_str().unwrap().to_owned();
    listed(arguments).iter().map(id).collect()
}

fn has(case: &Value, feature: &str) -> bool {
    case["features"]
        .as_array()
        .unwrap()
        .contains(&feature.into())
}

#[test]
fn features_select_and_exclude() {
    let sound = "--suite exact --filter 'zero*'";
    let mut expected = listed(sound);
    let all = expected.len();
    expected.retain(|case| has(case, "flat") && has(case, "merge") && !has(case, "many_ranks"));
    assert!(!expected.is_empty() && expected.len() < all);
    assert_eq!(
        listed(&format!("{sound} --with flat,merge --without many_ranks")),
        expected
    );
}

#[test]
fn ids_select_and_exclude() {
    let three = "--filter scalar --filter single-rank --filter chunk-even-merge";
    assert_eq!(
        ids(&format!("{three} --exclude 's*'")),
        ["chunk-even-merge"]
    );
    let verdicts =
        TestFolder::new().verdicts(&format!("{three} --exclude single-rank --without scalar"));
    assert_eq!(verdicts, ["pass"]);
}

#[test]
fn an_empty_selection_names_its_cause() {
    let work = TestFolder::new();
    for (arguments, cause) in [
        ("--filter scal", "must match a whole id"),
        ("--filter bad-role-invalid", "--suite manifest"),
        (
            "--filter scalar --without scalar",
            "--with and --without leave none",
        ),
        (
            "--filter scalar --with veiw",
            "no case has the feature \"veiw\"",
        ),
        (
            "--filter scalar --suite exact --target-convention vllm",
            "none has the target vllm",
        ),
        (
            "--filter scalar --after scalr",
            "no case has the id \"scalr\"",
        ),
    ] {
        work.sh(&format!("rc run {arguments}"))
            .exits(2)
            .complains(cause);
    }
}

#[test]
fn a_flag_that_cannot_do_its_job_is_refused() {
    let work = TestFolder::new();
    for (arguments, cause) in [
        (
            "run --filter scalar --filter single-rnak",
            "\"single-rnak\" matches no case",
        ),
        (
            "run --filter scalar --filter bad-role-invalid",
            "it would with --suite manifest",
        ),
        ("run --filter scalar --partition 2/2", "2/2 has no case"),
        (
            "run --filter scalar --max-fragments 1",
            "only the cases that --cases reads",
        ),
        (
            "run --filter scalar --interpreter python3",
            "--interpreter does nothing",
        ),
        ("run --filter scalar --trace", "--trace does nothing"),
        (
            "run --filter scalar --startup-timeout 9 -- true",
            "--startup-timeout does nothing",
        ),
        (
            "fuzz --out found --count 1 --interpreter python3",
            "--interpreter does nothing",
        ),
        (
            "fuzz --out found --count 1 --suite exact,manifest",
            "manifest has no random cases",
        ),
    ] {
        work.sh(&format!("rc {arguments}"))
            .exits(2)
            .complains(cause);
    }
}

#[test]
fn quick_picks_from_what_the_source_format_holds() {
    let quick = listed("--quick --source-format zero");
    assert!((12..80).contains(&quick.len()), "{}", quick.len());
    assert!(
        quick
            .iter()
            .any(|case| case["suite"] == "exact" && has(case, "many_ranks"))
    );
}
