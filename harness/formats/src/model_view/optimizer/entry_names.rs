//! Finds the parameter and the kind of state in the name of an optimizer's entry.

/// The states that have one value for each element of their parameter.
pub(super) const MOMENTS: [&str; 4] =
    ["exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer"];
/// The state that counts a parameter's updates.
pub(super) const STEP: &str = "step";

/// The name of one state of one parameter, taken apart.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct EntryName<'a> {
    /// The keys that lead to the optimizer's state dict, each followed by a dot.
    pub(super) prefix: &'a str,
    /// The parameter's name, or its number.
    pub(super) parameter: &'a str,
    pub(super) state: &'static str,
}

impl<'a> EntryName<'a> {
    /// Reads PyTorch's `state.PARAMETER.exp_avg`, Megatron's `state.exp_avg.PARAMETER`, OLMo's
    /// `optim.PARAMETER.exp_avg`, and the bare `PARAMETER.exp_avg` that ZeRO's reader gives.
    pub(super) fn parse(name: &'a str) -> Option<Self> {
        let (prefix, rest) = split_prefix(name);
        let known = |word: &str| {
            MOMENTS
                .into_iter()
                .chain([STEP])
                .find(|&state| state == word)
        };
        let (first, after_first) = rest.split_once('.')?;
        let (before_last, last) = rest.rsplit_once('.')?;
        let (parameter, state) = match (known(last), known(first)) {
            (Some(state), _) => (before_last, state),
            (None, Some(state)) if !prefix.is_empty() => (after_first, state),
            _ => return None,
        };
        Some(Self {
            prefix,
            parameter,
            state,
        })
    }
}

fn split_prefix(name: &str) -> (&str, &str) {
    if let Some(rest) = name.strip_prefix("state.") {
        return ("", rest);
    }
    if let Some(dot) = name.find(".state.") {
        return (&name[..=dot], &name[dot + ".state.".len()..]);
    }
    match name.split_once('.') {
        Some((first, rest)) if first.starts_with("optim") => (&name[..=first.len()], rest),
        _ => ("", name),
    }
}

/// Whether an entry counts the steps of a whole optimizer or of a group, as those of Apex, Transformer
/// Engine and DeepSpeed do.
pub(super) fn is_shared_step(name: &str) -> bool {
    let words: Vec<&str> = name.rsplit('.').collect();
    matches!(
        words[..],
        ["common_step", ..] | [STEP, "optimizer", ..] | [STEP, _, "param_groups", ..]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stack_names_the_parameter_and_the_state() {
        for (name, prefix, parameter, state) in [
            ("state.3.exp_avg", "", "3", "exp_avg"),
            (
                "app.optim.state.model.norm.weight.step",
                "app.optim.",
                "model.norm.weight",
                "step",
            ),
            (
                "optimizer.state.exp_avg_sq.output.weight",
                "optimizer.",
                "output.weight",
                "exp_avg_sq",
            ),
            (
                "optim.blocks.0.w.exp_avg",
                "optim.",
                "blocks.0.w",
                "exp_avg",
            ),
            (
                "model.norm.weight.exp_avg",
                "",
                "model.norm.weight",
                "exp_avg",
            ),
        ] {
            let expected = EntryName {
                prefix,
                parameter,
                state,
            };
            assert_eq!(EntryName::parse(name), Some(expected));
        }
        for name in [
            "model.norm.weight",
            "step.weight",
            "optimizer.state.param.output.weight",
        ] {
            assert_eq!(EntryName::parse(name), None);
        }
    }
}
