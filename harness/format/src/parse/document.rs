//! Whole documents: `case.json` and `job.json`.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::Read;
use std::path::Path;

use rayon::prelude::*;
use serde_json::Value;

use super::object::{Json, Object};
use super::record::{FragmentRecord, PieceRecord};
use super::structure::check_structure;
use super::value::{count, dtype, identifier, per_axis};
use crate::{
    Case, Detail, Error, Expect, Fragment, Job, JobSchema, Limits, Oracle, Refusal, Schema, Target,
};
use reshardcheck_support::files::open_regular;
use reshardcheck_support::text::{decode, quoted};

/// The text of a `case.json` or `job.json`. Its size is checked before anything is allocated.
pub fn read_manifest(path: &Path, limits: Limits) -> Result<String, Error> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let refuse = |detail: Detail, why: String| Error::from(detail.because(why).within(&name));
    let found = fs::symlink_metadata(path).map_err(Error::io("read", path))?;
    if found.is_symlink() {
        return Err(refuse(
            Detail::SourceSymlink,
            "it is a symbolic link; put the file itself there".into(),
        ));
    }
    if !found.is_file() {
        return Err(refuse(
            Detail::SourceSpecialFile,
            "it is not a regular file".into(),
        ));
    }
    let (len, limit) = (found.len(), limits.manifest_bytes);
    if len > limit {
        let why =
            format!("it has {len} bytes, and the limit is {limit}; --max-manifest-bytes raises it");
        return Err(refuse(Detail::ResourceManifestBomb, why));
    }
    let mut bytes = Vec::new();
    let read = bytes
        .try_reserve_exact(len as usize)
        .map_err(std::io::Error::other);
    read.and_then(|()| open_regular(path)?.take(len).read_to_end(&mut bytes))
        .map_err(Error::io("read", path))?;
    decode(bytes).map_err(|why| refuse(Detail::ManifestMalformed, why))
}

/// A parsed `case.json`. A case that is damaged on purpose must still be staged, so a fault in its
/// records does not end the parse.
#[derive(Clone, Debug)]
pub struct CaseFile {
    /// Has no fragments if their records have a fault.
    pub case: Case,
    /// The first fault of the set or of a record.
    pub fault: Option<Refusal>,
    /// The JSON of the fragment list, kept only when it could not be parsed.
    pub raw_fragments: Option<String>,
    pub warnings: BTreeSet<String>,
}

impl CaseFile {
    pub fn parse(text: &str, limits: Limits) -> Result<Self, Refusal> {
        Self::parse_unlocated(text, limits).map_err(|refusal| refusal.within(crate::CASE_FILE))
    }

    fn parse_unlocated(text: &str, limits: Limits) -> Result<Self, Refusal> {
        let mut warnings = BTreeSet::new();
        let mut top = open(text)?;
        let [schema_id, version] = top.required(["schema_id", "schema_version"])?;
        let known = schema_id.typed::<Schema>("schema_id").ok();
        let schema = known.unwrap_or(Schema::Extended);
        let supported = check_schema(schema_id, known.is_some(), "a case", version);
        let [
            case_id,
            world_size,
            features,
            components,
            topology,
            records,
            oracle_file,
            oracles,
            digest,
        ] = top
            .required([
                "case_id",
                "world_size",
                "features",
                "components",
                "topology",
                "fragments",
                "oracle_file",
                "oracles",
                "expected_manifest_digest",
            ])
            .map_err(|missing| with_schema_note(missing, &supported))?;
        let [description, layout, target, expect, model] =
            ["description", "layout", "target", "expect", "model"].map(|name| {
                if schema == Schema::Extended {
                    top.optional(name).and_then(Json::non_null)
                } else {
                    None
                }
            });
        top.finish("the case", &mut warnings);

        let (features, components) = (features.typed("features")?, components.typed("components")?);
        let (topology, digest) = (
            topology.typed("topology")?,
            digest.typed("expected_manifest_digest")?,
        );
        let description = description
            .map(|value| value.typed("description"))
            .transpose()?;
        let expect: Option<Expect> = expect.map(|value| value.typed("expect")).transpose()?;
        let fragments = parse_fragments(records, schema, limits, &mut warnings);
        let target = target
            .map(|target| parse_target(target, limits, &mut warnings))
            .transpose();
        let oracles = parse_oracles(oracles, schema, limits, &mut warnings);
        let faults = [
            fragments.as_ref().err(),
            target.as_ref().err(),
            oracles.as_ref().err(),
        ];
        let mut fault = faults
            .iter()
            .flatten()
            .min_by_key(|fault| !is_of_the_file(fault))
            .map(|&fault| fault.clone());
        if let Err(unsupported) = supported {
            return Err(fault.filter(is_of_the_file).unwrap_or(unsupported));
        }
        fault = fault.map(|fault| fault.within(crate::CASE_FILE));
        let raw_fragments =
            (fragments.is_err() && expect.is_some()).then(|| records.text.to_owned());
        let case = Case {
            schema_id: schema,
            schema_version: version.typed("schema_version")?,
            case_id: identifier(case_id, "case_id")?,
            world_size: count(world_size, "world_size")?,
            features,
            components,
            topology,
            fragments: fragments.unwrap_or_default(),
            oracle_file: identifier(oracle_file, "oracle_file")?,
            oracles: oracles.unwrap_or_default(),
            expected_manifest_digest: digest,
            description,
            layout: hint(layout)?,
            target: target.unwrap_or_default(),
            expect,
            model: model.map(|value| value.typed("model")).transpose()?,
        };
        Ok(Self {
            case,
            fault,
            raw_fragments,
            warnings,
        })
    }
}

