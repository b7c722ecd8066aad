//! Adds the optimizer's moments and steps to a model's view, for `--model --optimizer`.

use std::path::Path;

use reshardcheck_formats::model_view::ModelView;
use reshardcheck_formats::model_view::optimizer::{OptimizerError, StateRequest};
use reshardcheck_formats::{Opened, Part};
use reshardcheck_models::ModelConfig;
use reshardcheck_support::text::{counted, quoted};

use super::choice::Reading;
use super::contents::Contents;
use super::error::WeightsError;

/// A model that has been opened, and whose optimizer is wanted.
pub(super) struct TrainedModel<'a> {
    pub(super) path: &'a Path,
    pub(super) part: Option<&'a Part>,
    pub(super) opened: &'a Opened,
    pub(super) config: &'a ModelConfig,
    pub(super) reading: &'a Reading,
}

impl TrainedModel<'_> {
    /// Adds the state to `view`, and says in `contents` what of the optimizer was not read.
    pub(super) fn add_optimizer(
        &self,
        view: &mut ModelView,
        contents: &mut Contents,
    ) -> Result<(), WeightsError> {
        let request = StateRequest {
            part: self.part,
            model: self.opened,
            config: Some(self.config),
            unflattens: true,
            limits: self.reading.limits,
        };
        let state = request.read().map_err(|reason| self.failure(reason))?;
        let any_step = format!("{}.step", self.config.embedding_name());
        if !state.has_steps() && self.reading.names.selects(&any_step) {
            return Err(WeightsError::NoSteps(self.path.to_owned()));
        }
        let added = state.add_to_view(view, self.opened, self.config);
        added.map_err(|reason| self.failure(reason))?;

        contents
            .unread
            .retain(|part| Some(part.name.as_str()) != state.part_beside);
        contents.warnings.extend(state.warnings());
        view.left_out.retain(|name| !state.has_read(name));
        let others = state.other_tensors();
        if let Some(first) = others.first() {
            contents.caveats.push(format!(
                "Only moments and steps were read of the optimizer, which has {}, such as {}.",
                counted(others.len(), "other tensor"),
                quoted(first)
            ));
        }
        Ok(())
    }

    fn failure(&self, reason: OptimizerError) -> WeightsError {
        match reason {
            OptimizerError::Open(error) => WeightsError::at(self.path)(error),
            reason => WeightsError::Optimizer {
                path: self.path.to_owned(),
                reason: reason.into(),
            },
        }
    }
}
