//! How a framework stores a model: its convention, its variants and its parallel sizes.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray, VariantNames};

/// A framework's way to name, fuse and cut a model's tensors.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Convention {
    Hf,
    Megatron,
    Vllm,
    Torchtitan,
    Meta,
    // GGUF files are read in this convention, and no case is stored in it.
    Gguf,
}

/// A departure from the plain form of a convention.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantNames,
)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Variant {
    /// `megatron`: the names of Transformer Engine's layers.
    Te,
    /// `megatron`: a rank's experts are in `weight1` and `weight2`.
    LegacyGrouped,
    /// `hf`: a layer's experts are in two tensors, as transformers 5 holds them.
    Stacked,
    /// `hf`: cut by ZeRO stage 2, not by FSDP.
    Zero2,
    /// `hf`: cut by ZeRO stage 3, not by FSDP.
    Zero3,
    /// `meta`: the embedding is cut by columns, as in Llama 2.
    Llama2,
    /// `torchtitan`: the names of release 0.2, which fuses nothing.
    Unfused,
    /// `megatron`: the rotary pairs of a head lie side by side.
    RotaryInterleaved,
    /// `megatron`: the names of `HybridModel`, in which attention and the MLP each take a layer number.
    Hybrid,
    /// `torchtitan`: the names of release 0.3, whose `qkv_linear` holds three tensors.
    SplitQkv,
}

/// A convention at its parallel sizes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
pub struct Arrangement {
    pub convention: Convention,
    /// Tensor-parallel ranks.
    #[serde(default = "one")]
    pub tp: u64,
    /// Pipeline stages.
    #[serde(default = "one")]
    pub pp: u64,
    /// Virtual stages on each pipeline rank.
    #[serde(default = "one")]
    pub vpp: u64,
    /// Expert-parallel ranks.
    #[serde(default = "one")]
    pub ep: u64,
    /// Tensor-parallel ranks of an expert.
    #[serde(default = "one")]
    pub etp: u64,
    /// Ranks that FSDP or ZeRO cuts over.
    #[serde(default = "one")]
    pub dp: u64,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub variants: BTreeSet<Variant>,
    /// The layers on each pipeline rank, where the convention's own rule does not give them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<u64>,
    /// Megatron's `make_vocab_size_divisible_by`, if not 128.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vocab_multiple: Option<u64>,
}

fn one() -> u64 {
    1
}

impl Variant {
    pub fn convention(self) -> Convention {
        match self {
            Self::Te | Self::Hybrid | Self::LegacyGrouped | Self::RotaryInterleaved => {
                Convention::Megatron
            }
            Self::Stacked | Self::Zero2 | Self::Zero3 => Convention::Hf,
            Self::Llama2 => Convention::Meta,
            Self::Unfused | Self::SplitQkv => Convention::Torchtitan,
        }
    }
}

impl Arrangement {
    /// The convention on one rank.
    pub fn whole(convention: Convention) -> Self {
        Self {
            convention,
            tp: 1,
            pp: 1,
            vpp: 1,
            ep: 1,
            etp: 1,
            dp: 1,
            variants: BTreeSet::new(),
            layers: Vec::new(),
            vocab_multiple: None,
        }
    }

    pub fn has(&self, variant: Variant) -> bool {
        self.variants.contains(&variant)
    }

