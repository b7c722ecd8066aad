//! The dtype of an export, and how it is cut into files.

use reshardcheck_case::{Target, to_canonical_json};
use reshardcheck_compare::Cast;
use reshardcheck_core::{Checkpoint, Detail, Dtype, LogicalTensor, Refusal};
use reshardcheck_engine::Rounding;
use reshardcheck_models::name_guesses::{is_buffer, is_quantisation_data};
use reshardcheck_support::text::quoted;
use serde_json::{Map, Value, json};

use crate::weights::diff::has_non_finite;

pub(super) const INDEX_FILE: &str = "model.safetensors.index.json";

#[derive(Clone, Copy, Default)]
pub(super) struct ExportForm {
    /// The dtype that weights of 16 bits or more are rounded to.
    pub(super) cast: Option<Cast>,
    /// The most bytes of tensors in one file. A larger tensor gets a file of its own.
    pub(super) largest_file: Option<u64>,
}

impl ExportForm {
    /// Returns the target and the index of an export that needs several files.
    pub(super) fn shards_of(&self, checkpoint: &Checkpoint) -> Option<(Target, Vec<u8>)> {
        let largest = self.largest_file?;
        let tensors = checkpoint.tensors.iter();
        let mut target =
            Target::merge(tensors.map(|tensor| (&*tensor.name, tensor.dtype, &*tensor.shape)));
        let mut sizes: Vec<u64> = Vec::new();
        let mut numbers = Vec::new();
        for piece in &target.fragments {
            let width = self.dtype_of(&piece.logical_tensor_id, piece.dtype).width() as u64;
            let bytes = piece
                .global_shape
                .iter()
                .fold(width, |bytes, side| bytes.saturating_mul(*side));
            match sizes.last_mut() {
                Some(size) if size.saturating_add(bytes) <= largest => *size += bytes,
                _ => sizes.push(bytes),
            }
            numbers.push(sizes.len());
        }
        if sizes.len() < 2 {
            return None;
        }
        let mut weight_map = Map::new();
        for (piece, number) in target.fragments.iter_mut().zip(numbers) {
            piece.payload_file = format!("model-{number:05}-of-{:05}.safetensors", sizes.len());
            weight_map.insert(piece.payload_key.clone(), piece.payload_file.clone().into());
        }
        let total = sizes.into_iter().fold(0, u64::saturating_add);
        let index = json!({"metadata": {"total_size": total}, "weight_map": weight_map});
        Some((target, to_canonical_json(&index)))
    }

    /// Makes a config, and each config in it, true of the export.
    pub(super) fn adjust_config(&self, config: &mut Map<String, Value>) {
        // This field names the source's file of weights, which the export does not have.
        config.remove("transformers_weights");
        let Some(cast) = self.cast else {
            return;
        };
        for (name, value) in config.iter_mut() {
            match value {
                Value::String(_) if name == "dtype" || name == "torch_dtype" => {
                    *value = cast.to_string().into()
                }
                Value::Object(inner)
                    if name.ends_with("_config") && name != "quantization_config" =>
                {
                    self.adjust_config(inner)
                }
                _ => {}
            }
        }
    }
}

impl Rounding for ExportForm {
    /// Quantised weights and their scales keep their dtypes, and so do buffers, which transformers keeps in float32.
    fn dtype_of(&self, name: &str, stored: Dtype) -> Dtype {
        match self.cast {
            Some(cast) if stored.width() > 1 && !is_buffer(name) && !is_quantisation_data(name) => {
                cast.applied_to(stored)
            }
            _ => stored,
        }
    }

    fn round(&self, tensor: &LogicalTensor, elements: &[u8]) -> Result<Vec<u8>, Refusal> {
        let cast = self.cast.expect("only a cast changes a dtype");
        let rounded = cast.round(tensor.dtype, elements);
        let count_non_finite = |dtype: Dtype, bytes: &[u8]| {
            bytes
                .chunks_exact(dtype.width())
                .filter(|element| has_non_finite(dtype, element))
                .count()
        };
        if has_non_finite(cast.dtype(), &rounded)
            && count_non_finite(cast.dtype(), &rounded) > count_non_finite(tensor.dtype, elements)
        {
            let why = format!(
                "tensor {} has values that are too large for {cast}",
                quoted(&tensor.name)
            );
            return Err(Detail::PayloadDtypeMismatch.because(why));
        }
        Ok(rounded)
    }
}
