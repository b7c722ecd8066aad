//! Defines the damaged model cases: a lost rank, stage or expert, a tensor that was never saved, and copies
//! that disagree.

use reshardcheck_core::Detail::{
    CoverageGap, MissingShard, PayloadKeyMissing, ReplicaDigestMismatch,
};
use reshardcheck_core::Piece;

use crate::damage::{Damage, damage};
use crate::draft::Draft;
use crate::recipe::Recipe;

static LOST_RANK: Damage = damage(
    "lost-rank",
    MissingShard,
    "the last rank's file is gone",
    |draft| lose_last(draft, "rank"),
);

static LOST_FIRST_RANK: Damage = damage(
    "lost-first-rank",
    MissingShard,
    "the first rank's file is gone",
    |draft| lose_files(draft, "rank", 0),
);

static LOST_SECOND_RANK: Damage = damage(
    "lost-second-rank",
    MissingShard,
    "the second rank's file is gone",
    |draft| lose_files(draft, "rank", 1),
);

static LOST_STAGE: Damage = damage(
    "lost-stage",
    MissingShard,
    "the files of the second pipeline stage are gone",
    |draft| lose_files(draft, "pp", 1),
);

static LOST_EXPERT_RANK: Damage = damage(
    "lost-expert-rank",
    MissingShard,
    "the files of the last expert-parallel rank are gone",
    |draft| lose_last(draft, "ep"),
);

static LOST_EXPERT: Damage = damage(
    "lost-expert",
    PayloadKeyMissing,
    "expert 1 is gone from the files that held it",
    |draft| lose_payloads(draft, ".experts.1."),
);

static LOST_LAYER: Damage = damage(
    "lost-layer",
    PayloadKeyMissing,
    "layer 1 is gone from the files that held it",
    |draft| lose_payloads(draft, ".layers.1."),
);

static NO_HEAD: Damage = damage(
    "no-head",
    CoverageGap,
    "the target wants a head, which the source never had",
    |draft| omit_tensors(draft, "lm_head."),
);

static NO_FINAL_NORM: Damage = damage(
    "no-final-norm",
    CoverageGap,
    "the target wants a final norm, which the source never had",
    |draft| omit_tensors(draft, "model.norm."),
);

static NO_KEY_NORMS: Damage = damage(
    "no-key-norms",
    CoverageGap,
    "the target wants a norm for the keys of each layer, which the source never had",
    |draft| omit_tensors(draft, ".k_norm."),
);

static NO_ROW_BIASES: Damage = damage(
    "no-row-biases",
    CoverageGap,
    "the target wants biases for the attention's output, which the source never had",
    |draft| omit_tensors(draft, ".o_proj.bias"),
);

static NORM_COPY: Damage = damage(
    "norm-copy",
    ReplicaDigestMismatch,
    "the last copy of a norm differs",
    |draft| alter_copy(draft, "input_layernorm"),
);

static ROUTER_COPY: Damage = damage(
    "router-copy",
    ReplicaDigestMismatch,
    "the last copy of a router differs",
    |draft| alter_copy(draft, ".gate.weight"),
);

static KEY_COPY: Damage = damage(
    "key-copy",
    ReplicaDigestMismatch,
    "the last copy of a key head differs",
    |draft| alter_copy(draft, "k_proj"),
);

static HEAD_COPY: Damage = damage(
    "head-copy",
    ReplicaDigestMismatch,
    "the tied head differs from the embedding",
    |draft| alter_copy(draft, "embed_tokens"),
);

/// The kinds of damage that the fuzzer draws from.
#[cfg(feature = "sketches")]
pub(super) static KINDS: [&Damage; 6] = [
    &LOST_RANK,
    &LOST_STAGE,
    &LOST_EXPERT,
    &NORM_COPY,
    &KEY_COPY,
    &LOST_LAYER,
];

