//! Lists the damage that gives a job shard files which it may not have.

use reshardcheck_case::StageAction;
use reshardcheck_core::Detail::*;

use super::controlled::{DamageWithControl, LAST_SHARD, PLAIN, damage_to};
use super::edits::{last, stage};
use crate::damage::edit::Choice::{First, Last};
use crate::draft::Draft;

pub(super) static ALL: &[DamageWithControl] = &[
    damage_to(
        PLAIN,
        "path-traversal",
        PathTraversal,
        "a shard is named through the parent folder",
        |draft| last(draft, |f| f.piece.payload_file.insert_str(0, "../source/")),
    ),
    damage_to(
        PLAIN,
        "path-with-folder",
        PathTraversal,
        "a shard's name has a folder in it",
        |draft| last(draft, |f| f.piece.payload_file.insert_str(0, "./")),
    ),
    damage_to(
        PLAIN,
        "source-symlink",
        SourceSymlink,
        "a shard is a symbolic link to sound data elsewhere",
        |draft| {
            stage(
                draft,
                StageAction::Symlink {
                    file: LAST_SHARD.into(),
                },
            )
        },
    ),
    damage_to(
        PLAIN,
        "source-special-file",
        SourceSpecialFile,
        "a shard is a FIFO, which blocks whoever opens it",
        |draft| {
            stage(
                draft,
                StageAction::Fifo {
                    file: LAST_SHARD.into(),
                },
            )
        },
    ),
    damage_to(
        PLAIN,
        "source-is-folder",
        SourceSpecialFile,
        "a shard is a folder",
        |draft| {
            stage(
                draft,
                StageAction::Directory {
                    file: LAST_SHARD.into(),
                },
            )
        },
    ),
    damage_to(
        PLAIN,
        "shard-header-not-json",
        ShardMalformed,
        "a shard's header is not JSON",
        |draft| {
            draft.edit_shard(Last, |mut bytes| {
                bytes[9] = b'!';
                Some(bytes)
            })
        },
    ),
    damage_to(
        PLAIN,
        "shard-trailing-bytes",
        ShardMalformed,
        "a shard has bytes after its last tensor",
        |draft| draft.edit_shard(Last, |bytes| Some([bytes, vec![1; 4]].concat())),
    ),
    damage_to(
        PLAIN,
        "extra-shard",
        ExtraShard,
        "a shard left from a larger save sorts last and has the same keys",
        stale_shard,
    ),
];

fn stale_shard(draft: &mut Draft) -> Option<()> {
    let mut stale = draft.shards.get(&draft.shard(First)?)?.clone();
    for stored in stale.values_mut() {
        stored.bytes.reverse();
    }
    draft
        .shards
        .insert("rank-00002.safetensors".to_owned(), stale);
    Some(())
}
