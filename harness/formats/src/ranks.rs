//! The files of tensor-, pipeline- and expert-parallel ranks, read but not yet joined.

use std::collections::BTreeMap;

use reshardcheck_core::{Detail, Error};
use reshardcheck_models::{Arrangement, Convention};
use serde_json::{Map, Value};

use crate::builder::Builder;
use crate::stored::StoredTensor;
use crate::torch::{EntryContent, StateEntry};

/// All ranks of one save. None is missing, as far as the files show.
pub(crate) struct RankSet {
    pub(crate) convention: Convention,
    /// The parallel sizes, from `args` or else from the names of the files.
    pub(crate) sizes: Arrangement,
    /// Megatron's `args`, or Meta's `params.json`.
    pub(crate) args: Map<String, Value>,
    /// The content of `config.json`.
    pub(crate) config: Option<Map<String, Value>>,
    /// Whether SGLang saved the files, which have vLLM's names but not all of its cuts.
    pub(crate) is_sglangs: bool,
    pub(crate) ranks: Vec<RankState>,
}

/// What one rank holds of one virtual stage, under the names in its file.
#[derive(Default)]
pub(crate) struct RankState {
    pub(crate) tp: u64,
    pub(crate) pp: u64,
    pub(crate) ep: u64,
    pub(crate) vp: u64,
    pub(crate) tensors: BTreeMap<String, Held>,
}

/// A tensor, and the builder's index of the file that it is in.
#[derive(Clone, Debug)]
pub(crate) struct Held {
    pub(crate) file: usize,
    pub(crate) stored: StoredTensor,
}

impl RankState {
    /// Keeps a file's ordinary tensors for the join. Its other entries go straight to the builder.
    pub(crate) fn take(
        &mut self,
        entries: Vec<StateEntry>,
        file: usize,
        builder: &mut Builder,
    ) -> Result<(), Error> {
        for entry in entries {
            let EntryContent::Dense(stored) = entry.content else {
                entry.add_to(builder, file)?;
                continue;
            };
            if let Some(twin) = self
                .tensors
                .insert(entry.name.clone(), Held { file, stored })
            {
                let why = format!("it is also in {}", builder.file(twin.file));
                return Err(builder
                    .blame(file, &entry.name, Detail::ExtraShard.because(why))
                    .into());
            }
        }
        Ok(())
    }
}
