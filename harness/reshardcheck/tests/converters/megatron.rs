//! Exports Megatron's rank files.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_models::Variant;

use crate::array::{Attempt, NdArray, StateDict, get};
use crate::converter::Converter;
use crate::faults::ConverterFault::*;

/// Each row has a norm's name in Megatron, in llama and in GPT-2.
const NORMS: [[&str; 3]; 4] = [
    ["input_layernorm", "input_layernorm", "ln_1"],
    ["pre_mlp_layernorm", "post_attention_layernorm", "ln_2"],
    ["self_attention.q_layernorm", "self_attn.q_norm", ""],
    ["self_attention.k_layernorm", "self_attn.k_norm", ""],
];

struct MegatronExport<'a> {
    converter: &'a Converter<'a>,
    model: StateDict,
}

/// The ranks of one pipeline rank, with the keys of one of its virtual stages.
type StageRanks = Vec<StateDict>;

pub(crate) fn export(converter: &Converter) -> Attempt<StateDict> {
    let mut export = MegatronExport {
        converter,
        model: StateDict::new(),
    };
    let stages = stages(converter)?;
    let mut first_layer = 0;
    for (position, stage) in stages.iter().enumerate() {
        let layers = local_layers(converter, &stage[0]);
        if converter.has(OffsetFromOwnSize) {
            first_layer = position * layers.len();
        } else if converter.has(LocalLayerAsGlobal) {
            first_layer = 0;
        }
        for key in stage
            .iter()
            .flat_map(StateDict::keys)
            .collect::<BTreeSet<_>>()
        {
            if converter.has(KeysFromRankZeroOnly) && !stages[0][0].contains_key(key) {
                continue;
            }
            let shards = stage
                .iter()
                .map(|rank| get(rank, key).cloned())
                .collect::<Attempt<Vec<_>>>()?;
            match key
                .strip_prefix("decoder.layers.")
                .and_then(|rest| rest.split_once('.'))
            {
                Some((local, rest)) => export.layer(first_layer + layers[local], rest, &shards)?,
                None => export.outer(key, &shards)?,
            }
        }
        first_layer += layers.len();
    }
    if first_layer != converter.layers()
        && !converter.has(LocalLayerAsGlobal)
        && !converter.has(OffsetFromOwnSize)
    {
        return Err(format!("the stages have {first_layer} layers"));
    }
    export.check_experts()?;
    export.check_head_and_norms()?;
    converter.without_tied_head(export.model)
}

/// Lists the real and virtual stages in the order of their layers.
fn stages(converter: &Converter) -> Attempt<Vec<StageRanks>> {
    let sizes = &converter.model.source;
    let ranks = converter.ranks()?;
    let mut stages = BTreeMap::new();
    for (pp, ranks) in ranks.chunks(ranks.len() / sizes.pp as usize).enumerate() {
        for vp in 0..sizes.vpp as usize {
            let entry = if sizes.vpp > 1 {
                format!("model{vp}.")
            } else {
                String::new()
            };
            let own = |(key, array): (&String, &NdArray)| {
                Some((key.strip_prefix(&entry)?.to_owned(), array.clone()))
            };
            let stage: StageRanks = ranks
                .iter()
                .map(|rank| rank.iter().filter_map(own).collect())
                .collect();
            stages.insert(
                if converter.has(VirtualStagesIgnored) {
                    [pp, vp]
                } else {
                    [vp, pp]
                },
                stage,
            );
        }
    }
    Ok(stages.into_values().collect())
}

/// Returns the place in the stage of each layer number.
fn local_layers<'a>(converter: &Converter, rank: &'a StateDict) -> BTreeMap<&'a str, usize> {
    let number = |key: &'a String| key.strip_prefix("decoder.layers.")?.split('.').next();
    let numbers: BTreeSet<&str> = rank.keys().filter_map(number).collect();
    let place = |(sorted, number): (usize, &'a str)| match converter.has(LayerIdsStringSorted) {
        true => (number, sorted),
        false => (number, number.parse().unwrap()),
    };
    numbers.into_iter().enumerate().map(place).collect()
}

