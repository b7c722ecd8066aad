//! Stages every case without a model in each format, and reads it back.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use rayon::prelude::*;
use reshardcheck_case::Suite;
use reshardcheck_core::Detail;
use reshardcheck_formats::OpenError;
use reshardcheck_formats::stage::SourceFormat::{self, Dcp, DcpSafetensors, Fsdp, Hf, Zero};
use reshardcheck_formats::stage::{NestError, Staging, StagingError, Unfit};
use reshardcheck_generators::{Recipe, catalog};

use crate::support::*;

const FORMATS: [SourceFormat; 5] = [Dcp, DcpSafetensors, Zero, Hf, Fsdp];

struct FormatsOfCase {
    damage: Option<Detail>,
    formats: Vec<SourceFormat>,
}

fn stage_and_read_back(recipe: &Recipe) -> Option<FormatsOfCase> {
    let written = WrittenCase::of(recipe)?;
    let damage = written.case.expect.as_ref().map(|expect| expect.detail);
    let mut formats = Vec::new();
    for format in FORMATS {
        let what = format!("{} as {format}", recipe.id);
        let is_admitted = staging(format).admits(&written.case).is_ok();
        let staged = match written.stage(&staging(format)) {
            Ok(staged) => staged,
            Err(StagingError::Unfit(why)) => {
                assert!(!is_admitted || damage.is_some(), "{what}: {why}");
                continue;
            }
            Err(error) => panic!("{what}: {error}"),
        };
        assert!(is_admitted, "{what}");
        match (digests(staged.path()), damage) {
            (Ok(found), None) => assert_eq!(found, written.oracles(), "{what}"),
            (Err(OpenError::Damaged(_)), Some(_)) => {}
            (outcome, _) => panic!("{what}: {outcome:?}"),
        }
        formats.push(format);
    }
    Some(FormatsOfCase { damage, formats })
}

#[test]
fn sound_cases_read_back_exactly_and_damaged_ones_are_refused() {
    use Detail::*;
    let recipes = catalog();
    let recipes = recipes
        .par_iter()
        .filter(|it| it.model().is_none() && !it.is_heavy());
    let staged: Vec<FormatsOfCase> = recipes.filter_map(stage_and_read_back).collect();
    let held = |format| staged.iter().filter(move |it| it.formats.contains(&format));
    let mut counts = format!("{} cases\n", staged.len());
    for format in FORMATS {
        let sound = held(format).filter(|it| it.damage.is_none()).count();
        let damaged = held(format).count() - sound;
        counts += &format!("{format}: {sound} sound, {damaged} damaged\n");
    }
    // The counts are exact, so that a format that starts to hold fewer cases shows.
    insta::assert_snapshot!("staged-cases", counts);

    let of_payloads = [
        MissingShard,
        TruncatedShard,
        PayloadShapeMismatch,
        PayloadDtypeMismatch,
    ];
    for (format, more) in [
        (Dcp, &[CoverageGap, CoverageOverlap, PayloadKeyMissing][..]),
        (
            DcpSafetensors,
            &[CoverageGap, CoverageOverlap, ReplicaDigestMismatch],
        ),
        (Zero, &[]),
        (
            Fsdp,
            &[CoverageGap, PayloadKeyMissing, ReplicaDigestMismatch],
        ),
    ] {
        let carried: BTreeSet<Detail> = held(format).filter_map(|it| it.damage).collect();
        for detail in of_payloads.iter().chain(more) {
            assert!(carried.contains(detail), "{format} never carries {detail}");
        }
    }
}

fn zero_case() -> WrittenCase {
    let recipes = catalog();
    let flat = recipes
        .iter()
        .filter(|it| it.family == "flat" && it.suite() == Suite::Exact);
    flat.filter_map(WrittenCase::of)
        .filter(|it| it.case.world_size > 1 && it.case.oracles.len() > 1)
        .find(|it| staging(Zero).admits(&it.case).is_ok())
        .unwrap()
}

fn all_bytes(path: &Path) -> Vec<u8> {
    let Ok(entries) = fs::read_dir(path) else {
        return fs::read(path).unwrap();
    };
    let paths: BTreeSet<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.iter().flat_map(|path| all_bytes(path)).collect()
}

#[test]
fn staging_is_deterministic() {
    let written = zero_case();
    for format in [Dcp, DcpSafetensors, Zero] {
        let bytes = || all_bytes(written.stage(&staging(format)).unwrap().path());
        assert!(bytes() == bytes(), "{format}");
    }
}

#[test]
fn a_hint_that_the_fragments_do_not_follow_is_not_staged() {
    let mut case = zero_case().case;
    let hint = case.layout.as_mut().unwrap();
    hint["groups"][0].as_array_mut().unwrap().reverse();
    assert!(matches!(
        staging(Zero).admits(&case),
        Err(Unfit::HintMisfit)
    ));
}

#[test]
fn nesting_puts_the_key_before_every_name() {
    let written = zero_case();
    let nested = Staging::new(Dcp, Some("model".to_owned())).unwrap();
    let staged = written.stage(&nested).unwrap();
    let oracles = written.oracles().into_iter();
    let expected: DigestTable = oracles
        .map(|(name, it)| (format!("model.{name}"), it))
        .collect();
    assert_eq!(digests(staged.path()).unwrap(), expected);
    assert_eq!(
        Staging::new(Zero, Some("model".to_owned())),
        Err(NestError::NotDcp(Zero))
    );
    assert_eq!(
        Staging::new(Dcp, Some(String::new())),
        Err(NestError::EmptyKey)
    );
}
