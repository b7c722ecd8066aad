//! The formats that a case can be staged in.

use reshardcheck_models::Convention;
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum SourceFormat {
    Dcp,
    DcpSafetensors,
    Zero,
    Hf,
    Fsdp,
    Megatron,
    MegatronDist,
    Meta,
}

impl SourceFormat {
    /// One line for a list of choices.
    pub fn about(self) -> &'static str {
        match self {
            Self::Dcp => "PyTorch's distributed checkpoint",
            Self::DcpSafetensors => "The safetensors shards of DCP's HuggingFaceStorageWriter",
            Self::Zero => "DeepSpeed ZeRO 1, 2 or 3",
            Self::Hf => "A Hugging Face folder of safetensors",
            Self::Fsdp => "A pickle of DTensors for each rank, as verl writes",
            Self::Megatron => "Megatron's rank files",
            Self::MegatronDist => "Megatron's torch_dist",
            Self::Meta => "Meta's consolidated.NN.pth",
        }
    }

    /// Whether it holds only cases that have a model.
    pub fn needs_model(self) -> bool {
        matches!(self, Self::Megatron | Self::MegatronDist | Self::Meta)
    }

    /// The source conventions of the model cases that it holds.
    pub fn conventions(self) -> &'static [Convention] {
        match self {
            Self::Dcp => &[Convention::Hf, Convention::Torchtitan],
            Self::DcpSafetensors | Self::Zero | Self::Hf | Self::Fsdp => &[Convention::Hf],
            Self::Megatron | Self::MegatronDist => &[Convention::Megatron],
            Self::Meta => &[Convention::Meta],
        }
    }
}
