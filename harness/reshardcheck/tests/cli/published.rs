//! What the repository publishes, held to the code: digests, coverage and the schemas of cases and jobs.
//! `INSTA_UPDATE=always cargo test` rewrites all three.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::sync::LazyLock;

use reshardcheck_case::{
    CASE_FILE, Case, FEATURES, JobDocument, Suite, features, to_canonical_json,
};
use reshardcheck_core::{Detail, Digest};
use reshardcheck_generators::{Recipe, catalog};
use reshardcheck_report::{CaseReport, Report};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use crate::{TestFolder, repository};

/// The cases of `cases/`, by id.
static COMMITTED: LazyLock<BTreeMap<String, Case>> = LazyLock::new(|| {
    let recipes = catalog().into_iter().filter(Recipe::is_committed);
    recipes
        .map(|recipe| (recipe.id.clone(), recipe.make().unwrap().file.case))
        .collect()
});

fn snapshot(folder: &str, name: &str, text: String) {
    let mut settings = insta::Settings::clone_current();
    settings.set_snapshot_path(repository(folder));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    settings.bind(|| insta::assert_snapshot!(name, text));
}

fn every_digest(case: &Case, result: &CaseReport) -> String {
    let mut text = format!("{}\n  manifest {}\n", result.id, result.manifest_digest);
    if let Some(expect) = &case.expect {
        writeln!(text, "  refused  {}", expect.detail).unwrap();
    }
    for oracle in &case.oracles {
        writeln!(
            text,
            "  oracle   {} {:?}",
            oracle.sha256, oracle.logical_tensor_id
        )
        .unwrap();
    }
    for (file, digests) in &result.outputs {
        for (key, digest) in digests {
            writeln!(text, "  output   {digest} {file:?} {key:?}").unwrap();
        }
    }
    text
}

/// A case that is made at run time can have thousands of digests, so one stands for all of its outputs.
fn two_digests(result: &CaseReport) -> String {
    let mut text = format!("{}\n  manifest {}\n", result.id, result.manifest_digest);
    if !result.outputs.is_empty() {
        let outputs = Digest::of(&to_canonical_json(&result.outputs));
        writeln!(text, "  outputs  {outputs}").unwrap();
    }
    text
}

#[test]
fn the_reference_passes_every_case_and_snapshots_record_the_digests() {
    let work = TestFolder::new();
    work.sh("rc run --suite all --json report.json").exits(0);
    let report = Report::read(&work.path("report.json")).unwrap();
    let recipes = catalog();
    assert_eq!(report.cases.len(), recipes.len());
    let mut families: BTreeMap<&str, String> = BTreeMap::new();
    for (recipe, result) in recipes.iter().zip(&report.cases) {
        let lines = match COMMITTED.get(&recipe.id) {
            Some(case) => every_digest(case, result),
            None => two_digests(result),
        };
        families.entry(recipe.family).or_default().push_str(&lines);
    }
    for (family, text) in families {
        snapshot("reports/digests", family, text);
    }
}

#[test]
fn the_committed_corpus_is_under_10_mb() {
    let files = walkdir::WalkDir::new(repository("cases")).into_iter();
    let sizes = files.map(|entry| entry.unwrap().metadata().unwrap());
    let bytes: u64 = sizes
        .filter(fs::Metadata::is_file)
        .map(|file| file.len())
        .sum();
    assert!(bytes < 10_000_000, "{bytes}");
}

#[test]
fn every_refusal_that_a_job_can_carry_has_a_case() {
    let expected: BTreeSet<Detail> = COMMITTED
        .values()
        .filter_map(|case| Some(case.expect.as_ref()?.detail))
        .collect();
    let mut absent = Detail::ALL.to_vec();
    absent.retain(|&detail| Suite::of_refusal(detail).is_some() && !expected.contains(&detail));
    // Ten million fragments are too many to make.
    assert_eq!(absent, [Detail::MaxFragments]);
}

