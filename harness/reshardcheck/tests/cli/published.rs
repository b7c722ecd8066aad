//! What the repository publishes, held to the code: digests, coverage and schemas.
//! `INSTA_UPDATE=always cargo test` rewrites all three.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::sync::LazyLock;

use reshardcheck_format::{
    CASE_FILE, Case, CaseFile, Detail, FEATURES, Job, Limits, Suite, features, to_canonical_json,
};
use reshardcheck_generators::{Recipe, catalog};
use reshardcheck_runner::protocol::{Hello, Reply, Request};
use reshardcheck_runner::report::Report;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::{Desk, repository};

static CASES: LazyLock<Vec<(Recipe, Case)>> = LazyLock::new(|| {
    let parsed = |recipe: &Recipe| {
        CaseFile::parse(
            str::from_utf8(&recipe.build().unwrap()[CASE_FILE]).unwrap(),
            Limits::default(),
        )
        .unwrap()
        .case
    };
    catalog()
        .into_iter()
        .map(|recipe| (recipe.clone(), parsed(&recipe)))
        .collect()
});

fn snapshot(folder: &str, name: &str, text: String) {
    insta::with_settings!({snapshot_path => repository(folder), prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, text);
    });
}

#[test]
fn snapshots_record_every_digest() {
    let desk = Desk::new();
    desk.sh("rc run --suite all --json report.json").exits(0);
    let report = Report::read(&desk.path("report.json")).unwrap();
    assert_eq!(report.cases.len(), CASES.len());
    let mut families: BTreeMap<&str, String> = BTreeMap::new();
    for ((recipe, case), result) in CASES.iter().zip(&report.cases) {
        let text = families.entry(recipe.family).or_default();
        writeln!(text, "{}\n  manifest {}", result.id, result.manifest_digest).unwrap();
        case.expect
            .iter()
            .for_each(|expect| writeln!(text, "  refused  {}", expect.detail).unwrap());
        case.oracles.iter().for_each(|oracle| {
            writeln!(
                text,
                "  oracle   {} {:?}",
                oracle.sha256, oracle.logical_tensor_id
            )
            .unwrap()
        });
        for (file, digests) in &result.outputs {
            digests.iter().for_each(|(key, digest)| {
                writeln!(text, "  output   {digest} {file:?} {key:?}").unwrap()
            });
        }
    }
    families
        .into_iter()
        .for_each(|(family, text)| snapshot("reports/digests", family, text));
}

#[test]
fn the_corpus_is_small_described_and_has_every_refusal() {
    let files = CASES
        .iter()
        .flat_map(|(recipe, _)| recipe.build().unwrap().into_values());
    let index = repository("cases/index.json").metadata().unwrap().len();
    assert!(index + files.map(|bytes| bytes.len() as u64).sum::<u64>() < 10_000_000);
    assert!(CASES.windows(2).all(|pair| pair[0].0.id < pair[1].0.id) && CASES.len() >= 300);
    assert!(
        CASES
            .iter()
            .all(|(recipe, _)| recipe.description.ends_with('.'))
    );
    let expected: BTreeSet<Detail> = CASES
        .iter()
        .filter_map(|(_, case)| Some(case.expect.as_ref()?.detail))
        .collect();
    // Ten million fragments are too many to commit.
    let absent: Vec<_> = Detail::ALL
        .iter()
        .filter(|&&detail| Suite::of_refusal(detail).is_some() && !expected.contains(&detail))
        .collect();
    assert_eq!(absent, [&Detail::MaxFragments]);
}

