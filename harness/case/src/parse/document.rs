//! Parses a whole `case.json` or `job.json`.

use std::collections::BTreeSet;
use std::fs;
use std::io::Read;
use std::path::Path;

use reshardcheck_core::json_structure::check_structure;
use reshardcheck_core::{Detail, Error, Limits, Refusal};
use reshardcheck_support::files::open_regular;
use reshardcheck_support::text::to_text;
use serde::de::DeserializeOwned;

use super::lists::ListParser;
use super::object::{Json, JsonFields};
use super::value::{count, identifier};
use crate::{CASE_FILE, Case, JOB_FILE, JobDocument, JobSchema, Schema};

/// Reads the text of a `case.json` or `job.json`. Its size is checked before anything is allocated.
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
    let len = found.len();
    let limit = limits.manifest_bytes;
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
    to_text(bytes).map_err(|cause| refuse(Detail::ManifestMalformed, cause.to_string()))
}

/// A parsed `case.json`. A case that is damaged on purpose must still be staged, so a fault in its
/// records does not end the parse.
#[derive(Clone, Debug)]
pub struct CaseFile {
    /// The case. It has no fragments if their records have a fault.
    pub case: Case,
    /// The first fault in the set of records or in one record.
    pub fault: Option<Refusal>,
    /// The JSON of the fragment list, kept only when it could not be parsed.
    pub raw_fragments: Option<String>,
    pub warnings: BTreeSet<String>,
}

impl CaseFile {
    pub fn parse(text: &str, limits: Limits) -> Result<Self, Refusal> {
        Self::parse_unlocated(text, limits).map_err(|refusal| refusal.within(CASE_FILE))
    }

    fn parse_unlocated(text: &str, limits: Limits) -> Result<Self, Refusal> {
        let mut top = open(text)?;
        let schema_id = top.required("schema_id");
        let version = top.required("schema_version");
        let known = schema_id
            .string()
            .and_then(|_| schema_id.typed::<Schema>("schema_id").ok());
        let schema = known.unwrap_or(Schema::Extended);
        let supported = check_schema(schema_id, known.is_some(), "a case", version);
        let case_id = top.required("case_id");
        let world_size = top.required("world_size");
        let features = top.required("features");
        let components = top.required("components");
        let topology = top.required("topology");
        let records = top.required("fragments");
        let oracle_file = top.required("oracle_file");
        let oracles = top.required("oracles");
        let digest = top.required("expected_manifest_digest");
        let [description, layout, target, expect, model, config] = match schema {
            Schema::Base => [None; 6],
            Schema::Extended => [
                "description",
                "layout",
                "target",
                "expect",
                "model",
                "config",
            ]
            .map(|name| top.optional(name)),
        };
        let mut warnings = BTreeSet::new();
        let complete = top.finish("the case", &mut warnings);
        complete.map_err(|missing| with_schema_note(missing, schema_id, &supported))?;

        let features = features.typed("features")?;
        let components = components.typed("components")?;
        let topology = topology.typed("topology")?;
        let expected_manifest_digest = digest.typed("expected_manifest_digest")?;
        let description = typed_if_present(description, "description")?;
        let expect = typed_if_present(expect, "expect")?;
        let mut lists = ListParser {
            schema,
            limits,
            warnings,
        };
        let fragments = lists.fragments(records);
        let target = target.map(|target| lists.target(target)).transpose();
        let oracles = lists.oracles(oracles);
        let fault = first_by_precedence([
            fragments.as_ref().err(),
            target.as_ref().err(),
            oracles.as_ref().err(),
        ]);
        if let Err(unsupported) = supported {
            return Err(fault.filter(is_fault_of_file).unwrap_or(unsupported));
        }
        let keeps_records = fragments.is_err() && expect.is_some();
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
            expected_manifest_digest,
            description,
            layout: typed_if_present(layout, "layout")?,
            target: target.unwrap_or_default(),
            expect,
            model: typed_if_present(model, "model")?,
            config: typed_if_present(config, "config")?,
        };
        Ok(Self {
            case,
            fault: fault.map(|fault| fault.within(CASE_FILE)),
            raw_fragments: keeps_records.then(|| records.text.to_owned()),
            warnings: lists.warnings,
        })
    }
}