const CENTRAL_IN_THE_SOURCE: &[&str] = &[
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
const CENTRAL_IN_THE_TARGET: &[&str] = &[
    "target_uneven",
    "target_padding",
    "target_replicas",
    "target_view",
    "target_flat",
    "target_strided",
    "target_grid",
    "target_inner_axis",
];

/// For each feature, the cases of the default run that have it.
struct Coverage(BTreeMap<String, BTreeSet<usize>>);

impl Coverage {
    fn of_the_default_run() -> Self {
        let mut cases: BTreeMap<String, BTreeSet<usize>> = BTreeMap::new();
        for (number, recipe) in catalog().iter().enumerate() {
            if matches!(recipe.suite(), Suite::Exact | Suite::Refuse) {
                let found = COMMITTED
                    .get(&recipe.id)
                    .map_or_else(|| recipe.features(), features);
                for feature in found {
                    cases.entry(feature).or_default().insert(number);
                }
            }
        }
        Self(cases)
    }

    fn both(&self, a: &str, b: &str) -> usize {
        let pair = self.0.get(a).zip(self.0.get(b));
        pair.map_or(0, |(a, b)| a.intersection(b).count())
    }

    fn table(&self) -> String {
        let mut table = format!(
            "Cases of the exact and refuse suites that have both features. A column is the row of its number.\n\n{:26}",
            ""
        );
        for number in 1..=FEATURES.len() {
            write!(table, "{number:4}").unwrap();
        }
        for (number, (row, _)) in (1..).zip(FEATURES) {
            write!(table, "\n{number:2} {row:23}").unwrap();
            for (column, _) in &FEATURES[..number] {
                match self.both(row, column) {
                    0 => table.push_str("   ."),
                    count => write!(table, "{count:4}").unwrap(),
                }
            }
        }
        table
    }
}

#[test]
fn the_coverage_table_has_no_hole_that_matters() {
    let coverage = Coverage::of_the_default_run();
    snapshot("reports", "coverage", coverage.table());

    let central = [CENTRAL_IN_THE_SOURCE, CENTRAL_IN_THE_TARGET].concat();
    let mut pairs: Vec<[&str; 2]> = FEATURES.iter().map(|&(name, _)| [name, name]).collect();
    pairs.extend(CENTRAL_IN_THE_SOURCE.iter().map(|&name| [name, "damaged"]));
    for &a in &central {
        pairs.extend(central.iter().map(|&b| [a, b]));
    }
    pairs.retain(|[a, b]| coverage.both(a, b) == 0);
    assert!(pairs.is_empty(), "no case has both of {pairs:?}");
}

/// Holds the published schema to the type, and returns a check against it.
pub(crate) fn published<T: JsonSchema>(
    name: &str,
    settings: SchemaSettings,
) -> impl Fn(&Value) -> bool + use<T> {
    let path = repository(&format!("docs/schemas/{name}.schema.json"));
    let schema = settings.into_generator().into_root_schema_for::<T>();
    if std::env::var("INSTA_UPDATE").is_ok_and(|update| update == "always") {
        fs::write(&path, to_canonical_json(&schema)).unwrap();
    }
    assert!(
        fs::read(&path).unwrap() == to_canonical_json(&schema),
        "{name}.schema.json is out of date"
    );
    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler
        .add_resource("urn:schema", schema.to_value())
        .unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    move |value| schemas.validate(value, index).is_ok()
}

#[test]
fn the_schema_of_a_case_is_current_and_fits_the_corpus() {
    let is_case = published::<Case>("case", SchemaSettings::draft2020_12().for_serialize());
    let ill_typed = [
        Detail::IntegerTypeInvalid,
        Detail::NegativeInteger,
        Detail::RoleInvalid,
        Detail::DtypeUnsupported,
    ];
    for recipe in catalog().iter().filter(|recipe| recipe.is_committed()) {
        let case = &COMMITTED[&recipe.id];
        let json = serde_json::from_slice(&recipe.build().unwrap()[CASE_FILE]).unwrap();
        if case
            .expect
            .as_ref()
            .is_some_and(|expect| ill_typed.contains(&expect.detail))
        {
            // To JSON Schema, 2.0 is an integer.
            assert_eq!(
                is_case(&json),
                recipe.id == "bad-integer-as-float",
                "{}",
                recipe.id
            );
        } else if !case.fragments.is_empty() {
            assert!(is_case(&json), "{}", recipe.id);
        }
    }
}

#[test]
fn the_schema_of_a_job_is_current_and_fits_staged_jobs() {
    let is_job = published::<JobDocument>("job", SchemaSettings::draft2020_12().for_serialize());
    let work = TestFolder::new();
    work.sh("rc run --quick --suite exact --keep kept -- true {source} {output}")
        .exits(1);
    let ids = work.names("kept");
    assert!(!ids.is_empty() && !is_job(&json!({})));
    for id in ids {
        assert!(
            is_job(&work.json(&format!("kept/{id}/source/job.json"))),
            "{id}"
        );
    }
}
