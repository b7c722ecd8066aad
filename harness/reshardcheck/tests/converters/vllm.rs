//! Loads a Hugging Face model into vLLM's ranks.

use std::ops::Range;

use crate::array::{Attempt, NdArray, StateDict, get};
use crate::converter::Converter;
use crate::faults::ConverterFault::*;

const SCALES: &str = "weight_scale_inv";

struct Loader<'a> {
    converter: &'a Converter<'a>,
    model: &'a StateDict,
    rank: usize,
    tp: usize,
}

pub(crate) fn load(converter: &Converter) -> Attempt<Vec<StateDict>> {
    let model = &converter.ranks()?[0];
    let sizes = &converter.model.target;
    let tp = sizes.tp as usize;
    let mut ranks = Vec::new();
    for layers in stages(converter, sizes.pp as usize) {
        for rank in 0..tp {
            let rank = if converter.has(FirstShardOnly) {
                0
            } else {
                rank
            };
            ranks.push(
                Loader {
                    converter,
                    model,
                    rank,
                    tp,
                }
                .stage(layers.clone())?,
            );
        }
    }
    Ok(ranks)
}

fn stages(converter: &Converter, pp: usize) -> Vec<Range<usize>> {
    let spare = converter.layers() % pp;
    let end_of_longer = if converter.has(SpareLayersLast) {
        pp
    } else {
        pp - 1
    };
    let mut stages: Vec<Range<usize>> = Vec::new();
    for stage in 0..pp {
        let start = stages.last().map_or(0, |previous| previous.end);
        let is_longer = (end_of_longer - spare..end_of_longer).contains(&stage);
        stages.push(start..start + converter.layers() / pp + usize::from(is_longer));
    }
    stages
}

