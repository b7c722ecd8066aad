//! Tests the diagnoses and the grouping of failures on faults whose causes are known.

use reshardcheck_report::{CaseReport, group_failures};

use crate::corpus::{FAILURES, SMALL_CASES};
use crate::{fault, runner};

fn failures(name: &str) -> &'static [CaseReport] {
    let mut all = FAILURES.iter();
    all.find_map(|(fault, failures)| (fault[..] == *name).then_some(failures))
        .unwrap()
}

#[test]
fn each_cause_is_named_when_it_is_the_cause() {
    for (name, case, cause) in [
        (
            "floor-stride-offsets",
            "chunk-uneven-merge",
            "rows 2..4 hold rows 3..5",
        ),
        (
            "floor-stride-offsets",
            "chunk-columns-uneven-merge",
            "columns 2..4 hold columns 3..5",
        ),
        (
            "first-shard-only",
            "chunk-even-merge",
            "rows 2..4 left as zeros",
        ),
        ("scalar-zeroed", "scalar", "left as zeros"),
        (
            "false-tie",
            "storage-id-shared",
            "holds the values of tensor \"a\"",
        ),
        (
            "padding-kept",
            "world2-uneven-1d",
            "source padding leaked into elements 3..4",
        ),
        (
            "padding-before-ignored",
            "padding-before-merge",
            "source padding leaked",
        ),
        (
            "files-copied-when-boxes-match",
            "padding-same-layout",
            "source padding leaked into the target's padding",
        ),
        (
            "target-padding-repeats-the-edge",
            "padding-after-split",
            "the padding holds tensor data",
        ),
        (
            "blanket-dtype-cast",
            "chunk-even-merge",
            "rounded through bfloat16",
        ),
        (
            "cast-through-float32",
            "dtype-float64-reshard",
            "rounded through float32",
        ),
        (
            "cast-through-float32",
            "dtype-int32-reshard",
            "rounded through float32",
        ),
        (
            "cast-through-float64",
            "dtype-int64-reshard",
            "rounded through float64",
        ),
        (
            "transpose-guessed-from-shape",
            "transposed-whole-merge",
            "transposed",
        ),
        ("strides-ignored", "transposed-merge", "transposed"),
        ("target-strides-ignored", "transposed-split", "transposed"),
        (
            "nan-made-canonical",
            "dtype-float32-special",
            "NaN payloads",
        ),
        (
            "shards-added-into-zeros",
            "all-negative-zero",
            "the sign of zero",
        ),
        ("subnormals-flushed", "dtype-float32-special", "subnormal"),
        ("infinities-clamped", "dtype-float64-special", "clamped"),
        ("int16-byte-swapped", "dtype-int16-reshard", "reverse order"),
        ("replicas-summed", "replicas-whole-merge", "doubled"),
        ("replicas-concatenated", "replicas-three", "3 times over"),
        (
            "scalar-treated-as-vector",
            "scalar",
            "only the shape is wrong",
        ),
        (
            "target-gets-the-first-piece",
            "dtype-uint8-reshard",
            "rows 3..6 hold rows 0..3",
        ),
    ] {
        let report = failures(name)
            .iter()
            .find(|failure| failure.id == case)
            .unwrap_or_else(|| panic!("{name} passes {case}"));
        assert!(
            report.diagnosis.iter().any(|named| named.contains(cause)),
            "{name} on {case}: {}",
            report.message
        );
    }
}

#[test]
fn no_cause_is_named_when_it_is_not_the_cause() {
    let is_arithmetic = |name: &str| {
        ["cast", "through", "clamped"]
            .iter()
            .any(|word| name.contains(word))
    };
    for (name, failures) in FAILURES.iter() {
        for (failure, cause) in failures
            .iter()
            .flat_map(|failure| failure.diagnosis.iter().map(move |cause| (failure, cause)))
        {
            let has = |feature: &str| failure.features.iter().any(|own| own == feature);
            let is_possible = match cause {
                _ if cause.contains("rounded") || cause.contains("truncated") => {
                    is_arithmetic(name)
                }
                _ if cause.contains("source padding") => has("padding"),
                _ if cause.contains("reverse order") => name.contains("byte-swapped"),
                _ if cause.contains("doubled") => name.contains("summed"),
                _ if cause.contains("negated") => false,
                _ if cause.contains(" hold ")
                    || cause.contains("holds the values")
                    || cause.contains("transposed") =>
                {
                    !is_arithmetic(name)
                }
                _ => true,
            };
            assert!(is_possible, "{name} on {}: {}", failure.id, failure.message);
        }
    }
}

#[test]
fn failures_are_grouped_by_what_they_share_with_the_smallest_first() {
    for (name, shared) in [
        ("cast-through-float64", "have the dtype int64"),
        ("scalar-zeroed", "have a scalar; no passing case does"),
        ("float-only-item-size", "have an integer dtype"),
    ] {
        let runner = runner(fault(name));
        let valid = SMALL_CASES
            .iter()
            .filter(|small_case| !small_case.case.is_damaged());
        let all: Vec<CaseReport> = valid
            .map(|small_case| runner.run(&small_case.case).unwrap().report)
            .collect();
        let groups = group_failures(
            &all.iter()
                .filter(|report| report.verdict.fails())
                .collect::<Vec<_>>(),
            &all,
        );
        assert!(
            groups[0].heading().contains(shared),
            "{name}: {}",
            groups[0].heading()
        );
        assert!(groups[0].cases.is_sorted_by_key(|case| case.elements));
    }
}

#[test]
fn the_map_marks_the_wrong_region() {
    let report = failures("first-shard-only")
        .iter()
        .find(|failure| failure.id == "mesh2-grid-merge")
        .unwrap();
    let map = report.picture.as_ref().unwrap().to_text();
    let rows: Vec<Vec<&str>> = map
        .lines()
        .skip(1)
        .map(|line| line.split_whitespace().collect())
        .collect();
    let top = ["000111", "000000", "...XXX"];
    let bottom = ["222333", "000000", "XXXXXX"];
    assert_eq!(rows, [top, top, bottom, bottom]);
}
