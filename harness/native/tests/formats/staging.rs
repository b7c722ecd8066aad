//! Every case of the corpus, staged as each format and read back.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use rayon::prelude::*;
use reshardcheck_format::{
    CASE_FILE, Case, CaseFile, Detail, Error, JOB_FILE, Limits, StageAction, Suite, parse_job,
};
use reshardcheck_generators::{Recipe, catalog};
use reshardcheck_native::{SourceFormat, Staged, stage};
use serde_json::{Value, json};

use crate::support::*;

pub(crate) const FORMATS: [SourceFormat; 3] = [
    SourceFormat::Dcp,
    SourceFormat::DcpSafetensors,
    SourceFormat::Zero,
];

/// Writes a recipe's job. `None` if its damage is to the text of the job or to the kind of a file.
pub(crate) fn write_job(recipe: &Recipe, folder: &Path) -> Option<Case> {
    let mut files = recipe.build()?;
    let text = String::from_utf8(files.remove(CASE_FILE)?).unwrap();
    let case = CaseFile::parse(&text, Limits::default()).ok()?.case;
    match case
        .expect
        .as_ref()
        .and_then(|expect| expect.stage.as_ref())
    {
        None => {}
        Some(StageAction::Resize {
            file,
            bytes: bytes @ ..1_000_000,
        }) => files.get_mut(file)?.resize(*bytes as usize, 0),
        Some(_) => return None,
    }
    let mut job = json!({
        "schema_id": "reshardcheck.job",
        "schema_version": "1.0.0",
        "world_size": case.world_size,
        "fragments": serde_json::from_str::<Value>(&text).unwrap()["fragments"],
        "manifest_digest": case.expected_manifest_digest,
        "target": case.full_target(),
    });
    if let Some(layout) = &case.layout {
        job["layout"] = layout.clone();
    }
    files.remove(&case.oracle_file);
    files.insert(JOB_FILE.to_owned(), job.to_string().into_bytes());
    files
        .iter()
        .for_each(|(name, bytes)| fs::write(folder.join(name), bytes).unwrap());
    Some(case)
}

pub(crate) fn oracles(case: &Case) -> Digests {
    let described = case.oracles.iter().map(|it| {
        (
            it.logical_tensor_id.clone(),
            json!({"dtype": it.dtype, "shape": it.shape, "sha256": it.sha256}),
        )
    });
    described.collect()
}

/// Stages a recipe as each format, and returns those that hold it.
fn stage_and_check(recipe: &Recipe) -> Option<(Case, Vec<SourceFormat>)> {
    let job = scratch();
    let case = write_job(recipe, job.path())?;
    let holds = |&format: &SourceFormat| {
        let (into, what) = (scratch(), format!("{} as {format:?}", recipe.id));
        if stage(format, job.path(), into.path()).unwrap() != Staged::Written {
            assert_eq!(fs::read_dir(into.path()).unwrap().count(), 0, "{what}");
            return false;
        }
        match (digests(into.path()), &case.expect) {
            (Ok(found), None) => assert_eq!(found, oracles(&case), "{what}"),
            (Err(Error::Refused(_)), Some(_)) => {}
            (outcome, _) => panic!("{what}: {outcome:?}"),
        }
        true
    };
    let formats = FORMATS.into_iter().filter(holds).collect();
    Some((case, formats))
}