/// A job, and the warnings about it.
pub fn parse_job(text: &str, limits: Limits) -> Result<(Job, BTreeSet<String>), Refusal> {
    parse_job_unlocated(text, limits).map_err(|refusal| refusal.within(crate::JOB_FILE))
}

fn parse_job_unlocated(text: &str, limits: Limits) -> Result<(Job, BTreeSet<String>), Refusal> {
    let mut warnings = BTreeSet::new();
    let mut top = open(text)?;
    let [schema_id, version] = top.required(["schema_id", "schema_version"])?;
    let is_job = schema_id.string().as_deref() == Some("reshardcheck.job");
    let supported = check_schema(schema_id, is_job, "a job", version);
    let [world_size, records, digest, target] = top
        .required(["world_size", "fragments", "manifest_digest", "target"])
        .map_err(|missing| with_schema_note(missing, &supported))?;
    let layout = hint(top.optional("layout"))?;
    let model = top.optional("model").and_then(Json::non_null);
    // It follows from the target, which a job of the first release has without it.
    top.optional("plain_merge");
    top.finish("the job", &mut warnings);
    let manifest_digest = digest.typed("manifest_digest")?;
    let fragments = parse_fragments(records, Schema::Extended, limits, &mut warnings);
    let target = parse_target(target, limits, &mut warnings);
    let faults = [fragments.as_ref().err(), target.as_ref().err()];
    if let Some(fault) = faults
        .into_iter()
        .flatten()
        .find(|fault| is_of_the_file(fault))
    {
        return Err(fault.clone());
    }
    supported?;
    let job = Job {
        schema_id: JobSchema::Job,
        schema_version: version.typed("schema_version")?,
        world_size: count(world_size, "world_size")?,
        fragments: fragments?,
        manifest_digest,
        plain_merge: target.as_ref().is_ok_and(Target::is_plain_merge),
        target: target?,
        layout,
        model: model.map(|value| value.typed("model")).transpose()?,
    };
    Ok((job, warnings))
}

fn open(text: &str) -> Result<Object<'_>, Refusal> {
    let (structure, top) = if text.len() < 1 << 20 {
        (
            check_structure(text),
            Json::document(text).object("the document"),
        )
    } else {
        rayon::join(
            || check_structure(text),
            || Json::document(text).object("the document"),
        )
    };
    match structure {
        // In text that is not JSON, what looks like a duplicate key may be a misplaced quote.
        Err(fault) if top.is_ok() || fault.detail == Detail::ResourceManifestBomb => Err(fault),
        _ => top,
    }
}

fn is_of_the_file(fault: &Refusal) -> bool {
    fault.detail == Detail::ManifestMalformed
}

fn hint(layout: Option<Json>) -> Result<Option<Value>, Refusal> {
    layout
        .and_then(Json::non_null)
        .map(|layout| layout.typed("layout"))
        .transpose()
}

fn check_schema(id: Json, is_known: bool, what: &str, version: Json) -> Result<(), Refusal> {
    if !is_known {
        return Err(
            Detail::SchemaIdUnsupported.because(format!("schema_id {id} is not that of {what}"))
        );
    }
    let text = version.string().unwrap_or_default();
    if !text
        .strip_prefix("1.")
        .is_some_and(|rest| rest.starts_with(|first: char| first.is_ascii_digit()))
    {
        let why = format!("schema_version is {version}, and this release reads \"1.x\"");
        return Err(Detail::SchemaVersionUnsupported.because(why));
    }
    Ok(())
}

/// A missing field comes first in the order, but another schema is the likelier cause.
fn with_schema_note(mut missing: Refusal, supported: &Result<(), Refusal>) -> Refusal {
    if let Err(unsupported) = supported {
        missing.message = format!("{} (also, {})", missing.message, unsupported.message);
    }
    missing
}

fn records<'a>(value: Json<'a>, field: &str, limits: Limits) -> Result<Vec<Json<'a>>, Refusal> {
    let limit = limits.fragments;
    // Counting comes first, so that a list past the limit costs no memory.
    let len = if value.text.len() / 2 > limit {
        value.list(0).map_or(0, |(_, len)| len)
    } else {
        0
    };
    if len > limit {
        let why = format!(
            "{field} has {len} records, and the limit is {limit}; --max-fragments raises it"
        );
        return Err(Detail::MaxFragments.because(why));
    }
    let list = value
        .list(limit)
        .ok_or_else(|| value.malformed(format!("{field} is {value}, not a list,")))?;
    Ok(list.0)
}

