//! Faults of `job.json` as a whole.

use reshardcheck_case::StageAction;
use reshardcheck_core::Detail::*;

use super::edits::{edit, edit_job, last, stage};
use super::flaw::{Flaw, PLAIN, flaw};

pub(super) static ALL: &[Flaw] = &[
    flaw(
        PLAIN,
        "job-cut-short",
        ManifestMalformed,
        "job.json ends in the middle",
        |draft| {
            stage(
                draft,
                StageAction::Resize {
                    file: "job.json".into(),
                    bytes: 300,
                },
            )
        },
    ),
    flaw(
        PLAIN,
        "duplicate-json-key",
        ManifestMalformed,
        "job.json has a key twice",
        |draft| {
            edit_job(
                draft,
                "\"manifest_digest\":",
                "\"world_size\": 2, \"manifest_digest\":",
            )
        },
    ),
    flaw(
        PLAIN,
        "missing-field",
        ManifestMalformed,
        "a record has no role",
        |draft| edit(draft, "/role", None),
    ),
    flaw(
        PLAIN,
        "schema-id",
        SchemaIdUnsupported,
        "the job has another schema id",
        |draft| edit_job(draft, "reshardcheck.job", "example.job"),
    ),
    flaw(
        PLAIN,
        "schema-version",
        SchemaVersionUnsupported,
        "the job has major version 10",
        |draft| edit_job(draft, "\"1.0.0\"", "\"10.0.0\""),
    ),
    flaw(
        PLAIN,
        "resource-manifest-bomb",
        ResourceManifestBomb,
        "job.json nests lists 100,000 deep",
        |draft| stage(draft, StageAction::Nest { depth: 100_000 }),
    ),
    flaw(
        PLAIN,
        "fragment-set-empty",
        FragmentSetEmpty,
        "there are no fragments",
        |draft| {
            draft.remove(&draft.filled());
            Some(())
        },
    ),
    flaw(
        PLAIN,
        "fragment-id-duplicate",
        FragmentIdDuplicate,
        "two fragments have one id",
        |draft| last(draft, |f| f.fragment_id = "r0-0".into()),
    ),
];