impl Loader<'_> {
    fn stage(&self, layers: Range<usize>) -> Attempt<StateDict> {
        let converter = self.converter;
        let mut state = StateDict::new();
        let embedding = self.vocabulary("model.embed_tokens.weight")?;
        if layers.end == converter.layers() {
            let head = match converter.is_tied() {
                true if layers.start > 0 && converter.has(TiedAliasDropped) => {
                    embedding.with_rows(0).with_rows(embedding.rows())
                }
                true => embedding.clone(),
                false => self.vocabulary("lm_head.weight")?,
            };
            state.insert("lm_head.weight".to_owned(), head);
            state.insert(
                "model.norm.weight".to_owned(),
                get(self.model, "model.norm.weight")?.clone(),
            );
        }
        if layers.start == 0 && !(converter.is_tied() && layers.end == converter.layers()) {
            state.insert("model.embed_tokens.weight".to_owned(), embedding);
        }
        for layer in layers {
            let prefix = format!("model.layers.{layer}.");
            for key in self.model.keys().filter(|key| key.starts_with(&prefix)) {
                self.add(key, &mut state)?;
            }
            let bias = format!("{prefix}self_attn.o_proj.bias");
            if converter.model.config.get("attention_bias") == Some(&true.into())
                && !state.contains_key(&bias)
            {
                if !converter.has(AbsentBiasLeftAsBuilt) {
                    return Err(format!("no tensor {bias}"));
                }
                let like = get(self.model, "model.norm.weight")?;
                state.insert(bias, like.with_rows(0).with_rows(like.rows()));
            }
        }
        Ok(state)
    }

    fn vocabulary(&self, key: &str) -> Attempt<NdArray> {
        let whole = get(self.model, key)?;
        let each = whole.rows().next_multiple_of(64) / self.tp;
        let stride = if self.converter.has(VocabularyStrideConfused) {
            whole.rows() / self.tp
        } else {
            each
        };
        Ok(whole.slice(0, self.rank * stride, each).with_rows(each))
    }

    fn add(&self, key: &str, state: &mut StateDict) -> Attempt<()> {
        let whole = get(self.model, key)?;
        let sibling = |module: &str, other: &str| get(self.model, &key.replace(module, other));
        let mut parts = key.rsplit('.');
        let parameter = parts.next().unwrap();
        let (key, held) = match parts.next().unwrap() {
            _ if key.contains(".experts.") => return Ok(()),
            "k_proj" | "v_proj" | "up_proj" => return Ok(()),
            "q_proj" => {
                let keys = self.kv_heads(sibling("q_proj", "k_proj")?);
                let values = self.kv_heads(sibling("q_proj", "v_proj")?);
                let fused = NdArray::cat(&[whole.chunk(0, self.rank, self.tp), keys, values], 0)?;
                (key.replace("q_proj", "qkv_proj"), fused)
            }
            "gate_proj" if parameter == SCALES && self.converter.has(ScalesSplitAsOneBlock) => {
                let fused = NdArray::cat(
                    &[whole.clone(), sibling("gate_proj", "up_proj")?.clone()],
                    0,
                )?;
                (
                    key.replace("gate_proj", "gate_up_proj"),
                    fused.chunk(0, self.rank, self.tp),
                )
            }
            "gate_proj" => (
                key.replace("gate_proj", "gate_up_proj"),
                self.gate_up(whole, sibling("gate_proj", "up_proj")?, self.rank, self.tp)?,
            ),
            "o_proj" | "down_proj"
                if parameter == SCALES && self.converter.has(ScalesCutByRows) =>
            {
                (key.to_owned(), whole.chunk(0, self.rank, self.tp))
            }
            "o_proj" | "down_proj" if parameter != "bias" => {
                let axis = usize::from(!self.converter.has(ShardAxisAssumed));
                (key.to_owned(), whole.chunk(axis, self.rank, self.tp))
            }
            "gate" => {
                let block = key.strip_suffix("gate.weight").unwrap();
                self.add_experts(block, "weight", state)?;
                if self
                    .converter
                    .model
                    .config
                    .contains_key("quantization_config")
                {
                    self.add_experts(block, SCALES, state)?;
                }
                (key.replace("mlp.gate.", "mlp.experts.gate."), whole.clone())
            }
            _ => (key.to_owned(), whole.clone()),
        };
        state.insert(key, held);
        Ok(())
    }

    fn kv_heads(&self, whole: &NdArray) -> NdArray {
        let heads = self.converter.kv_heads();
        match self.converter.fault {
            _ if heads >= self.tp => whole.chunk(0, self.rank, self.tp),
            Some(KvHeadsCutEvenly) => whole
                .chunk(0, self.rank, self.tp)
                .with_rows(whole.rows() / heads),
            Some(KvHeadByRemainder) => whole.chunk(0, self.rank % heads, heads),
            _ => whole.chunk(0, self.rank / (self.tp / heads), heads),
        }
    }

    fn gate_up(&self, gate: &NdArray, up: &NdArray, rank: usize, of: usize) -> Attempt<NdArray> {
        if self.converter.has(FusedSplitAsOneBlock) {
            return Ok(NdArray::cat(&[gate.clone(), up.clone()], 0)?.chunk(0, rank, of));
        }
        NdArray::cat(&[gate.chunk(0, rank, of), up.chunk(0, rank, of)], 0)
    }

    fn add_experts(&self, block: &str, parameter: &str, state: &mut StateDict) -> Attempt<()> {
        let converter = self.converter;
        let mut experts: Vec<usize> = (0..converter.experts()).collect();
        if converter.has(ExpertIdsStringSorted) {
            experts.sort_by_key(usize::to_string);
        }
        let weight = |expert: usize, name: &str| {
            let of = |expert| {
                get(
                    self.model,
                    &format!("{block}experts.{expert}.{name}.{parameter}"),
                )
                .cloned()
            };
            match of(expert) {
                Err(_) if converter.has(MissingExpertFilled) => {
                    of(0).map(|like| like.with_rows(0).with_rows(like.rows()))
                }
                found => found,
            }
        };
        let ep = converter.model.target.ep as usize;
        let etp = self.tp / ep;
        let [gate, up, down] = converter.expert_names();
        let mut first = Vec::new();
        let mut second = Vec::new();
        for &expert in experts
            .chunks(experts.len() / ep)
            .nth(self.rank % ep)
            .unwrap()
        {
            first.push(self.gate_up(
                &weight(expert, gate)?,
                &weight(expert, up)?,
                self.rank % etp,
                etp,
            )?);
            second.push(weight(expert, down)?.chunk(1, self.rank % etp, etp));
        }
        state.insert(
            format!("{block}experts.routed_experts.w13_{parameter}"),
            NdArray::stack(&first)?,
        );
        state.insert(
            format!("{block}experts.routed_experts.w2_{parameter}"),
            NdArray::stack(&second)?,
        );
        Ok(())
    }
}
