//! Reads the dimensions of a description from the JSON of a config.

use std::collections::BTreeMap;

use reshardcheck_support::text::shortened;
use serde_json::{Map, Value};

use crate::description::{Description, Dimension, Variables};
use crate::error::ModelError;

/// No size of a real model comes near, and below it products of two sizes cannot overflow.
const LARGEST_SIZE: u64 = 1 << 24;

/// The dimensions of one config.
#[derive(Clone, Debug, Default)]
pub(crate) struct Dimensions {
    values: BTreeMap<String, u64>,
    /// The same values, and the config itself, for formulas to read.
    pub(crate) variables: Variables,
}

impl Dimensions {
    pub(crate) fn read(
        description: &Description,
        json: &Map<String, Value>,
    ) -> Result<Self, ModelError> {
        let mut dimensions = Self::of_config_alone(description, json);
        let reader = FieldReader { description, json };
        for name in description.dimension_order() {
            let value = reader.value(&description.dimensions[name], &dimensions.variables)?;
            dimensions.set(name, value);
        }
        Ok(dimensions)
    }

    /// No dimension yet, but `root` for the whole config and `config` for its language model's settings.
    pub(crate) fn of_config_alone(description: &Description, json: &Map<String, Value>) -> Self {
        let defaults = &description.defaults;
        let text = with_defaults(description.text_of(json), description.text_of(defaults));
        let mut dimensions = Self::default();
        dimensions.variables.set_json("config", &text);
        (dimensions.variables).set_json("root", &with_defaults(json, defaults));
        dimensions
    }

    pub(crate) fn set(&mut self, name: &str, value: u64) {
        self.values.insert(name.to_owned(), value);
        self.variables.set(name, value);
    }

    /// A dimension that the description lacks is 0.
    pub(crate) fn get(&self, name: &str) -> u64 {
        self.values.get(name).copied().unwrap_or(0)
    }
}

fn with_defaults(json: &Map<String, Value>, defaults: &Map<String, Value>) -> Map<String, Value> {
    let mut merged = defaults.clone();
    for (field, value) in json {
        let value = match (value, defaults.get(field)) {
            (Value::Object(own), Some(Value::Object(inner))) => with_defaults(own, inner).into(),
            _ => value.clone(),
        };
        merged.insert(field.clone(), value);
    }
    merged
}

impl Description {
    /// The language model's settings. Older configs of vision-language models have them at the top.
    pub(crate) fn text_of<'a>(&self, json: &'a Map<String, Value>) -> &'a Map<String, Value> {
        let section = self.text_section.as_ref();
        let nested = section.and_then(|section| json.get(section)?.as_object());
        nested.unwrap_or(json)
    }

    /// A plain name is a field of the language model. A name with dots is a path from the top of the config.
    pub(crate) fn field_in<'a>(
        &self,
        json: &'a Map<String, Value>,
        field: &str,
    ) -> Option<&'a Value> {
        let Some((first, rest)) = field.split_once('.') else {
            return self.text_of(json).get(field);
        };
        let start = match first {
            "root" => return json.get(rest),
            _ => json.get(first),
        };
        rest.split('.')
            .try_fold(start?, |value, name| value.get(name))
    }
}

struct FieldReader<'a> {
    description: &'a Description,
    json: &'a Map<String, Value>,
}

impl FieldReader<'_> {
    fn value(&self, dimension: &Dimension, known: &Variables) -> Result<u64, ModelError> {
        if let Some((field, value)) = self.stated(dimension) {
            return read_value(dimension, field, value);
        }
        match &dimension.value {
            Some(formula) => formula.count(known),
            None if dimension.flag.is_some() => Ok(0),
            None => Err(self.missing(dimension)),
        }
    }

    /// The field's value in the config, or its default if the config does not mention the field at all.
    fn stated<'s>(&'s self, dimension: &'s Dimension) -> Option<(&'s str, &'s Value)> {
        let found_in = |json| {
            let find = move |field| Some((field, self.description.field_in(json, field)?));
            dimension.spellings().filter_map(find)
        };
        let is_mentioned = found_in(self.json).next().is_some();
        let source = match is_mentioned || self.is_required(dimension) {
            true => self.json,
            false => &self.description.defaults,
        };
        found_in(source).find(|(_, value)| !value.is_null())
    }

    /// transformers 4 saved a nested config without the fields that had their defaults, so it requires none.
    fn is_required(&self, dimension: &Dimension) -> bool {
        dimension.required && self.description.text_section.is_none()
    }

    fn missing(&self, dimension: &Dimension) -> ModelError {
        let description = self.description;
        let dimensions = description.dimensions.values();
        let required = dimensions.filter_map(|it| {
            it.field
                .clone()
                .filter(|_| it.required && it.value.is_none())
        });
        ModelError::MissingField {
            model_type: description.model_type,
            field: dimension.spellings().next().unwrap_or_default().to_owned(),
            needed: required.collect(),
        }
    }
}

fn read_value(dimension: &Dimension, field: &str, value: &Value) -> Result<u64, ModelError> {
    let bad_field = |expected| ModelError::BadField {
        field: field.to_owned(),
        value: shortened(&value.to_string(), 40),
        expected,
    };
    if dimension.flag.is_some() {
        let flag = value.as_bool().map(u64::from);
        return flag.ok_or_else(|| bad_field("true or false"));
    }
    match value.as_u64() {
        Some(0) if !dimension.may_be_zero => Err(bad_field("1 or more")),
        Some(count) => within_limit(field, count, LARGEST_SIZE).map(|()| count),
        None => Err(bad_field("a whole number")),
    }
}

pub(crate) fn within_limit(what: &str, count: u64, limit: u64) -> Result<(), ModelError> {
    if count > limit {
        let what = what.to_owned();
        return Err(ModelError::TooLarge { what, count, limit });
    }
    Ok(())
}
