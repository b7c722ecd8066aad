//! What `check` can find, how grave each kind is, and what to do about it.

use std::path::PathBuf;

use reshardcheck_core::{Detail, Refusal};
use reshardcheck_formats::FlawKind;
use serde::Serialize;
use strum::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// The kinds of finding. Errors come first, and causes come before what follows from them.
///
/// An error makes the stack's loader fail, or load other weights than those that were trained. A warning is for
/// what a healthy checkpoint can also show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[strum(serialize_all = "snake_case")]
pub enum CheckCause {
    BlobHashMismatch,
    /// Any damage for which `digest` refuses a checkpoint.
    #[strum(transparent)]
    Damage(Detail),
    MixedSteps,
    NotLoadable,
    WrongFileName,
    WrongExtension,
    IndexMissing,
    TwoSaves,
    JsonMalformed,
    ConfigInvalid,
    ConfigContradicted,
    AdapterUnusable,
    PrefixedNames,
    MisnamedTensors,
    MissingTensors,
    NumberingGap,
    UngatheredTensors,
    ShapeMismatch,
    SpareLayers,
    SpareTensors,
    UnlikeReference,
    ScalesMissing,
    TiedHeadDiffers,
    MomentsMisfit,
    OptimizerStateEmpty,
    NotFinite,
    ZeroFile,
    UnfilledWeights,

    ZeroMatrices,
    IndexStale,
    ContextLengthDiffers,
    TieFlagDoubtful,
    AdapterDoubtful,
    UnusedTensors,
    EmptyTensors,
    IncompleteLayer,
    NotChecked,
}

#[derive(Clone, Debug)]
pub struct CheckFinding {
    pub cause: CheckCause,
    pub message: String,
    /// The name of the finding's part, unless it is about the whole folder.
    pub part: Option<String>,
    pub files: Vec<PathBuf>,
    pub tensors: Vec<String>,
}

impl CheckCause {
    pub(super) fn because(self, message: impl Into<String>) -> CheckFinding {
        CheckFinding {
            cause: self,
            message: message.into(),
            part: None,
            files: Vec::new(),
            tensors: Vec::new(),
        }
    }

    pub fn severity(self) -> Severity {
        if self < Self::ZeroMatrices {
            Severity::Error
        } else {
            Severity::Warning
        }
    }

