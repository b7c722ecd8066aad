//! The form of an architecture's table. The tables are in `architectures.rs`.

use crate::Convention;
use crate::module::Module;
use crate::rule::{KeyRule, spelled_out};
use crate::size::{Size, Sizes};

#[derive(Debug)]
pub(crate) struct Architecture {
    pub(crate) model_type: &'static str,
    /// The class that `architectures` names in a config.
    pub(crate) class: &'static str,
    pub(crate) conventions: &'static [Convention],
    /// Where the config has its sizes. A default may use the sizes before it.
    pub(crate) fields: &'static [&'static [ConfigField]],
    /// What the keys of a layer begin with.
    pub(crate) layer: &'static str,
    /// What transformers saves. Of several rules for a module, the first without a variant counts.
    pub(crate) tensors: &'static [&'static [KeyRule]],
    /// Where vLLM's tensors are not those of `tensors`.
    pub(crate) vllm: &'static [&'static [KeyRule]],
    /// What vLLM 0.35 saves in place of a part of a key. Keys without it, from other releases, are read too.
    pub(crate) vllm_spellings: &'static [[&'static str; 2]],
    pub(crate) biases: &'static [Biases],
    /// What an absent `tie_word_embeddings` means.
    pub(crate) is_tied: bool,
    /// Whether Meta and torchtitan keep the rotary pairs of a head side by side.
    pub(crate) pairs_rotary_rows: bool,
    /// JSON of what else a config of ours says, so that frameworks accept a tiny model.
    pub(crate) extra_config: &'static str,
}

#[derive(Debug)]
pub(crate) struct ConfigField {
    pub(crate) size: Size,
    /// Each spelling. With none, the size always has its default.
    pub(crate) names: &'static [&'static str],
    /// What it is when absent or null. `None` if it is required.
    pub(crate) default: Option<fn(&Sizes) -> u64>,
}

pub(crate) const fn required(size: Size, names: &'static [&'static str]) -> ConfigField {
    ConfigField {
        size,
        names,
        default: None,
    }
}

pub(crate) const fn optional(
    size: Size,
    names: &'static [&'static str],
    default: fn(&Sizes) -> u64,
) -> ConfigField {
    ConfigField {
        size,
        names,
        default: Some(default),
    }
}

/// Modules that have a bias, or have one if the config says so.
#[derive(Debug)]
pub(crate) struct Biases {
    pub(crate) modules: &'static [Module],
    pub(crate) flag: Option<&'static str>,
    pub(crate) by_default: bool,
}

pub(crate) const fn always(modules: &'static [Module]) -> Biases {
    Biases {
        modules,
        flag: None,
        by_default: true,
    }
}

pub(crate) const fn given(flag: &'static str, modules: &'static [Module]) -> Biases {
    Biases {
        modules,
        flag: Some(flag),
        by_default: false,
    }
}

pub(crate) const fn unless_denied(flag: &'static str, modules: &'static [Module]) -> Biases {
    Biases {
        modules,
        flag: Some(flag),
        by_default: true,
    }
}

impl Architecture {
    pub(crate) fn fields(&self) -> impl Iterator<Item = &'static ConfigField> {
        self.fields.iter().copied().flatten()
    }

    pub(crate) fn rules(&self) -> Vec<KeyRule> {
        spelled_out(self.tensors, self.layer)
    }
}
