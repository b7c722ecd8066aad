//! Matches the names of modules as PEFT does.

use fancy_regex::Regex;

use super::config_file::{AdapterConfigError, OneOrMany};

/// A set of modules, given by the ends of their names or by one pattern for the whole name.
pub(super) enum ModuleChoice {
    Endings(Vec<String>),
    Pattern(Regex),
}

impl ModuleChoice {
    pub(super) fn new(saved: OneOrMany<String>) -> Result<Self, AdapterConfigError> {
        Ok(match saved {
            OneOrMany::One(pattern) => Self::Pattern(compile("^(?:", &pattern, ")$")?),
            OneOrMany::Many(names) => Self::Endings(names),
        })
    }

    pub(super) fn covers(&self, module: &str) -> bool {
        match self {
            Self::Endings(names) => names.iter().any(|name| ends_with_parts(module, name)),
            Self::Pattern(pattern) => pattern.is_match(module).unwrap_or(false),
        }
    }
}

/// Whether the last parts of a dotted name are `ending`.
pub(super) fn ends_with_parts(name: &str, ending: &str) -> bool {
    name.strip_suffix(ending)
        .is_some_and(|start| start.is_empty() || start.ends_with('.'))
}

/// Whether a tensor or a module is, or lies in, a module whose name ends with `ending`.
pub(super) fn lies_in(name: &str, ending: &str) -> bool {
    format!(".{name}.").contains(&format!(".{ending}."))
}

pub(super) fn compile(
    before: &str,
    pattern: &str,
    after: &str,
) -> Result<Regex, AdapterConfigError> {
    Regex::new(&format!("{before}{pattern}{after}")).map_err(|cause| {
        AdapterConfigError::BadPattern {
            pattern: pattern.to_owned(),
            cause: Box::new(cause),
        }
    })
}

pub(super) fn first_match(numbers: &[(Regex, f64)], module: &str) -> Option<f64> {
    let found = numbers
        .iter()
        .find(|(pattern, _)| pattern.is_match(module).unwrap_or(false));
    found.map(|(_, number)| *number)
}
