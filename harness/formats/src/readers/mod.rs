//! One module for each format. To add a format, implement [`Format`] in a new module here, and add
//! it to [`FORMATS`].

pub(crate) mod dcp;
mod gguf;
mod joined;
pub(crate) mod megatron;
pub(crate) mod meta;
mod orbax;
pub(crate) mod per_rank;
mod vllm;
mod vllm_last_ranks;
pub(crate) mod weights;
pub(crate) mod zero;

use reshardcheck_core::{Error, Limits};

use crate::folder::NamedFile;
use crate::format::{Detected, FileRole, Format, Unclaimed};

/// Every format, in the order in which they take a folder's files. Plain weight files come last,
/// because the files of most other formats are such files too.
pub(crate) const FORMATS: &[FormatEntry] = &[
    FormatEntry::of::<orbax::Orbax>(),
    FormatEntry::of::<dcp::Dcp>(),
    FormatEntry::of::<zero::DeepSpeed>(),
    FormatEntry::of::<megatron::MegatronRanks>(),
    FormatEntry::of::<meta::Meta>(),
    FormatEntry::of::<vllm::ShardedState>(),
    FormatEntry::of::<per_rank::PerRankFiles>(),
    FormatEntry::of::<gguf::Gguf>(),
    FormatEntry::of::<weights::WeightFiles>(),
];

/// The functions of a [`Format`] that need no value of it.
pub(crate) struct FormatEntry {
    pub(crate) detect: fn(&mut Unclaimed) -> Vec<Detected>,
    pub(crate) role_of: fn(&NamedFile) -> Option<FileRole>,
    pub(crate) detect_file: fn(&NamedFile, Limits) -> Result<Option<Detected>, Error>,
}

impl FormatEntry {
    const fn of<F: Format>() -> Self {
        Self {
            detect: F::detect,
            role_of: F::role_of,
            detect_file: F::detect_file,
        }
    }
}
