//! Lists the damage to `job.json` as a whole.

use reshardcheck_case::StageAction;
use reshardcheck_core::Detail::*;

use super::controlled::{DamageWithControl, PLAIN, damage_to};
use super::edits::{edit, edit_job, last, stage};

pub(super) static ALL: &[DamageWithControl] = &[
    damage_to(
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
    damage_to(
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
    damage_to(
        PLAIN,
        "missing-field",
        ManifestMalformed,
        "a record has no role",
        |draft| edit(draft, "/role", None),
    ),
    damage_to(
        PLAIN,
        "schema-id",
        SchemaIdUnsupported,
        "the job has another schema id",
        |draft| edit_job(draft, "reshardcheck.job", "example.job"),
    ),
    damage_to(
        PLAIN,
        "schema-version",
        SchemaVersionUnsupported,
        "the job has major version 10",
        |draft| edit_job(draft, "\"1.0.0\"", "\"10.0.0\""),
    ),
    damage_to(
        PLAIN,
        "resource-manifest-bomb",
        ResourceManifestBomb,
        "job.json nests lists 100,000 deep",
        |draft| stage(draft, StageAction::Nest { depth: 100_000 }),
    ),
    damage_to(
        PLAIN,
        "fragment-set-empty",
        FragmentSetEmpty,
        "there are no fragments",
        |draft| {
            draft.remove(&draft.filled());
            Some(())
        },
    ),
    damage_to(
        PLAIN,
        "fragment-id-duplicate",
        FragmentIdDuplicate,
        "two fragments have one id",
        |draft| last(draft, |f| f.fragment_id = "r0-0".into()),
    ),
];
