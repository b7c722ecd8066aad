//! What can be wrong with a config, or with the sizes that it is to be cut at.

use std::path::PathBuf;

use reshardcheck_support::SystemError;
use reshardcheck_support::text::quoted;

use crate::{Convention, Module, Variant};

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error(transparent)]
    System(#[from] SystemError),
    #[error("{} is not a config: {cause}", path.display())]
    NotAConfig {
        path: PathBuf,
        cause: serde_json::Error,
    },
    #[error("the config has no \"model_type\"; supported are {}", supported.join(", "))]
    NoModelType { supported: Vec<&'static str> },
    #[error("model_type {} is unknown; supported are {}", quoted(model_type), supported.join(", "))]
    UnknownModelType {
        model_type: String,
        supported: Vec<&'static str>,
    },
    #[error("the config lacks {field:?}; one of {model_type} needs {}", needed.join(", "))]
    MissingField {
        model_type: &'static str,
        field: String,
        needed: Vec<String>,
    },
    #[error("the config's {field:?} is {value}, but must be {expected}")]
    BadField {
        field: String,
        value: String,
        expected: &'static str,
    },
    #[error("{origin}, line {line}: {message}")]
    BadDescription {
        origin: String,
        line: usize,
        message: String,
    },
    #[error(
        "the description's formula {} fails on this config: {cause}",
        quoted(formula)
    )]
    BadFormula { formula: String, cause: String },
    #[error("the description interleaves or stacks {} and {}, which differ in their rows", .0[0], .0[1])]
    UnequalRows([Module; 2]),
    #[error(
        "the description lists the tensors for {field} = {listed}, but the config has {given}; describe this config again"
    )]
    ListedForOtherConfig {
        field: String,
        listed: String,
        given: String,
    },
    #[error("{what} comes to {count}; at most {limit} are supported")]
    TooLarge {
        what: String,
        count: u64,
        limit: u64,
    },
    #[error("{divisor_name} ({divisor}) does not divide {name} ({size}); {}", divisors(*size))]
    NotDivisible {
        name: String,
        size: u64,
        divisor_name: &'static str,
        divisor: u64,
    },
    #[error(
        "{convention} has no {model_type}; supported are {}",
        listed(supported)
    )]
    NoSuchConvention {
        model_type: &'static str,
        convention: Convention,
        supported: Vec<Convention>,
    },
    #[error("{convention} is not cut by {name}; supported are {}", supported.join(", "))]
    NoSuchParallelism {
        convention: Convention,
        name: &'static str,
        supported: &'static [&'static str],
    },
    #[error("{variant} is a variant of {}, not of {convention}", variant.convention())]
    ForeignVariant {
        variant: Variant,
        convention: Convention,
    },
    #[error("{convention} needs {requirement}")]
    Unmet {
        convention: Convention,
        requirement: &'static str,
    },
    #[error("no small model has the same equal sizes and divisors as this config")]
    CannotShrink,
    #[error("{convention} has no place for {}", quoted(weight))]
    Unplaced {
        convention: Convention,
        weight: String,
    },
}

/// Fails, naming both numbers, unless `divisor` divides `size`.
pub(crate) fn divides(
    divisor_name: &'static str,
    divisor: u64,
    name: &str,
    size: u64,
) -> Result<(), ModelError> {
    if size.is_multiple_of(divisor) {
        return Ok(());
    }
    Err(ModelError::NotDivisible {
        name: name.to_owned(),
        size,
        divisor_name,
        divisor,
    })
}

fn listed<T: ToString>(items: &[T]) -> String {
    let names: Vec<String> = items.iter().map(T::to_string).collect();
    names.join(", ")
}

fn divisors(size: u64) -> String {
    let divides = |number: &u64| size.is_multiple_of(*number);
    let smallest: Vec<u64> = (1..=size.min(1024)).filter(divides).take(12).collect();
    format!("sizes that do include {}", listed(&smallest))
}
