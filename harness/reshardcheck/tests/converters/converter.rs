//! What every converter here has: a config, parallel sizes, the ranks' state dicts, and perhaps a fault.
//!
//! None of it uses the tables that the cases are made from, or a case's fragments.

use reshardcheck_case::Model;

use crate::array::{Attempt, NdArray, StateDict};
use crate::faults::ConverterFault::{self, *};

pub(crate) struct Converter<'a> {
    pub(crate) model: &'a Model,
    /// Each rank's state dict, or `None` if its file is gone.
    pub(crate) files: &'a [Option<StateDict>],
    pub(crate) fault: Option<ConverterFault>,
}

impl Converter<'_> {
    pub(crate) fn has(&self, fault: ConverterFault) -> bool {
        self.fault == Some(fault)
    }

    pub(crate) fn is(&self, model_type: &str) -> bool {
        self.model.config["model_type"] == model_type
    }

    /// Returns the first of these fields that the config has.
    fn count(&self, fields: &[&str]) -> Option<usize> {
        let count = fields
            .iter()
            .find_map(|field| self.model.config.get(*field)?.as_u64())?;
        Some(count as usize)
    }

    pub(crate) fn layers(&self) -> usize {
        self.count(&["num_hidden_layers", "n_layer"]).unwrap()
    }

    pub(crate) fn hidden(&self) -> usize {
        self.count(&["hidden_size", "n_embd"]).unwrap()
    }

    pub(crate) fn heads(&self) -> usize {
        self.count(&["num_attention_heads", "n_head"]).unwrap()
    }

    pub(crate) fn kv_heads(&self) -> usize {
        self.count(&["num_key_value_heads"]).unwrap_or(self.heads())
    }

    pub(crate) fn head_dim(&self) -> usize {
        let declared = self
            .count(&["head_dim"])
            .filter(|_| !self.has(HeadDimAssumed));
        declared.unwrap_or(self.hidden() / self.heads())
    }

    pub(crate) fn vocabulary(&self) -> usize {
        self.count(&["vocab_size"]).unwrap()
    }

    pub(crate) fn experts(&self) -> usize {
        self.count(&["num_local_experts", "n_routed_experts"])
            .unwrap_or(0)
    }

    pub(crate) fn is_tied(&self) -> bool {
        self.model.config["tie_word_embeddings"] == true
    }

    /// Returns the name of the module that holds a layer's router and experts.
    pub(crate) fn expert_block(&self) -> &'static str {
        if self.is("mixtral") {
            "block_sparse_moe"
        } else {
            "mlp"
        }
    }

    /// Returns the names of an expert's gate, up and down projections.
    pub(crate) fn expert_names(&self) -> [&'static str; 3] {
        match self.is("mixtral") {
            true if self.has(MixtralNamesInOrder) => ["w1", "w2", "w3"],
            true => ["w1", "w3", "w2"],
            false => ["gate_proj", "up_proj", "down_proj"],
        }
    }

    pub(crate) fn ranks(&self) -> Attempt<Vec<StateDict>> {
        let mut ranks: Vec<StateDict> = Vec::new();
        for (rank, file) in self.files.iter().enumerate() {
            ranks.push(match (file, ranks.last()) {
                (Some(state), _) => state.clone(),
                (None, Some(previous)) if self.has(MissingDataFilled) => zeroed(previous),
                (None, _) => return Err(format!("rank {rank} has no file")),
            });
        }
        Ok(ranks)
    }

    pub(crate) fn one_of(&self, copies: &[NdArray]) -> Attempt<NdArray> {
        let are_checked = !self.has(DivergentReplicasIgnored) && !self.has(MissingDataFilled);
        if are_checked && copies.iter().any(|copy| *copy != copies[0]) {
            return Err("the ranks' copies differ".to_owned());
        }
        Ok(copies[0].clone())
    }

    /// Puts rotary pairs into Hugging Face's order: within each head, the even rows and then the odd ones.
    pub(crate) fn unpaired(&self, weight: NdArray, heads: usize) -> NdArray {
        let width = weight.rows() / heads;
        let half = width / 2;
        if self.has(RotaryOrderKept) || width % 2 == 1 {
            return weight;
        }
        weight.gather(|row| {
            let inner = row % width;
            let from = match self.has(RotaryOrderInverted) {
                true => inner % 2 * half + inner / 2,
                false => inner % half * 2 + inner / half,
            };
            row - inner + from
        })
    }

    /// Removes a stored copy of a tied head, which is the last step of an export.
    pub(crate) fn without_tied_head(&self, mut model: StateDict) -> Attempt<StateDict> {
        if self.is_tied()
            && let Some(head) = model.remove("lm_head.weight")
            && !self.has(FalseTie)
            && !model.values().any(|embedding| *embedding == head)
        {
            return Err("the tied head is not the embedding".to_owned());
        }
        Ok(model)
    }
}

fn zeroed(state: &StateDict) -> StateDict {
    let mut state = state.clone();
    for array in state.values_mut() {
        array.bytes.fill(0);
    }
    state
}
