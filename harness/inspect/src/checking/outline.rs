//! The names and shapes of a part's tensors, as they would be if none were quantised.

use std::collections::{HashMap, HashSet};

use reshardcheck_core::{Checkpoint, Dtype, LogicalTensor};
use reshardcheck_formats::Opened;
use reshardcheck_formats::model_view::{ModelView, Unaccounted, UnaccountedReason, ViewError};
use reshardcheck_models::name_guesses::unpacked_name;
use reshardcheck_models::{Convention, ModelConfig};

/// The dtype that marks a packed weight in an outline. Its shape is of the quantiser's choosing.
const PACKED: Dtype = Dtype::Uint8;

/// A part without its chunks, in which each packed weight has the name of the plain one.
pub(super) struct Outline(pub(super) Opened);

impl Outline {
    pub(super) fn of(opened: &Opened) -> Self {
        let stored = &opened.checkpoint.tensors;
        let names: HashSet<&str> = stored.iter().map(|it| it.name.as_str()).collect();
        let mut tensors = Vec::with_capacity(stored.len());
        for tensor in stored {
            let plain_name = unpacked_name(&tensor.name).filter(|it| !names.contains(&**it));
            // bitsandbytes can keep its packed bytes in a float dtype.
            let is_packed = plain_name.is_some()
                || !tensor.dtype.is_float()
                || tensor.dtype == Dtype::Float4E2m1fnX2
                || names.contains(format!("{}.absmax", tensor.name).as_str());
            let dtype = if is_packed && !tensor.shape.contains(&0) {
                PACKED
            } else {
                Dtype::Float32
            };
            let name = plain_name.unwrap_or_else(|| tensor.name.clone());
            tensors.push(LogicalTensor::new(name, dtype, &tensor.shape));
        }
        Self(Opened {
            format: opened.format,
            checkpoint: Checkpoint {
                files: opened.checkpoint.files.clone(),
                tensors,
                ..Checkpoint::default()
            },
            convention: opened.convention,
            sizes: opened.sizes.clone(),
            args: opened.args.clone(),
            ..Opened::default()
        })
    }

    /// Returns the outline as a model, in which no packed weight is misshapen.
    ///
    /// A fused tensor of a wrong shape holds none of its weights in a plain view. Here it is reported once, as
    /// unaccounted, and its weights are not reported as missing too.
    pub(super) fn view(
        mut self,
        model: &ModelConfig,
        convention: Option<Convention>,
    ) -> Result<ModelView, ViewError> {
        let mut view = ModelView::of(&self.0, model, convention)?;
        let mut expected_shapes = HashMap::new();
        for tensor in &view.unaccounted {
            if let UnaccountedReason::OtherShape { expected, .. } = &tensor.reason {
                expected_shapes.insert(tensor.name.clone(), (expected.clone(), tensor.clone()));
            }
        }
        if !expected_shapes.is_empty() {
            let mut misshapen: Vec<Unaccounted> = Vec::new();
            for tensor in &mut self.0.checkpoint.tensors {
                if let Some((shape, fault)) = expected_shapes.remove(&tensor.name) {
                    tensor.shape = shape;
                    misshapen.extend((tensor.dtype != PACKED).then_some(fault));
                }
            }
            view = ModelView::of(&self.0, model, convention)?;
            view.unaccounted.extend(misshapen);
        }
        let tensors = view.checkpoint.tensors.iter();
        let packed = tensors.filter(|it| it.dtype == PACKED).map(|it| &it.name);
        let packed: HashSet<&String> = packed.collect();
        view.misshapen.retain(|it| !packed.contains(&it.name));
        Ok(view)
    }
}