/// A parsed `job.json`.
#[derive(Clone, Debug)]
pub struct JobFile {
    pub job: JobDocument,
    pub warnings: BTreeSet<String>,
}

impl JobFile {
    pub fn read(folder: &Path, limits: Limits) -> Result<Self, Error> {
        Ok(Self::parse(
            &read_manifest(&folder.join(JOB_FILE), limits)?,
            limits,
        )?)
    }

    pub fn parse(text: &str, limits: Limits) -> Result<Self, Refusal> {
        Self::parse_unlocated(text, limits).map_err(|refusal| refusal.within(JOB_FILE))
    }

    fn parse_unlocated(text: &str, limits: Limits) -> Result<Self, Refusal> {
        let mut top = open(text)?;
        let schema_id = top.required("schema_id");
        let version = top.required("schema_version");
        let is_job = schema_id.string().as_deref() == Some("reshardcheck.job");
        let supported = check_schema(schema_id, is_job, "a job", version);
        let world_size = top.required("world_size");
        let records = top.required("fragments");
        let digest = top.required("manifest_digest");
        let target = top.required("target");
        let layout = top.optional("layout");
        let model = top.optional("model");
        // `plain_merge` follows from the target, so its stated value is not needed.
        top.optional("plain_merge");
        let mut warnings = BTreeSet::new();
        let complete = top.finish("the job", &mut warnings);
        complete.map_err(|missing| with_schema_note(missing, schema_id, &supported))?;

        let layout = typed_if_present(layout, "layout")?;
        let manifest_digest = digest.typed("manifest_digest")?;
        let mut lists = ListParser {
            schema: Schema::Extended,
            limits,
            warnings,
        };
        let fragments = lists.fragments(records);
        let target = lists.target(target);
        if let Some(fault) = first_by_precedence([fragments.as_ref().err(), target.as_ref().err()])
            .filter(is_fault_of_file)
        {
            return Err(fault);
        }
        supported?;
        let world_size = count(world_size, "world_size")?;
        let fragments = fragments?;
        let target = target?;
        let job = JobDocument {
            schema_id: JobSchema::Job,
            schema_version: version.typed("schema_version")?,
            world_size,
            fragments,
            manifest_digest,
            plain_merge: target.is_plain_merge(),
            target,
            layout,
            model: typed_if_present(model, "model")?,
        };
        Ok(Self {
            job,
            warnings: lists.warnings,
        })
    }
}

fn open(text: &str) -> Result<JsonFields<'_>, Refusal> {
    let structure = || check_structure(text);
    let top = || Json::document(text).object("the document");
    let (structure, top) = match text.len() < 1 << 20 {
        true => (structure(), top()),
        false => rayon::join(structure, top),
    };
    match structure {
        // In text that is not JSON, what looks like a duplicate key may be a misplaced quote.
        Err(fault) if top.is_ok() || fault.detail == Detail::ResourceManifestBomb => Err(fault),
        _ => top,
    }
}

fn is_fault_of_file(fault: &Refusal) -> bool {
    fault.detail == Detail::ManifestMalformed
}

/// Returns the first fault of the file itself, or else the first fault of any kind.
fn first_by_precedence<const N: usize>(faults: [Option<&Refusal>; N]) -> Option<Refusal> {
    let faults = faults.into_iter().flatten();
    faults.min_by_key(|fault| !is_fault_of_file(fault)).cloned()
}

fn typed_if_present<T: DeserializeOwned>(
    value: Option<Json>,
    field: &str,
) -> Result<Option<T>, Refusal> {
    value.map(|value| value.typed(field)).transpose()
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

/// Adds an unsupported schema to the message about a missing field. The missing field takes
/// precedence, but the schema is the likelier cause.
fn with_schema_note(
    mut missing: Refusal,
    schema_id: Json,
    supported: &Result<(), Refusal>,
) -> Refusal {
    if let Err(unsupported) = supported
        && schema_id.string().is_some()
    {
        missing.message = format!("{} (also, {})", missing.message, unsupported.message);
    }
    missing
}