#[test]
fn valid_cases_read_back_exactly_and_damaged_ones_are_refused() {
    use Detail::*;
    let staged: Vec<_> = catalog().par_iter().filter_map(stage_and_check).collect();
    let valid: Vec<_> = staged
        .iter()
        .filter(|(case, _)| case.expect.is_none())
        .collect();
    let held_by = |format| {
        valid
            .iter()
            .filter(|(_, formats)| formats.contains(&format))
            .count()
    };
    assert_eq!(held_by(SourceFormat::Dcp), valid.len());
    assert!(held_by(SourceFormat::DcpSafetensors) * 10 > valid.len() * 9);
    assert!(held_by(SourceFormat::Zero) >= 10);

    let carried = |format| -> BTreeSet<Detail> {
        let held = staged
            .iter()
            .filter(|(_, formats)| formats.contains(&format));
        held.filter_map(|(case, _)| Some(case.expect.as_ref()?.detail))
            .collect()
    };
    let common = [
        MissingShard,
        TruncatedShard,
        PayloadShapeMismatch,
        PayloadDtypeMismatch,
    ];
    for (format, more) in FORMATS.into_iter().zip([
        &[CoverageGap, CoverageOverlap, PayloadKeyMissing][..],
        &[CoverageGap, CoverageOverlap, ReplicaDigestMismatch],
        &[],
    ]) {
        let carried = carried(format);
        assert!(
            common
                .iter()
                .chain(more)
                .all(|detail| carried.contains(detail)),
            "{format:?}: {carried:?}"
        );
    }
}

fn contents(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let files = opened(folder).checkpoint.files;
    files
        .iter()
        .map(|path| {
            (
                path.file_name().unwrap().display().to_string(),
                fs::read(path).unwrap(),
            )
        })
        .collect()
}

/// A valid job that every format holds.
fn zero_job(folder: &Path) {
    let is_staged = |recipe: &Recipe| {
        fs::read_dir(folder)
            .unwrap()
            .for_each(|entry| fs::remove_file(entry.unwrap().path()).unwrap());
        write_job(recipe, folder).is_some_and(|case| case.world_size > 1 && case.oracles.len() > 1)
            && stage(SourceFormat::Zero, folder, scratch().path()).unwrap() == Staged::Written
    };
    assert!(
        catalog()
            .iter()
            .filter(|recipe| recipe.family == "flat" && recipe.suite() == Suite::Exact)
            .any(is_staged)
    );
}

#[test]
fn staging_is_deterministic() {
    let job = scratch();
    zero_job(job.path());
    for format in FORMATS {
        let [first, second] = [scratch(), scratch()].map(|into| {
            assert_eq!(
                stage(format, job.path(), into.path()).unwrap(),
                Staged::Written
            );
            contents(into.path())
        });
        assert_eq!(first, second);
    }
}

#[test]
fn a_wrong_hint_or_an_unreadable_job_is_unsupported() {
    let job = scratch();
    zero_job(job.path());
    let reason = || match stage(SourceFormat::Zero, job.path(), scratch().path()).unwrap() {
        Staged::Unsupported(why) => why,
        Staged::Written => panic!("it was staged"),
    };
    edit(&job.path().join(JOB_FILE), |bytes| {
        let mut job: Value = serde_json::from_slice(bytes).unwrap();
        job["layout"]["groups"][0].as_array_mut().unwrap().reverse();
        *bytes = job.to_string().into_bytes();
    });
    assert!(reason().contains("hint"));
    edit(&job.path().join(JOB_FILE), |bytes| bytes.truncate(20));
    assert!(reason().contains("manifest_malformed"));
}

#[test]
fn a_missing_flat_buffer_is_carried_into_zero() {
    let (job, into) = (scratch(), scratch());
    zero_job(job.path());
    let (parsed, _) = parse_job(
        &fs::read_to_string(job.path().join(JOB_FILE)).unwrap(),
        Limits::default(),
    )
    .unwrap();
    let mut pieces = parsed.fragments.iter().map(|fragment| &fragment.piece);
    let piece = pieces
        .find(|piece| piece.payload_key == "flat.0" && !piece.is_empty())
        .unwrap();
    edit(&job.path().join(&piece.payload_file), |bytes| {
        replace(bytes, b"flat.0", b"flat.x")
    });
    assert_eq!(
        stage(SourceFormat::Zero, job.path(), into.path()).unwrap(),
        Staged::Written
    );
    assert_refused(into.path(), Detail::PayloadKeyMissing, "optim_states.pt");
}