/// What one stretch of the fragment list holds. It keeps no fragments past its first fault.
#[derive(Default)]
struct Batch<'a> {
    ids: Vec<Json<'a>>,
    fragments: Vec<Fragment>,
    fault: Option<Refusal>,
    warnings: BTreeSet<String>,
}

fn parse_batch<'a>(values: &[Json<'a>], schema: Schema) -> Result<Batch<'a>, Refusal> {
    let mut batch = Batch::default();
    for &value in values {
        let record = FragmentRecord::split(value, schema, &mut batch.warnings)?;
        batch.ids.push(record.id);
        if batch.fault.is_none() {
            match record.check(schema) {
                Ok(fragment) => batch.fragments.push(fragment),
                Err(fault) => {
                    batch.fault = Some(fault.within(format_args!("fragment {}", record.id)))
                }
            }
        }
    }
    Ok(batch)
}

fn parse_fragments(
    value: Json,
    schema: Schema,
    limits: Limits,
    warnings: &mut BTreeSet<String>,
) -> Result<Vec<Fragment>, Refusal> {
    let values = records(value, "fragments", limits)?;
    if values.is_empty() {
        return Err(Detail::FragmentSetEmpty.because("the list of fragments is empty"));
    }
    let (mut fragments, mut ids) = (Vec::new(), HashSet::new());
    let (mut duplicate, mut fault) = (None, None);
    // In rounds, since locating a missing field reads the document and must not happen once per batch.
    for round in values.chunks(256 * 4 * rayon::current_num_threads()) {
        let batches: Vec<_> = round
            .par_chunks(256)
            .map(|values| parse_batch(values, schema))
            .collect();
        for batch in batches {
            let batch = batch?;
            for id in batch.ids.iter().filter_map(|id| id.string()) {
                if !ids.insert(id.clone()) && duplicate.is_none() {
                    let why = format!("two fragments have the id {}", quoted(&id));
                    duplicate = Some(Detail::FragmentIdDuplicate.because(why));
                }
            }
            fault = fault.or(batch.fault);
            fragments.extend(batch.fragments);
            warnings.extend(
                batch
                    .warnings
                    .into_iter()
                    .take(16usize.saturating_sub(warnings.len())),
            );
        }
    }
    duplicate.or(fault).map_or(Ok(fragments), Err)
}

fn parse_target(
    value: Json,
    limits: Limits,
    warnings: &mut BTreeSet<String>,
) -> Result<Target, Refusal> {
    let mut target = value.object("target")?;
    let [world_size, fragments] = target.required(["world_size", "fragments"])?;
    let layout = hint(target.optional("layout"))?;
    target.finish("the target", warnings);
    let (mut pieces, mut fault) = (Vec::new(), None);
    for (position, value) in records(fragments, "target.fragments", limits)?
        .into_iter()
        .enumerate()
    {
        let mut object = value.object("a target fragment")?;
        let record = PieceRecord::split(&mut object, Schema::Extended, warnings)?;
        object.finish("a target fragment", warnings);
        match record.check(Schema::Extended) {
            Ok(piece) => pieces.push(piece),
            Err(found) => {
                fault = fault.or(Some(
                    found.within(format_args!("target fragment {position}")),
                ))
            }
        }
    }
    if let Some(fault) = fault {
        return Err(fault);
    }
    if pieces.is_empty() {
        return Err(Detail::FragmentSetEmpty.because("the target's list of fragments is empty"));
    }
    Ok(Target {
        world_size: count(world_size, "target.world_size")?,
        fragments: pieces,
        layout,
    })
}

fn parse_oracles(
    value: Json,
    schema: Schema,
    limits: Limits,
    warnings: &mut BTreeSet<String>,
) -> Result<Vec<Oracle>, Refusal> {
    let oracle = |value: Json| {
        let mut object = value.object("an oracle")?;
        let [tensor, kind, shape, key, sha256] = object.required([
            "logical_tensor_id",
            "dtype",
            "shape",
            "payload_key",
            "sha256",
        ])?;
        object.finish("an oracle", warnings);
        let located = |refusal: Refusal| refusal.within(format_args!("the oracle of {tensor}"));
        Ok(Oracle {
            logical_tensor_id: identifier(tensor, "logical_tensor_id").map_err(located)?,
            payload_key: identifier(key, "payload_key").map_err(located)?,
            dtype: dtype(kind, schema).map_err(located)?,
            shape: per_axis(shape, "shape", None).map_err(located)?,
            sha256: sha256.typed("an oracle's sha256")?,
        })
    };
    records(value, "oracles", limits)?
        .into_iter()
        .map(oracle)
        .collect()
}