    /// Returns what the user should do about a finding of this kind.
    pub fn advice(self) -> &'static str {
        match self {
            Self::BlobHashMismatch => {
                "Delete the blob and download the model again: the cache does not check what it has."
            }
            Self::Damage(detail) => advice_for_damage(detail),
            Self::MixedSteps => {
                "Resume from another step. Some ranks did not finish this save, or an older one was \
                 copied over it."
            }
            Self::NotLoadable => "Copy what is absent from the original save, or use another step.",
            Self::JsonMalformed => "Restore the file from the original, or from another step.",
            Self::WrongFileName => {
                "Rename the file to model.safetensors, or to pytorch_model.bin if torch.save wrote it."
            }
            Self::TwoSaves => "Delete the files of the save that you do not want.",
            Self::ConfigInvalid => "Correct config.json, or restore it from the original.",
            Self::ConfigContradicted | Self::ContextLengthDiffers => {
                "The checkpoint was trained with its own settings. Correct config.json before a converter \
                 believes it."
            }
            Self::MisnamedTensors => {
                "Export again, or rename them with `reshardcheck reshard --rename`. As it is, a loader \
                 fails or leaves these weights random."
            }
            Self::SpareTensors => {
                "Correct config.json if the model was trained with them. A loader drops them, so the \
                 model computes something else."
            }
            Self::UnusedTensors => {
                "A loader drops them. That is right if they belong to another head or tower; otherwise \
                 correct `architectures` in config.json."
            }
            Self::UnlikeReference => {
                "Copy them from the reference, or export again with a tool that keeps them."
            }
            Self::UnfilledWeights | Self::ZeroFile => {
                "They were allocated and never filled: copy or export again, and compare with \
                 `reshardcheck diff`."
            }
            Self::AdapterUnusable => {
                "Save the adapter again with PEFT's save_pretrained, from gathered parameters, and keep \
                 its own adapter_config.json with it."
            }
            Self::AdapterDoubtful => {
                "Compare the adapter with the model that it was trained on, by --like BASE."
            }
            Self::PrefixedNames => {
                "Save the unwrapped model, or strip the prefix with `reshardcheck reshard --model`. \
                 As it is, from_pretrained leaves the weights random."
            }
            Self::MissingTensors => {
                "Export again from the full checkpoint, or correct config.json if it is another \
                 model's. A loader fails or leaves these weights random."
            }
            Self::UngatheredTensors | Self::EmptyTensors => {
                "This is how a save looks when sharded parameters were not gathered. Merge the \
                 sharded checkpoint, or save again with a full state dict \
                 (stage3_gather_16bit_weights_on_model_save under ZeRO-3)."
            }
            Self::ShapeMismatch => {
                "Correct config.json if the weights are right. Otherwise export again, without \
                 vocabulary padding and from all ranks."
            }
            Self::MomentsMisfit => {
                "Resuming fails at the first update. Save the optimizer's state from all ranks, in the \
                 order of the model's parameters, or resume without it."
            }
            Self::OptimizerStateEmpty => {
                "Resuming starts Adam afresh without a word. Save the optimizer that did the training, \
                 from the ranks that hold its state."
            }
            Self::NotFinite => {
                "Go back to a step before the run diverged. If the source is finite, the export \
                 overflowed a narrower dtype or wrote memory that it never filled."
            }
            Self::ZeroMatrices => {
                "Unless they are meant to start at zero, they were allocated and never filled: copy \
                 or export again, and compare with `reshardcheck diff`."
            }
            Self::IndexMissing => {
                "Copy the index from the original; loaders find shards only by it."
            }
            Self::IndexStale => {
                "Delete the index that is left over, or fetch the files that it lists."
            }
            Self::WrongExtension => "Rename the file, or convert it: loaders go by the extension.",
            Self::TiedHeadDiffers | Self::TieFlagDoubtful => {
                "Set tie_word_embeddings to false if the head was trained apart. Otherwise a loader \
                 may drop one of the two."
            }
            Self::ScalesMissing => {
                "Export again with the scales; without them the values are meaningless."
            }
            Self::NumberingGap => {
                "A shard, a pipeline stage or an expert rank was lost: export again from all of them."
            }
            Self::IncompleteLayer => {
                "Unless the architecture is built so, a shard, a stage or an expert rank was lost: \
                 compare with the source."
            }
            Self::SpareLayers => {
                "Correct the number of layers in config.json. If they are meant to be dropped, \
                 export without them."
            }
            Self::NotChecked => "Load it with the library that wrote it to be sure.",
        }
    }
}

fn advice_for_damage(detail: Detail) -> &'static str {
    match detail {
        Detail::MissingShard | Detail::CoverageGap | Detail::ReplicaMembersMissing => {
            "Copy the missing files; on a cluster they may be on another node's disk. If the save \
             did not finish, use another step."
        }
        Detail::TruncatedShard => {
            "Copy or download these files again. If the save itself was cut short (a full disk, a \
             killed job), use another step."
        }
        Detail::ExtraShard => "Move away the files that another save left here.",
        Detail::ChecksumMismatch | Detail::ShardMalformed | Detail::ManifestMalformed => {
            "The bytes are not those that were saved: restore the file, or use another step."
        }
        Detail::ReplicaDigestMismatch | Detail::TieGroupContentMismatch => {
            "The ranks drifted apart or are from different steps. A merge would pick one copy in \
             silence, so find out which is right."
        }
        Detail::ResourceManifestBomb | Detail::MaxFragments | Detail::MaxDimensions => {
            "If you trust the checkpoint, raise --max-manifest-bytes or --max-fragments."
        }
        _ => "The files do not fit together: restore them all from one save, or use another step.",
    }
}

impl CheckFinding {
    pub(super) fn in_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.files.push(file.into());
        self
    }

    pub(super) fn of_tensors(mut self, names: &[impl AsRef<str>]) -> Self {
        self.tensors = names.iter().map(|name| name.as_ref().to_owned()).collect();
        self
    }
}

impl From<Refusal> for CheckFinding {
    fn from(refusal: Refusal) -> Self {
        let cause = match refusal.detail {
            Detail::FormatUnsupported => CheckCause::NotChecked,
            detail => CheckCause::Damage(detail),
        };
        Self {
            files: refusal.files,
            tensors: refusal.tensors,
            ..cause.because(refusal.message)
        }
    }
}

impl From<FlawKind> for CheckCause {
    fn from(kind: FlawKind) -> Self {
        match kind {
            FlawKind::IndexMissing => Self::IndexMissing,
            FlawKind::IndexStale => Self::IndexStale,
            FlawKind::WrongExtension => Self::WrongExtension,
            FlawKind::NotLoadable => Self::NotLoadable,
            FlawKind::MixedSteps => Self::MixedSteps,
        }
    }
}