impl MegatronExport<'_> {
    fn tp(&self) -> usize {
        self.converter.model.source.tp as usize
    }

    fn named(&self, llama: &'static str, gpt2: &'static str) -> &'static str {
        if self.converter.is("gpt2") {
            gpt2
        } else {
            llama
        }
    }

    fn outer(&mut self, key: &str, shards: &[NdArray]) -> Attempt<()> {
        let (module, parameter) = key.rsplit_once('.').unwrap();
        let (name, whole) = match module {
            "embedding.word_embeddings" => (
                self.named("model.embed_tokens", "transformer.wte"),
                self.vocabulary(shards)?,
            ),
            "output_layer" => ("lm_head", self.vocabulary(shards)?),
            "embedding.position_embeddings" => ("transformer.wpe", self.converter.one_of(shards)?),
            _ => (
                self.named("model.norm", "transformer.ln_f"),
                self.converter.one_of(shards)?,
            ),
        };
        self.model.insert(format!("{name}.{parameter}"), whole);
        Ok(())
    }

    fn vocabulary(&self, shards: &[NdArray]) -> Attempt<NdArray> {
        let converter = self.converter;
        let rows = converter.vocabulary();
        let mut shards = shards[..self.tp()].to_vec();
        let each = shards[0].rows();
        for (rank, shard) in shards.iter_mut().enumerate() {
            let kept = match converter.fault {
                Some(PaddingKept) => each,
                Some(PaddingTrimmedOnEachRank) => rows.div_ceil(self.tp()),
                Some(PaddingOnlyOnLastRank) if rank + 1 < self.tp() => each,
                _ => rows.saturating_sub(rank * each),
            };
            *shard = shard.slice(0, 0, kept);
        }
        NdArray::cat(&shards, 0)
    }

    fn layer(&mut self, layer: usize, key: &str, shards: &[NdArray]) -> Attempt<()> {
        let converter = self.converter;
        if converter.has(TransformerEngineNormsDropped) && key.contains("layer_norm_") {
            return Ok(());
        }
        let key = (key.replace("self_attention.linear_qkv.layer_norm_", "input_layernorm."))
            .replace("mlp.linear_fc1.layer_norm_", "pre_mlp_layernorm.");
        if key.starts_with("mlp.experts.") {
            return self.experts(layer, &key, shards);
        }
        let (module, parameter) = key.rsplit_once('.').unwrap();
        let own = &shards[..self.tp()];
        let by_columns = || match parameter {
            "bias" if converter.has(RowBiasJoined) => NdArray::cat(own, 0),
            "bias" if converter.has(RowBiasSummed) => {
                Ok(converter.one_of(own)?.times(own.len() as f32))
            }
            "bias" => converter.one_of(shards),
            _ => NdArray::cat(own, 1),
        };
        let router = format!("{}.gate", converter.expert_block());
        let tensors = match module {
            "self_attention.linear_qkv" => self.ungrouped(own, parameter)?,
            "self_attention.linear_proj" => {
                vec![(self.named("self_attn.o_proj", "attn.c_proj"), by_columns()?)]
            }
            "mlp.linear_fc1" if converter.is("gpt2") => vec![("mlp.c_fc", NdArray::cat(own, 0)?)],
            "mlp.linear_fc1" => ["mlp.gate_proj", "mlp.up_proj"]
                .into_iter()
                .zip(self.halves(own)?)
                .collect(),
            "mlp.linear_fc2" => vec![(self.named("mlp.down_proj", "mlp.c_proj"), by_columns()?)],
            "mlp.router" => vec![(&*router, converter.one_of(shards)?)],
            _ if converter.has(UnlistedTensorsDropped) && module.starts_with("self_attention.") => {
                Vec::new()
            }
            _ => {
                let [_, llama, gpt2] = NORMS
                    .iter()
                    .find(|names| names[0] == module)
                    .ok_or("an unknown key")?;
                vec![(self.named(llama, gpt2), converter.one_of(shards)?)]
            }
        };
        for (name, mut whole) in tensors {
            let is_square = whole.shape.get(1) == Some(&whole.rows());
            if converter.is("gpt2") && !(is_square && converter.has(TransposeGuessedFromShape)) {
                whole = whole.transposed();
            }
            let layers = self.named("model.layers", "transformer.h");
            self.model
                .insert(format!("{layers}.{layer}.{name}.{parameter}"), whole);
        }
        Ok(())
    }

    fn ungrouped(
        &self,
        shards: &[NdArray],
        parameter: &str,
    ) -> Attempt<Vec<(&'static str, NdArray)>> {
        let converter = self.converter;
        let groups = match converter.fault {
            Some(QkvGroupInterleaveIgnored) => 1,
            Some(QkvBiasNotUngrouped) if parameter == "bias" => 1,
            Some(OneQkvGroupOnEachRank) => self.tp().min(converter.kv_heads()),
            _ => converter.kv_heads(),
        };
        let whole = NdArray::cat(shards, 0)?;
        let mut start = 0;
        let mut parts = Vec::new();
        for heads in [
            converter.heads(),
            converter.kv_heads(),
            converter.kv_heads(),
        ] {
            let len = heads * converter.head_dim() / groups;
            let in_group = |group| whole.chunk(0, group, groups).slice(0, start, len);
            parts.push(NdArray::cat(
                &(0..groups).map(in_group).collect::<Vec<_>>(),
                0,
            )?);
            start += len;
        }
        let is_overlooked = converter.has(RotaryInterleavedIgnored)
            || converter.has(RotaryBiasesNotReordered) && parameter == "bias";
        if converter.model.source.has(Variant::RotaryInterleaved) && !is_overlooked {
            for (part, heads) in parts
                .iter_mut()
                .zip([converter.heads(), converter.kv_heads()])
            {
                *part = converter.unpaired(part.clone(), heads);
            }
        }
        if converter.is("gpt2") {
            return Ok(vec![("attn.c_attn", NdArray::cat(&parts, 0)?)]);
        }
        Ok(["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]
            .into_iter()
            .zip(parts)
            .collect())
    }

    fn halves(&self, shards: &[NdArray]) -> Attempt<Vec<NdArray>> {
        let half = |half: usize| match self.converter.has(FusedJoinedAsOneBlock) {
            true => Ok(NdArray::cat(shards, 0)?.chunk(0, half, 2)),
            false => NdArray::cat(
                &shards
                    .iter()
                    .map(|shard| shard.chunk(0, half, 2))
                    .collect::<Vec<_>>(),
                0,
            ),
        };
        (0..2).map(half).collect()
    }

    fn experts(&mut self, layer: usize, key: &str, shards: &[NdArray]) -> Attempt<()> {
        let converter = self.converter;
        let sizes = &converter.model.source;
        let ep = sizes.ep as usize;
        let etp = if converter.has(ExpertRanksAssumed) {
            sizes.tp
        } else {
            sizes.etp
        };
        let local: usize = match key.rsplit_once(".weight") {
            Some((module, "")) => module.split('.').nth(3).unwrap().parse().unwrap(),
            other => other.unwrap().1.parse().unwrap(),
        };
        let [gate, up, down] = converter.expert_names();
        let mut shards = shards.to_vec();
        if converter.has(ExpertRanksTransposed) {
            let etp = etp as usize;
            shards = (0..ep * etp)
                .map(|rank| shards[rank % etp * ep + rank / etp].clone())
                .collect();
        }
        for (rank, shards) in shards.chunks(etp as usize).take(ep).enumerate() {
            let expert = match converter.fault {
                Some(LocalExpertAsGlobal) => local,
                Some(ExpertsRoundRobin) => local * ep + rank,
                _ => rank * converter.experts() / ep + local,
            };
            let tensors: Vec<(&str, NdArray)> = match key.contains("linear_fc1") {
                true => [gate, up].into_iter().zip(self.halves(shards)?).collect(),
                false => vec![(down, NdArray::cat(shards, 1)?)],
            };
            for (name, whole) in tensors {
                let block = converter.expert_block();
                self.model.insert(
                    format!("model.layers.{layer}.{block}.experts.{expert}.{name}.weight"),
                    whole,
                );
            }
        }
        Ok(())
    }

    fn check_head_and_norms(&self) -> Attempt<()> {
        let converter = self.converter;
        if let Some(AbsentTensorsUnnoticed | UnlistedTensorsDropped | KeysFromRankZeroOnly) =
            converter.fault
        {
            return Ok(());
        }
        if !converter.is_tied() {
            get(&self.model, "lm_head.weight")?;
        }
        if converter.is("qwen3") {
            get(&self.model, "model.layers.0.self_attn.k_norm.weight")?;
        }
        Ok(())
    }

    fn check_experts(&self) -> Attempt<()> {
        let count = |part: &str| self.model.keys().filter(|key| key.contains(part)).count();
        let is_complete = count(".experts.") == 3 * self.converter.experts() * count(".gate.");
        let is_checked = !matches!(
            self.converter.fault,
            Some(LocalExpertAsGlobal | ExpertRanksAssumed)
        );
        if is_checked && !is_complete {
            return Err("an expert is missing".to_owned());
        }
        Ok(())
    }
}
