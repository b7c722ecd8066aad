//! One part of a folder, and the reader that opens it.

use std::path::PathBuf;
use std::sync::Arc;

use reshardcheck_core::{Detail, Refusal};
use serde::Serialize;
use strum::Display;

use crate::builder::Builder;
use crate::error::{OpenError, some_of};
use crate::folder::{Folder, NamedFile};
use crate::model_view::join_ranks;
use crate::opened::{Opened, ReadOptions};
use crate::per_rank::PerRankFiles;
use crate::ranks::RankSet;
use crate::weights::WeightSet;
use crate::{dcp, megatron, meta, per_rank, vllm, weights, zero};

#[derive(Clone, Debug)]
pub struct Part {
    /// Relative to the folder that was surveyed, which is itself ".".
    pub name: String,
    /// Give this to read the part alone. For a set of files without an index it is the name that
    /// they share, and no file has it.
    pub path: PathBuf,
    pub kind: PartKind,
    pub format: StoredFormat,
    /// The step folder that it is in, relative to the folder that was surveyed.
    pub step: Option<String>,
    /// Those that are present.
    pub files: Vec<PathBuf>,
    /// Its `config.json`.
    pub config: Option<PathBuf>,
    pub(crate) folder: Arc<Folder>,
    pub(crate) layout: PartLayout,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PartKind {
    #[strum(to_string = "model")]
    Model,
    #[strum(to_string = "optimizer")]
    Optimizer,
    #[strum(to_string = "trainer state")]
    TrainerState,
}

/// As far as names and first bytes show it. [`Opened::format`] is more exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
pub enum StoredFormat {
    #[strum(to_string = "safetensors")]
    Safetensors,
    #[strum(to_string = "torch.save")]
    TorchSave,
    #[strum(to_string = "torch.save for each rank")]
    PerRank,
    #[strum(to_string = "PyTorch DCP")]
    Dcp,
    #[strum(to_string = "DeepSpeed ZeRO")]
    Zero,
    #[strum(to_string = "DeepSpeed universal")]
    Universal,
    #[strum(to_string = "Megatron rank files")]
    Megatron,
    #[strum(to_string = "Meta consolidated")]
    Meta,
    #[strum(to_string = "vLLM sharded state")]
    Vllm,
    #[strum(to_string = "GGUF")]
    Gguf,
    #[strum(to_string = "Orbax")]
    Orbax,
}

/// What a reader needs beside the folder.
#[derive(Clone, Debug)]
pub(crate) enum PartLayout {
    /// A file that the user named.
    Alone {
        file: NamedFile,
        is_one_of_a_set: bool,
    },
    Weights(WeightSet),
    PerRank(PerRankFiles),
    Dcp,
    Zero,
    Universal,
    /// The names of the ranks' folders, in order.
    Megatron(Vec<String>),
    Meta,
    Vllm,
    Declined(Refusal),
}

impl Part {
    /// Reads the part's metadata. Only a part that is no model may turn out to have no tensors.
    pub fn open(&self, options: &ReadOptions) -> Result<Opened, OpenError> {
        let mut opened = self.read(options)?;
        if self.kind == PartKind::Model && opened.checkpoint.tensors.is_empty() {
            if !opened.unreadable.is_empty() {
                return Err(OpenError::Unsupported(
                    opened.unreadable.swap_remove(0).refusal,
                ));
            }
            let names: Vec<String> = self.files.iter().map(|it| NamedFile::at(it).name).collect();
            let mut fault =
                Detail::FragmentSetEmpty.because(format!("no tensor is in {}", some_of(&names)));
            fault.files.clone_from(&self.files);
            return Err(fault.into());
        }
        Ok(opened)
    }

    fn read(&self, options: &ReadOptions) -> Result<Opened, OpenError> {
        let folder = &self.folder;
        let limits = options.limits;
        match &self.layout {
            PartLayout::Alone {
                file,
                is_one_of_a_set,
            } => {
                let mut opened = weights::read_alone(file, limits)?;
                if *is_one_of_a_set {
                    let caveat =
                        format!("{file} is named as one of a set; give the folder to read it all.");
                    opened.caveats.push(caveat);
                }
                Ok(opened)
            }
            PartLayout::Weights(set) => weights::read(folder, set, limits),
            PartLayout::PerRank(set) => {
                per_rank::read(folder, set, self.kind == PartKind::Model, limits)
            }
            PartLayout::Dcp => dcp::read(folder, limits),
            PartLayout::Zero => zero::read(folder, options),
            PartLayout::Universal => zero::read_universal(folder, options),
            PartLayout::Megatron(names) => self.join(options, "Megatron rank files", |builder| {
                megatron::read(folder, names, builder)
            }),
            PartLayout::Meta => self.join(options, "Meta consolidated", |builder| {
                meta::read(folder, builder)
            }),
            PartLayout::Vllm => self.join(options, "vLLM sharded state", |builder| {
                vllm::read(folder, builder)
            }),
            PartLayout::Declined(why) => Err(OpenError::Unsupported(why.clone())),
        }
    }

    /// These files record no axes and no offsets, so their convention must say how they join.
    fn join(
        &self,
        options: &ReadOptions,
        format: &'static str,
        read: impl FnOnce(&mut Builder) -> Result<RankSet, OpenError>,
    ) -> Result<Opened, OpenError> {
        let mut builder = Builder::new(options.limits);
        let mut set = read(&mut builder)?;
        let config = options.config.as_ref().or(self.config.as_ref());
        set.config = config
            .map(|path| NamedFile::at(path).json(options.limits))
            .transpose()?;
        join_ranks(&set, &mut builder)?;
        builder.opened.convention = Some(set.convention);

        builder.opened.args = set.args;
        builder.finish(format)
    }
}
