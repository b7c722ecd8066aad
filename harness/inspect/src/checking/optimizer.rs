//! Checks that a model's optimizer can resume it: that it has state, and that the state fits.

use reshardcheck_core::Limits;
use reshardcheck_formats::model_view::optimizer::{Misfit, OptimizerError, StateRequest};
use reshardcheck_formats::{Opened, Part};
use reshardcheck_models::ModelConfig;
use reshardcheck_support::text::{counted, quoted};

use super::finding::{CheckCause, CheckFinding};

/// What the optimizer of one model showed.
#[derive(Default)]
pub(super) struct OptimizerCheck {
    pub(super) finding: Option<CheckFinding>,
    /// The sentence that says why the moments were not compared with the parameters.
    pub(super) caveat: Option<String>,
}

pub(super) fn check_optimizer(part: &Part, model: &Opened, limits: Limits) -> OptimizerCheck {
    // Only an optimizer in a part of its own can need the config, to name its numbered parameters.
    let config_file = part
        .config
        .as_deref()
        .filter(|_| part.has_optimizer_beside());
    let config = config_file.and_then(|file| ModelConfig::read(file).ok());
    let request = StateRequest {
        part: Some(part),
        model,
        config: config.as_ref(),
        unflattens: false,
        limits,
    };
    let mut check = OptimizerCheck::default();
    match request.read() {
        Ok(state) => {
            let mut misfits = state.misfits(&model.checkpoint);
            misfits.retain(|misfit| !misfit.is_flattened());
            check.finding = misfit_finding(&misfits, state.part_beside.unwrap_or(&part.name));
        }
        // A loss scaler may rightly skip the first step, which leaves no state.
        Err(OptimizerError::Empty {
            part,
            step: Some(step @ 2..),
        }) => {
            let message = format!(
                "the optimizer in {} has no state at step {step}",
                quoted(&part)
            );
            check.finding = Some(CheckCause::OptimizerStateEmpty.because(message));
        }
        Err(reason @ OptimizerError::UnknownOrder(_)) if part.has_optimizer_beside() => {
            check.caveat = Some(format!(
                "The moments are not compared with their parameters: {reason}."
            ));
        }
        // Damage is reported with the optimizer's own part, and the other cases are no faults.
        Err(_) => {}
    }
    check
}

fn misfit_finding(misfits: &[Misfit], holder: &str) -> Option<CheckFinding> {
    let first = misfits.first()?;
    let message = format!(
        "the optimizer in {} has {} of another shape than the parameter: {} is {:?}, but its parameter is {:?}",
        quoted(holder),
        counted(misfits.len(), "moment"),
        quoted(&first.name),
        first.shape,
        first.parameter_shape
    );
    let mut finding = CheckCause::MomentsMisfit.because(message);
    finding.tensors = misfits.iter().map(|misfit| misfit.name.clone()).collect();
    Some(finding)
}