/// The damaged cases. Each is a kind of damage and the id of its control.
static CASES: &[(&Damage, &str)] = &[
    (&LOST_RANK, "llama-megatron-tp2-to-hf"),
    (&LOST_RANK, "llama-hf-dp3-to-hf"),
    (&LOST_RANK, "llama-meta-tp2-to-hf"),
    (&LOST_RANK, "llama-vllm-tp4-wide-to-hf"),
    (&LOST_RANK, "llama-torchtitan-dp3-to-hf"),
    (&LOST_FIRST_RANK, "qwen2-megatron-tp2-to-hf"),
    (&LOST_SECOND_RANK, "llama-megatron-tp4-te-to-hf"),
    (&LOST_SECOND_RANK, "qwen3-hf-dp3-to-hf"),
    (&LOST_STAGE, "llama-megatron-tp2-pp2-to-hf"),
    (&LOST_STAGE, "llama-megatron-pp3-te-stages-to-hf"),
    (&LOST_STAGE, "llama-vllm-pp3-spare-to-hf"),
    (&LOST_EXPERT_RANK, "mixtral-megatron-tp2-ep2-to-hf"),
    (&LOST_EXPERT_RANK, "qwen3_moe-megatron-ep2-to-hf"),
    (&LOST_EXPERT, "mixtral-megatron-ep2-te-to-hf"),
    (&LOST_EXPERT, "qwen3_moe-hf-to-torchtitan"),
    (&LOST_EXPERT, "mixtral-hf-wide-to-vllm-tp2"),
    (&LOST_LAYER, "llama-megatron-tp2-te-to-hf"),
    (&LOST_LAYER, "llama-hf-to-megatron-tp2-te"),
    (&NO_HEAD, "llama-megatron-tp2-te-to-hf"),
    (&NO_HEAD, "llama-hf-to-megatron-tp2-te"),
    (&NO_HEAD, "llama-hf-wide-to-vllm-tp2"),
    (&NO_FINAL_NORM, "llama-meta-tp2-to-hf"),
    (&NO_KEY_NORMS, "qwen3-megatron-tp2-to-hf"),
    (&NO_KEY_NORMS, "qwen3-hf-to-megatron-tp2"),
    (&NO_ROW_BIASES, "llama-hf-biases-to-megatron-tp2-te"),
    (&NO_ROW_BIASES, "llama-hf-biases-to-vllm-tp4"),
    (&NORM_COPY, "llama-megatron-tp2-pp2-to-hf"),
    (&NORM_COPY, "llama-meta-tp2-to-hf"),
    (&ROUTER_COPY, "mixtral-megatron-ep2-te-to-hf"),
    (&KEY_COPY, "llama-vllm-tp4-wide-to-hf"),
    (&HEAD_COPY, "llama-megatron-tp2-pp2-te-tied-to-hf"),
    (&HEAD_COPY, "qwen3-vllm-tp4-pp2-tied-to-hf"),
];

pub(super) fn recipes(sound: &[Recipe]) -> Vec<Recipe> {
    let damaged = |&(kind, control): &(&'static Damage, &str)| {
        let sound = sound.iter().find(|recipe| recipe.id == control);
        let sound = sound.unwrap_or_else(|| panic!("there is no case {control}"));
        let id = format!("bad-{}-{control}", kind.name);
        sound.damaged(id, kind).in_family("models-damaged")
    };
    CASES.iter().map(damaged).collect()
}

fn pieces(draft: &Draft) -> impl Iterator<Item = &Piece> {
    draft.case.fragments.iter().map(|fragment| &fragment.piece)
}

fn coordinate(piece: &Piece, axis: &str) -> Option<u64> {
    let mut coordinates = piece.topology_coordinates.iter();
    coordinates
        .find(|(name, _)| name == axis)
        .map(|&(_, index)| index)
}

fn lose_last(draft: &mut Draft, axis: &str) -> Option<()> {
    let filled = pieces(draft).filter(|piece| !piece.is_empty());
    let last = filled.filter_map(|piece| coordinate(piece, axis)).max()?;
    lose_files(draft, axis, last)
}

fn lose_files(draft: &mut Draft, axis: &str, index: u64) -> Option<()> {
    let lost = pieces(draft).filter(|piece| coordinate(piece, axis) == Some(index));
    let files: Vec<String> = lost.map(|piece| piece.payload_file.clone()).collect();
    draft.shards.retain(|file, _| !files.contains(file));
    (!files.is_empty() && !draft.shards.is_empty()).then_some(())
}

fn lose_payloads(draft: &mut Draft, name_part: &str) -> Option<()> {
    let lost = pieces(draft).filter(|piece| piece.logical_tensor_id.contains(name_part));
    let lost: Vec<Piece> = lost.cloned().collect();
    for piece in &lost {
        draft
            .shards
            .get_mut(&piece.payload_file)?
            .remove(&piece.payload_key);
    }
    (!lost.is_empty()).then_some(())
}

/// Removes the tensors from the records as well as from the files, so that only the config tells of them.
fn omit_tensors(draft: &mut Draft, name_part: &str) -> Option<()> {
    lose_payloads(draft, name_part)?;
    let fragments = &mut draft.case.fragments;
    fragments.retain(|fragment| !fragment.piece.logical_tensor_id.contains(name_part));
    Some(())
}

/// Changes a sign in the last copy of a tensor, so that the copies still differ after any cast.
fn alter_copy(draft: &mut Draft, name_part: &str) -> Option<()> {
    let index = draft.case.fragments.iter().rposition(|fragment| {
        fragment.replica.member_index > 0 && fragment.piece.logical_tensor_id.contains(name_part)
    })?;
    draft.alter(index, |bytes, width| bytes[width - 1] ^= 0x80)
}
