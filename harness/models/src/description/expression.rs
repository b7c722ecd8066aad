//! The formulas in a description, such as `heads * head_dim`. They are Jinja expressions.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, LazyLock};

use minijinja::value::{Serde, Value};
use minijinja::{Environment, UndefinedBehavior};
use serde::Deserialize;

use crate::error::ModelError;

/// The functions that a formula can call. None of them can loop or build a large value.
const FUNCTIONS: [&str; 3] = ["len", "min", "max"];

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::empty();
    // A field that the config lacks is false, and so is anything inside it.
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.add_function("len", |list: Value| list.len().unwrap_or(0));
    environment.add_function("min", |one: i64, other: i64| one.min(other));
    environment.add_function("max", |one: i64, other: i64| one.max(other));
    environment
});

/// A formula that has been parsed.
#[derive(Clone, Deserialize)]
#[serde(try_from = "Spelling")]
pub(crate) struct Expression {
    text: String,
    /// The names of the variables that it reads.
    names: BTreeSet<String>,
    compiled: Arc<minijinja::Expression<'static, 'static>>,
}

/// The ways to write a formula in TOML.
#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a formula in quotes, a whole number, true or false"
)]
enum Spelling {
    Formula(String),
    Number(u64),
    Truth(bool),
}

/// The values of the names in a formula.
#[derive(Clone, Debug, Default)]
pub(crate) struct Variables(BTreeMap<String, Value>);

impl TryFrom<Spelling> for Expression {
    type Error = String;

    fn try_from(spelling: Spelling) -> Result<Self, String> {
        let text = match spelling {
            Spelling::Formula(text) => text,
            Spelling::Number(number) => number.to_string(),
            Spelling::Truth(truth) => truth.to_string(),
        };
        match ENVIRONMENT.compile_expression_owned(text.clone()) {
            Ok(compiled) => Ok(Self {
                text,
                names: (compiled.undeclared_variables(false).into_iter())
                    .filter(|name| !FUNCTIONS.contains(&name.as_str()))
                    .collect(),
                compiled: Arc::new(compiled),
            }),
            Err(error) => Err(format!("{text:?} is no formula: {}", cause_of(&error))),
        }
    }
}

impl Expression {
    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn names(&self) -> &BTreeSet<String> {
        &self.names
    }

    /// The formula's value as a count. True is 1, and false or an absent field is 0.
    pub(crate) fn count(&self, variables: &Variables) -> Result<u64, ModelError> {
        let value = self.value(variables)?;
        if !value.is_true() {
            return Ok(0);
        }
        let count = u64::try_from(value.clone());
        count.map_err(|_| self.failure(format!("{value} is no whole number of 0 or more")))
    }

    pub(crate) fn holds(&self, variables: &Variables) -> Result<bool, ModelError> {
        Ok(self.value(variables)?.is_true())
    }

    /// The formula's value for a field of a config. An absent field gives null.
    pub(crate) fn json(&self, variables: &Variables) -> Result<serde_json::Value, ModelError> {
        let json = serde_json::to_value(self.value(variables)?);
        json.map_err(|error| self.failure(error.to_string()))
    }

    fn value(&self, variables: &Variables) -> Result<Value, ModelError> {
        let lookup = |name: &String| Some((name.clone(), variables.0.get(name)?.clone()));
        let used = self.names.iter().filter_map(lookup);
        let result = self.compiled.eval(Value::from_pairs(used));
        result.map_err(|error| self.failure(cause_of(&error)))
    }

    fn failure(&self, cause: String) -> ModelError {
        ModelError::BadFormula {
            formula: self.text.clone(),
            cause,
        }
    }
}

fn cause_of(error: &minijinja::Error) -> String {
    error
        .detail()
        .map_or_else(|| error.kind().to_string(), str::to_owned)
}

impl fmt::Debug for Expression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

impl Variables {
    pub(crate) fn set(&mut self, name: &str, count: u64) {
        self.0.insert(name.to_owned(), count.into());
    }

    pub(crate) fn set_json(&mut self, name: &str, json: &impl serde::Serialize) {
        self.0.insert(name.to_owned(), Serde(json).into());
    }
}
