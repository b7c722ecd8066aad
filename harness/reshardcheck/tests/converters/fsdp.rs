//! Merges FSDP's ranks, and gives stacked experts a tensor each.

use crate::array::{Attempt, NdArray, StateDict, get};
use crate::converter::Converter;
use crate::faults::ConverterFault::*;

pub(crate) fn merge(converter: &Converter) -> Attempt<StateDict> {
    let ranks = converter.ranks()?;
    let mut order: Vec<usize> = (0..ranks.len()).collect();
    if converter.has(RankFilesStringSorted) {
        order.sort_by_key(|rank| format!("model_rank_{rank}.pt"));
    }
    let mut model = StateDict::new();
    for key in ranks[0].keys() {
        let shards = order.iter().map(|&rank| get(&ranks[rank], key).cloned());
        let mut whole = join(converter, key, &shards.collect::<Attempt<Vec<_>>>()?)?;
        if converter.has(BlanketDtypeCast) {
            whole = whole.through_bfloat16();
        }
        if converter.has(BufferCastToModelDtype) && converter.model.config["dtype"] == "bfloat16" {
            whole = whole.through_bfloat16();
        }
        unstack(converter, key, whole, &mut model);
    }
    converter.without_tied_head(model)
}

fn join(converter: &Converter, key: &str, shards: &[NdArray]) -> Attempt<NdArray> {
    let is_buffer =
        key.ends_with("e_score_correction_bias") && !converter.has(ReplicasConcatenated);
    let are_equal = shards.iter().all(|shard| *shard == shards[0]);
    if is_buffer || are_equal && converter.has(EqualShardsTakenAsReplicas) {
        return converter.one_of(shards);
    }
    if converter.has(EmptyShardRefused) && shards.iter().any(|shard| shard.bytes.is_empty()) {
        return Err(format!("a shard of {key} is empty"));
    }
    let rows = match converter.has(GlobalShapeFromLocal) {
        true => shards[0].rows() * shards.len(),
        false => shards.iter().map(NdArray::rows).sum(),
    };
    let mut whole = shards[0].with_rows(0).with_rows(rows);
    let mut start = 0;
    for shard in shards {
        whole.set_rows(start, shard);
        start += if converter.has(FloorStrideOffsets) {
            rows / shards.len()
        } else {
            shard.rows()
        };
    }
    Ok(whole)
}

fn unstack(converter: &Converter, key: &str, whole: NdArray, model: &mut StateDict) {
    let key = match key.contains(".mlp.experts.") || key.contains(".mlp.gate.") {
        true => key.replace(".mlp.", &format!(".{}.", converter.expert_block())),
        false => key.to_owned(),
    };
    let [gate, up, down] = converter.expert_names();
    let (block, names) = match key.rsplit_once('.') {
        Some((block, "gate_up_proj")) => (block, vec![gate, up]),
        Some((block, "down_proj")) => (block, vec![down]),
        _ => return drop(model.insert(key, whole)),
    };
    for expert in 0..whole.rows() {
        let mut matrix = whole.at(expert);
        if converter.has(ExpertTransposeGuessedFromShape)
            && names.len() == 2
            && matrix.rows() == converter.hidden()
        {
            matrix = matrix.transposed();
        }
        for (index, name) in names.iter().enumerate() {
            model.insert(
                format!("{block}.{expert}.{name}.weight"),
                matrix.chunk(0, index, names.len()),
            );
        }
    }
}
