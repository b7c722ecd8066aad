//! Finds the mistakes in a description that its syntax does not show, such as a misspelt role.

use std::collections::BTreeSet;

use super::built_in::standard_modules;
use super::expression::Expression;
use super::inheritance::Mistake;
use super::{Description, RuleEntry};
use crate::Convention;
use crate::error::ModelError;
use crate::model::module::Scope;
use crate::naming::rule::Packing;

/// The names that every formula can read beside the dimensions.
const CONFIG_NAMES: [&str; 2] = ["config", "root"];

/// The description that a file gives, or its first mistake with the line.
pub(super) fn checked(text: &str, origin: &str) -> Result<Description, ModelError> {
    let mut description = Description {
        conventions: vec![Convention::Hf],
        modules: standard_modules().clone(),
        ..Description::default()
    };
    let applied = description.apply(text);
    let validated = applied.and_then(|()| {
        let description = &description;
        Validator { description, text }.run()
    });
    match validated {
        Ok(()) => Ok(description),
        Err(Mistake { message, position }) => Err(ModelError::BadDescription {
            origin: origin.to_owned(),
            line: 1 + text
                .bytes()
                .take(position)
                .filter(|&byte| byte == b'\n')
                .count(),
            message,
        }),
    }
}

struct Validator<'a> {
    description: &'a Description,
    text: &'a str,
}

impl Validator<'_> {
    fn require(&self, holds: bool, word: &str, message: String) -> Result<(), Mistake> {
        match holds {
            true => Ok(()),
            false => Err(Mistake::at(self.text, word, message)),
        }
    }

    fn run(&self) -> Result<(), Mistake> {
        let description = self.description;
        let has_type = !description.model_type.is_empty();
        self.require(has_type, "", "it has no model_type".to_owned())?;
        let saved = description.names.get(&Convention::Hf);
        let saved = saved.map_or(&[][..], |table| &table.rules);
        self.require(
            !saved.is_empty(),
            "",
            "it has no rules in [names.hf]".to_owned(),
        )?;
        self.dimensions()?;
        for condition in description.layer_kinds.values() {
            self.formula(condition, &["layer", "sparse"])?;
        }
        for formula in description.tiny.values() {
            self.formula(formula, &["ranks"])?;
        }
        for rule in description.names.values().flat_map(|table| &table.rules) {
            self.rule(rule)?;
        }
        let mut roles = saved.iter().flat_map(|rule| &rule.holds);
        roles.try_for_each(|role| self.module(role))
    }

    fn formula(&self, formula: &Expression, own_names: &[&str]) -> Result<(), Mistake> {
        formula.names().iter().try_for_each(|name| {
            let is_known = self.description.dimensions.contains_key(name)
                || CONFIG_NAMES.contains(&&**name)
                || own_names.contains(&&**name);
            let message = format!("{:?} uses {name:?}, which is no dimension", formula.text());
            self.require(is_known, formula.text(), message)
        })
    }

    fn dimensions(&self) -> Result<(), Mistake> {
        let dimensions = &self.description.dimensions;
        for (name, dimension) in dimensions {
            let has_source = dimension.spellings().next().is_some() || dimension.value.is_some();
            let message = format!("the dimension {name:?} needs a field, a flag or a value");
            self.require(has_source, name, message)?;
            let mut formula = dimension.value.iter();
            formula.try_for_each(|formula| self.formula(formula, &[]))?;
        }
        let ordered: BTreeSet<&str> = self.description.dimension_order().into_iter().collect();
        dimensions.keys().try_for_each(|name| {
            let message = format!("the value of the dimension {name:?} depends on itself");
            self.require(ordered.contains(&**name), name, message)
        })
    }

    fn rule(&self, rule: &RuleEntry) -> Result<(), Mistake> {
        let key = &rule.key;
        self.require(
            !rule.holds.is_empty(),
            key,
            format!("{key:?} holds no module"),
        )?;
        for role in rule.holds.iter().chain(&rule.beside) {
            let is_known = self.description.modules.contains_key(role);
            self.require(is_known, role, format!("{role:?} is no module's role"))?;
        }
        let [first, others @ ..] = &rule.holds[..] else {
            return Ok(());
        };
        let form = |role: &String| {
            let module = &self.description.modules[role];
            (module.scope(), module.shape.as_ref().map(Vec::len))
        };
        let are_alike = others.iter().all(|role| form(role) == form(first));
        let message = format!("{key:?} holds modules that differ in their place or their axes");
        self.require(are_alike, key, message)?;
        let has_groups = rule.groups.is_some() == (rule.packing == Packing::Grouped);
        let message =
            format!("{key:?} must have both packing = \"grouped\" and groups, or neither");
        self.require(has_groups, key, message)?;
        (rule.groups.iter()).try_for_each(|groups| self.formula(groups, &[]))
    }

    fn module(&self, role: &str) -> Result<(), Mistake> {
        let module = &self.description.modules[role];
        let has_shape = module.shape.as_ref().is_some_and(|shape| !shape.is_empty());
        self.require(has_shape, role, format!("the module {role:?} has no shape"))?;
        let is_counted_once = module.count.is_none() || module.scope() == Scope::Start;
        let message = format!("the module {role:?} has a count, so it cannot have `per` too");
        self.require(is_counted_once, role, message)?;
        if let Some(kind) = &module.on {
            let is_known = self.description.layer_kinds.contains_key(kind);
            self.require(is_known, kind, format!("{kind:?} is not in [layer_kinds]"))?;
        }
        (module.formulas()).try_for_each(|formula| self.formula(formula, &[]))
    }
}

impl Description {
    /// The dimensions, each after those that its value uses. Those in a circle are left out.
    pub(crate) fn dimension_order(&self) -> Vec<&str> {
        let mut order: Vec<&str> = Vec::new();
        loop {
            let placed = order.len();
            for (name, dimension) in &self.dimensions {
                let mut used = dimension.value.iter().flat_map(Expression::names);
                let is_ready = used
                    .all(|other| order.contains(&&**other) || !self.dimensions.contains_key(other));
                if is_ready && !order.contains(&&**name) {
                    order.push(name);
                }
            }
            if order.len() == placed {
                return order;
            }
        }
    }
}
