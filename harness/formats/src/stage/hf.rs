//! Stages a case of whole tensors as a Hugging Face folder: one safetensors file, or several with an index.

use std::collections::BTreeMap;
use std::path::Path;

use reshardcheck_core::{Detail, Piece};
use reshardcheck_support::SystemError;
use serde_json::json;

use super::chunks::{self, Disagreeing};
use super::error::Unfit;
use super::output::{
    StagingPlan, require_safetensors_holds, write_file, write_json, write_safetensors,
};
use super::shards::JobShards;
use super::source::StagedSource;

pub(super) struct HfPlan<'a> {
    shards: &'a JobShards,
    files: Vec<Vec<&'a Piece>>,
    /// Whether a `config.json` says which tensors there must be, and of what shapes.
    has_config: bool,
    lacks_tensor: bool,
}

impl<'a> HfPlan<'a> {
    pub(super) fn new(source: &'a StagedSource, shards: &'a JobShards) -> Result<Self, Unfit> {
        let mut tensors = chunks::choose(source.fragments(), shards, Disagreeing::KeepOne)?;
        for (&name, pieces) in &mut tensors {
            let is_whole = |piece: &&Piece| piece.element_extent == piece.global_shape;
            let whole = pieces.iter().copied().find(is_whole);
            let whole = whole.ok_or_else(|| Unfit::Cut(name.to_owned()))?;
            require_safetensors_holds(whole)?;
            *pieces = vec![whole];
        }
        Ok(Self {
            shards,
            files: chunks::by_file(&tensors),
            has_config: source.case.model.is_some(),
            lacks_tensor: source.lacks_tensor(),
        })
    }

    fn has_index(&self) -> bool {
        self.files.len() > 1
    }

    fn file_name(&self, position: usize) -> String {
        if !self.has_index() {
            return "model.safetensors".to_owned();
        }
        format!(
            "model-{:05}-of-{:05}.safetensors",
            position + 1,
            self.files.len()
        )
    }
}

impl StagingPlan for HfPlan<'_> {
    fn shows_damage(&self) -> bool {
        let pieces = self.files.iter().flatten().filter(|it| !it.is_empty());
        let mut faults = pieces.filter_map(|piece| self.shards.fault(piece));
        self.lacks_tensor
            || faults.any(|fault| match fault {
                Detail::MissingShard | Detail::PayloadKeyMissing => {
                    self.has_config || self.has_index()
                }
                Detail::PayloadShapeMismatch => self.has_config,
                Detail::PayloadDtypeMismatch => false,
                _ => true,
            })
    }

    fn write(&self, folder: &Path) -> Result<(), SystemError> {
        let mut weight_map = BTreeMap::new();
        let mut total_size = 0;
        for (position, pieces) in self.files.iter().enumerate() {
            let file = self.file_name(position);
            let mut tensors = BTreeMap::new();
            for piece in pieces {
                let name = piece.logical_tensor_id.as_str();
                weight_map.insert(name, file.clone());
                if let Some(tensor) = self.shards.region(piece) {
                    total_size += tensor.bytes();
                    tensors.insert(name, tensor);
                }
            }
            write_file(&folder.join(file), self.shards.state(pieces[0]), |out| {
                write_safetensors(&tensors, BTreeMap::new(), out)
            })?;
        }
        if self.has_index() {
            let index = json!({"metadata": {"total_size": total_size}, "weight_map": weight_map});
            write_json(&folder.join("model.safetensors.index.json"), &index)?;
        }
        Ok(())
    }
}