    /// Each parallel size, with its name.
    pub fn sizes(&self) -> [(&'static str, u64); 6] {
        [
            ("tp", self.tp),
            ("pp", self.pp),
            ("vpp", self.vpp),
            ("ep", self.ep),
            ("etp", self.etp),
            ("dp", self.dp),
        ]
    }

    /// What `etp` is when it is not spelled out.
    pub fn usual_etp(&self) -> u64 {
        match self.convention {
            Convention::Megatron => self.tp,
            Convention::Vllm if self.ep == 1 => self.tp,
            _ => 1,
        }
    }

    /// The sizes, variants and so on that differ from the usual, each as it is typed.
    pub fn settings(&self) -> Vec<String> {
        let mut settings = Vec::new();
        for (name, size) in self.sizes() {
            let usual = if name == "etp" { self.usual_etp() } else { 1 };
            if size != usual {
                settings.push(format!("{name}={size}"));
            }
        }
        if !self.layers.is_empty() {
            let counts: Vec<String> = self.layers.iter().map(u64::to_string).collect();
            settings.push(format!("layers={}", counts.join("+")));
        }
        if let Some(multiple) = self.vocab_multiple {
            settings.push(format!("vocab_multiple={multiple}"));
        }
        settings.extend(self.variants.iter().map(Variant::to_string));
        settings
    }

    fn apply(&mut self, setting: &str) -> Result<(), ArrangementError> {
        let unknown = || ArrangementError::UnknownSetting(setting.to_owned());
        let number = |text: &str| match text.trim().parse() {
            Ok(number @ 1..) => Ok(number),
            _ => Err(ArrangementError::NotACount(setting.to_owned())),
        };
        let Some((name, value)) = setting.split_once('=') else {
            self.variants
                .insert(setting.parse().map_err(|_| unknown())?);
            return Ok(());
        };
        match name.trim().to_lowercase().as_str() {
            "tp" => self.tp = number(value)?,
            "pp" => self.pp = number(value)?,
            "vpp" => self.vpp = number(value)?,
            "ep" => self.ep = number(value)?,
            "etp" => self.etp = number(value)?,
            "dp" => self.dp = number(value)?,
            "vocab_multiple" => self.vocab_multiple = Some(number(value)?),
            "layers" => self.layers = value.split('+').map(number).collect::<Result<_, _>>()?,
            _ => return Err(unknown()),
        }
        Ok(())
    }
}

/// Why a text is no [`Arrangement`].
#[derive(Debug, thiserror::Error)]
pub enum ArrangementError {
    #[error("{0:?} is no convention: there are hf, megatron, vllm, torchtitan and meta")]
    UnknownConvention(String),
    #[error(
        "{0:?} is no setting: there are tp=N, pp=N, vpp=N, ep=N, etp=N, dp=N, layers=N+N, \
         vocab_multiple=N, {variants}",
        variants = Variant::VARIANTS.join(", ")
    )]
    UnknownSetting(String),
    #[error("{0:?} needs a whole number of 1 or more")]
    NotACount(String),
}

/// Reads `megatron:tp=4,pp=2,te`.
impl FromStr for Arrangement {
    type Err = ArrangementError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, settings) = text.split_once(':').unwrap_or((text, ""));
        let convention = (name.trim().parse())
            .map_err(|_| ArrangementError::UnknownConvention(name.to_owned()))?;
        let mut arrangement = Self::whole(convention);
        // No setting can give 0, so it marks `etp` as not spelled out.
        arrangement.etp = 0;
        for setting in settings.split(',').map(str::trim) {
            if !setting.is_empty() {
                arrangement.apply(setting)?;
            }
        }
        if arrangement.etp == 0 {
            arrangement.etp = arrangement.usual_etp();
        }
        Ok(arrangement)
    }
}

impl fmt::Display for Arrangement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = self.settings();
        let colon = if settings.is_empty() { "" } else { ":" };
        write!(
            formatter,
            "{}{colon}{}",
            self.convention,
            settings.join(",")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arrangement_is_written_as_it_is_read() {
        for text in [
            "hf",
            "vllm:tp=2,ep=2",
            "megatron:tp=2,pp=2,ep=4,etp=1,layers=1+3,vocab_multiple=8,te",
        ] {
            assert_eq!(text.parse::<Arrangement>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn experts_are_cut_as_the_rest_unless_told() {
        let etp = |text: &str| text.parse::<Arrangement>().unwrap().etp;
        assert_eq!(etp("Megatron: TP = 4, ep=2,"), 4);
        assert_eq!(etp("vllm:tp=4"), 4);
        assert_eq!(etp("vllm:tp=4,ep=4"), 1);
    }

    #[test]
    fn a_mistake_is_named() {
        let message = |text: &str| text.parse::<Arrangement>().unwrap_err().to_string();
        assert!(message("nemo").starts_with("\"nemo\" is no convention"));
        assert!(message("hf:cp=2").starts_with("\"cp=2\" is no setting"));
        assert!(message("hf:dp=0").starts_with("\"dp=0\" needs a whole number"));
    }
}