#[test]
fn the_coverage_table_has_no_hole_that_matters() {
    let sets: Vec<Vec<String>> = CASES
        .iter()
        .filter(|(recipe, _)| recipe.suite() != Suite::Manifest)
        .map(|(_, case)| features(case))
        .collect();
    let both = |a: &str, b: &str| {
        sets.iter()
            .filter(|set| [a, b].iter().all(|name| set.iter().any(|own| own == name)))
            .count()
    };
    let mut table = String::from(
        "Cases of the exact and refuse suites that have both features. A column is the row of its number.\n\n",
    );
    writeln!(
        table,
        "{:26}{}",
        "",
        (1..=FEATURES.len())
            .map(|number| format!("{number:4}"))
            .collect::<String>()
    )
    .unwrap();
    for (number, (row, _)) in (1..).zip(FEATURES) {
        let cell = |column: &(&str, &str)| {
            format!(
                "{:>4}",
                Some(both(row, column.0))
                    .filter(|&count| count > 0)
                    .map_or(".".into(), |count| count.to_string())
            )
        };
        writeln!(
            table,
            "{number:2} {row:23}{}",
            FEATURES[..number].iter().map(cell).collect::<String>()
        )
        .unwrap();
    }
    snapshot("reports", "coverage", table);

    let source = [
        "uneven",
        "padding",
        "replicas",
        "tied",
        "view",
        "flat",
        "strided",
        "grid",
        "inner_axis",
        "empty_box",
        "multi_box",
        "high_rank",
    ];
    let target = [
        "target_uneven",
        "target_padding",
        "target_replicas",
        "target_view",
        "target_flat",
        "target_strided",
        "target_grid",
        "target_inner_axis",
    ];
    let core = [&source[..], &target[..]].concat();
    let pairs = core
        .iter()
        .enumerate()
        .flat_map(|(at, a)| core[at..].iter().map(move |b| (*a, *b)))
        .chain(source.map(|a| (a, "damaged")));
    let holes: Vec<_> = pairs
        .chain(FEATURES.iter().map(|feature| (feature.0, feature.0)))
        .filter(|(a, b)| both(a, b) == 0)
        .collect();
    assert!(holes.is_empty(), "no case has both of {holes:?}");
}

/// One line of the worker protocol.
#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Protocol {
    Hello(Hello),
    Request(Request),
    Reply(Reply),
}

/// Holds the published schema to the type, and returns a check against it.
fn published<T: JsonSchema>(name: &str, settings: SchemaSettings) -> impl Fn(&Value) -> bool {
    let (path, schema) = (
        repository(&format!("docs/schemas/{name}.schema.json")),
        settings.into_generator().into_root_schema_for::<T>(),
    );
    if std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always") {
        fs::write(&path, to_canonical_json(&schema)).unwrap();
    }
    assert!(
        fs::read(&path).unwrap() == to_canonical_json(&schema),
        "{name}.schema.json is out of date"
    );
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler
        .add_resource("urn:schema", schema.to_value())
        .unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    move |value| schemas.validate(value, index).is_ok()
}

#[test]
fn the_schemas_are_current_and_fit_real_documents() {
    let (written, read) = (
        SchemaSettings::draft2020_12().for_serialize(),
        SchemaSettings::draft2020_12(),
    );
    let (is_case, is_job) = (
        published::<Case>("case", written.clone()),
        published::<Job>("job", written),
    );
    let (is_report, is_line) = (
        published::<Report>("report", read.clone()),
        published::<Protocol>("protocol", read),
    );
    let case_json =
        |recipe: &Recipe| serde_json::from_slice(&recipe.build().unwrap()[CASE_FILE]).unwrap();
    for (recipe, case) in CASES.iter() {
        let detail = case.expect.as_ref().map(|expect| expect.detail);
        if matches!(
            detail,
            Some(
                Detail::IntegerTypeInvalid
                    | Detail::NegativeInteger
                    | Detail::RoleInvalid
                    | Detail::DtypeUnsupported
            )
        ) {
            // To JSON Schema, 2.0 is an integer.
            assert_eq!(
                is_case(&case_json(recipe)),
                recipe.id == "bad-integer-as-float",
                "{}",
                recipe.id
            );
        } else if !case.fragments.is_empty() {
            assert!(is_case(&case_json(recipe)), "{}", recipe.id);
        }
    }

    let desk = Desk::new();
    desk.sh("rc run --quick --keep kept --json report.json -- true {source} {output}")
        .exits(1);
    assert!(
        desk.names("kept")
            .iter()
            .all(|id| is_job(&desk.json(&format!("kept/{id}/source/job.json"))))
    );
    assert!(
        is_report(&desk.json("report.json"))
            && !is_report(&json!({}))
            && !is_job(&desk.json("report.json"))
    );
    let lines = [
        json!({"protocol": 1, "name": "n", "version": "1"}),
        json!(Request {
            id: 1,
            source: "/s".into(),
            output: "/o".into()
        }),
        json!({"id": 1, "status": "done"}),
    ];
    assert!(lines.iter().all(&is_line) && !is_line(&json!({"id": 1, "status": "fine"})));
}
