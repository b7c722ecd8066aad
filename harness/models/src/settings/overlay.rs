//! Writes what the settings state over the fields of a config, and records what has no place there.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::arguments::Settings;
use super::family::Family;
use crate::configs::{Object, is_same};

/// Where the config comes from that settings are laid over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConfigOrigin {
    /// The config lies beside the settings, or the user gave it. It supplies the fields that they lack.
    Own,
    /// The config is another checkpoint's. It only shows which family's fields the settings are to be read as.
    Borrowed,
    /// There is no config, so that one is written from the settings.
    Absent,
}

/// A setting for which Hugging Face's model has no field.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Inexpressible {
    pub argument: &'static str,
    pub value: Value,
    /// Whether the checkpoint has other tensors than Hugging Face's model because of it.
    pub changes_tensors: bool,
}

pub(super) struct Overlay<'a> {
    pub(super) settings: &'a Settings,
    /// `None` for a family that the settings describe only in part.
    pub(super) family: Option<&'static Family>,
    pub(super) origin: ConfigOrigin,
    /// The language model's fields, in the standard form.
    pub(super) fields: Object,
    /// The path of each field that the settings state, and the argument that does.
    pub(super) stated: BTreeMap<String, &'static str>,
    pub(super) inexpressible: Vec<Inexpressible>,
}

impl Overlay<'_> {
    /// Those of `names` under which the config has a field, or should have it.
    fn holders(&self, names: &[&'static str]) -> Vec<&'static str> {
        let present = names
            .iter()
            .copied()
            .filter(|name| self.fields.contains_key(*name));
        let Some(family) = self.family else {
            return present.collect();
        };
        let Some(own) = family.fields().find(|field| names.contains(field)) else {
            return Vec::new();
        };
        let present: Vec<&str> = present.collect();
        if present.is_empty() {
            vec![own]
        } else {
            present
        }
    }

    pub(super) fn has_field(&self, name: &'static str) -> bool {
        !self.holders(&[name]).is_empty()
    }

    /// Sets the field that has one of `names`, and says whether the config has such a field.
    pub(super) fn state(
        &mut self,
        names: &[&'static str],
        value: impl Into<Value>,
        argument: &'static str,
    ) -> bool {
        let value = value.into();
        let holders = self.holders(names);
        for name in &holders {
            self.fields.insert((*name).to_owned(), value.clone());
            self.stated.insert((*name).to_owned(), argument);
        }
        !holders.is_empty()
    }

    /// Like [`Self::state`], for a field whose value is `fixed` in the families that lack it.
    pub(super) fn state_unless_fixed(
        &mut self,
        names: &[&'static str],
        value: Value,
        fixed: Value,
        argument: &'static str,
    ) {
        let is_fixed = is_same(&value, &fixed);
        if !self.state(names, value, argument) && !is_fixed {
            self.refuse(argument);
        }
    }

    /// Records that the settings agree with what the config has for a field.
    pub(super) fn confirm(&mut self, names: &[&'static str], argument: &'static str) {
        self.stated
            .extend(names.iter().map(|name| ((*name).to_owned(), argument)));
    }

    /// Sets a field that the settings allow several values for, but only if there is no config to choose one.
    pub(super) fn suggest(
        &mut self,
        names: &[&'static str],
        value: impl Into<Value>,
        argument: &'static str,
    ) {
        if self.origin == ConfigOrigin::Absent {
            self.state(names, value, argument);
        }
    }

    /// Records that the family cannot express an argument's value.
    pub(super) fn refuse(&mut self, argument: &'static str) {
        self.refuse_with(argument, false);
    }

    pub(super) fn refuse_with(&mut self, argument: &'static str, changes_tensors: bool) {
        let spelling = self.settings.spelling(argument);
        let is_new = self
            .inexpressible
            .iter()
            .all(|known| known.argument != spelling);
        if self.family.is_some() && is_new {
            self.inexpressible.push(Inexpressible {
                argument: spelling,
                value: self
                    .settings
                    .args
                    .get(argument)
                    .cloned()
                    .unwrap_or_default(),
                changes_tensors,
            });
        }
    }

    /// The first of `names` that the config has as a whole number.
    pub(super) fn count(&self, names: &[&str]) -> Option<u64> {
        names
            .iter()
            .find_map(|name| self.fields.get(*name)?.as_u64())
    }
}

impl fmt::Display for Inexpressible {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} = {}", self.argument, self.value)
    }
}
