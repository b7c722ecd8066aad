//! A rule: one key of a state dict, and the modules that its tensor holds.

use std::borrow::Cow;

use crate::Variant;
use crate::module::{Division, Module, Parameter};

/// In its key `{L}` is the layer, `{E}` the expert, and `{P}` is `weight` or `bias`. Where a key lacks the
/// number that its modules need, the tensor has a leading axis for it. Tables leave out the layer's prefix
/// and a final `.{P}`.
#[derive(Clone, Debug)]
pub struct KeyRule {
    pub(crate) key: Cow<'static, str>,
    pub modules: &'static [Module],
    pub(crate) packing: Packing,
    /// The key does not end in `.weight`.
    is_bare: bool,
    /// Stored as [in, out].
    pub(crate) is_transposed: bool,
    /// Stored as a matrix, whatever axes it has.
    pub is_reshaped: bool,
    pub(crate) division: Division,
    /// The variant that it is written under. Every rule is read.
    pub(crate) variant: Option<Variant>,
    /// A module that the layer must have for it to be written.
    pub(crate) beside: Option<Module>,
}

/// How several modules share a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    /// All rows of the first, then all of the next. A rank holds its share of each.
    Joined,
    /// The same rows, of which a rank holds one run.
    JoinedAsOne,
    /// For each KV head in turn: its query heads, its key, its value.
    Grouped,
    /// Along an axis of their own.
    Stacked,
}

/// What fills the placeholders of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyAddress {
    pub layer: Option<u64>,
    pub expert: Option<u64>,
    pub parameter: Parameter,
}

impl KeyAddress {
    /// That of a weight outside the layers.
    pub(crate) const TOP: Self = Self {
        layer: None,
        expert: None,
        parameter: Parameter::Weight,
    };
}

pub(crate) const fn rule(key: &'static str, modules: &'static [Module]) -> KeyRule {
    KeyRule {
        key: Cow::Borrowed(key),
        modules,
        packing: Packing::Joined,
        is_bare: false,
        is_transposed: false,
        is_reshaped: false,
        division: modules[0].division(),
        variant: None,
        beside: None,
    }
}

/// The rules of some tables with their keys in full.
pub(crate) fn spelled_out(tables: &[&[KeyRule]], layer_prefix: &str) -> Vec<KeyRule> {
    let mut rules = tables.concat();
    for rule in &mut rules {
        if rule.modules[0].is_in_layer() {
            rule.key.to_mut().insert_str(0, layer_prefix);
        }
        if !rule.is_bare && !rule.key.contains("{P}") {
            rule.key.to_mut().push_str(".{P}");
        }
    }
    rules
}

impl KeyRule {
    pub(crate) const fn bare(mut self) -> Self {
        self.is_bare = true;
        self
    }

    pub(crate) const fn grouped(mut self) -> Self {
        self.packing = Packing::Grouped;
        self
    }

    pub(crate) const fn cut_as_one(mut self) -> Self {
        self.packing = Packing::JoinedAsOne;
        self
    }

    pub(crate) const fn stacked(mut self) -> Self {
        self.packing = Packing::Stacked;
        self
    }

    pub(crate) const fn transposed(mut self) -> Self {
        self.is_transposed = true;
        self
    }

    pub(crate) const fn reshaped(mut self) -> Self {
        self.is_reshaped = true;
        self
    }

    pub(crate) const fn divided(mut self, division: Division) -> Self {
        self.division = division;
        self
    }

    pub(crate) const fn under(mut self, variant: Variant) -> Self {
        self.variant = Some(variant);
        self
    }

    pub(crate) const fn beside(mut self, module: Module) -> Self {
        self.beside = Some(module);
        self
    }

    pub(crate) fn has_layer_axis(&self) -> bool {
        self.modules[0].is_in_layer() && !self.key.contains("{L}")
    }

    pub fn has_expert_axis(&self) -> bool {
        self.modules[0].is_expert() && !self.key.contains("{E}")
    }

    pub(crate) fn can_hold(&self, parameter: Parameter) -> bool {
        parameter == Parameter::Weight || self.key.contains("{P}")
    }

    /// Whether a rank holds a share of each module, and not one run of the rows.
    pub fn is_cut_by_module(&self) -> bool {
        self.packing == Packing::Joined && self.division == Division::Rows
    }

    /// The axis that tensor parallelism cuts in a tensor with this many axes. `None` if ranks hold copies.
    pub fn cut_axis(&self, parameter: Parameter, axes: usize) -> Option<usize> {
        let from_the_end = match (self.division, parameter) {
            (Division::Copied, _) | (Division::Columns, Parameter::Bias) => return None,
            (Division::Rows, Parameter::Bias) => 1,
            (Division::Rows, _) => 2 - usize::from(self.is_transposed),
            (Division::Columns, _) => 1 + usize::from(self.is_transposed),
        };
        axes.checked_sub(from_the_end)
    }

    pub fn key_at(&self, address: KeyAddress) -> String {
        let number = |number: Option<u64>| number.unwrap_or_default().to_string();
        (self.key.replace("{L}", &number(address.layer)))
            .replace("{E}", &number(address.expert))
            .replace("{P}", address.parameter.name())
    }

    /// The inverse of [`Self::key_at`].
    pub fn address_of(&self, key: &str) -> Option<KeyAddress> {
        let mut address = KeyAddress::TOP;
        let mut template = &*self.key;
        let mut rest = key;
        while let Some((literal, after)) = template.split_once('{') {
            rest = rest.strip_prefix(literal)?;
            let (placeholder, after) = after.split_once('}')?;
            match placeholder {
                "L" => address.layer = Some(take_number(&mut rest)?),
                "E" => address.expert = Some(take_number(&mut rest)?),
                _ => address.parameter = take_parameter(&mut rest)?,
            }
            template = after;
        }
        (rest == template).then_some(address)
    }
}

/// No framework pads a number in a key, so `01` is not layer 1.
fn take_number(text: &mut &str) -> Option<u64> {
    let rest = text.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let digits = &text[..text.len() - rest.len()];
    *text = rest;
    let number: u32 = digits.parse().ok()?;
    (digits == "0" || !digits.starts_with('0')).then_some(number.into())
}

fn take_parameter(text: &mut &str) -> Option<Parameter> {
    let mut both = Parameter::BOTH.into_iter();
    let parameter = both.find(|parameter| text.starts_with(parameter.name()))?;
    *text = &text[parameter.name().len()..];
    Some(parameter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_its_address_back() {
        let rule = rule("layers.{L}.fc2.{P}{E}", &[Module::ExpertDown]);
        let address = KeyAddress {
            layer: Some(10),
            expert: Some(0),
            parameter: Parameter::Bias,
        };
        assert_eq!(rule.key_at(address), "layers.10.fc2.bias0");
        assert_eq!(rule.address_of("layers.10.fc2.bias0"), Some(address));
        for other in [
            "layers.01.fc2.bias0",
            "layers.1.fc2.bias",
            "layers.1.fc2.bias0_scale",
        ] {
            assert_eq!(rule.address_of(other), None, "{other}");
        }
    }
}
