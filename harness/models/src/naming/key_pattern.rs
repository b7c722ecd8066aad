//! A key with places for the numbers of a layer and an expert, such as `layers.{layer}.experts.{expert}.w1`.

use std::ops::Range;

use crate::model::module::Parameter;

/// What tells one tensor of a rule from its others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyAddress {
    /// The number in the module's list: the decoder's layers, or the blocks of a vision tower.
    pub layer: Option<u64>,
    pub expert: Option<u64>,
    pub parameter: Parameter,
}

impl KeyAddress {
    /// The address of a weight outside the layers.
    pub(crate) const TOP: Self = Self {
        layer: None,
        expert: None,
        parameter: Parameter::Weight,
    };
}

/// How the number in a key follows from the number of the layer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Numbering {
    /// The layers that the key is for.
    pub(crate) layers: Range<u64>,
    /// The number that the first of those layers has in the key.
    pub(crate) first: u64,
    /// How far apart the numbers of two neighbouring layers are.
    pub(crate) step: u64,
}

impl Numbering {
    /// Each of these layers has its place among them as its number.
    pub(crate) fn counting(layers: Range<u64>) -> Self {
        Self {
            layers,
            first: 0,
            step: 1,
        }
    }

    fn number_of(&self, layer: u64) -> u64 {
        self.first + (layer - self.layers.start) * self.step
    }

    fn layer_of(&self, number: u64) -> Option<u64> {
        let distance = number.checked_sub(self.first)?;
        let layer = self.layers.start + distance / self.step;
        distance.is_multiple_of(self.step).then_some(layer)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct KeyPattern {
    /// The key, with `{layer}` and `{expert}` for the numbers.
    pub(crate) text: String,
    pub(crate) numbering: Numbering,
}

impl KeyPattern {
    pub(crate) fn has_layer_number(&self) -> bool {
        self.text.contains("{layer}")
    }

    pub(crate) fn has_expert_number(&self) -> bool {
        self.text.contains("{expert}")
    }

    pub(crate) fn key_at(&self, address: KeyAddress) -> String {
        let layer = address.layer.map(|layer| self.numbering.number_of(layer));
        let number = |number: Option<u64>| number.unwrap_or_default().to_string();
        (self.text.replace("{layer}", &number(layer))).replace("{expert}", &number(address.expert))
    }

    /// The inverse of [`Self::key_at`]. The layer that it gives may be one that the model lacks.
    pub(crate) fn address_of(&self, key: &str, parameter: Parameter) -> Option<KeyAddress> {
        let mut address = KeyAddress {
            parameter,
            ..KeyAddress::TOP
        };
        let mut template = &*self.text;
        let mut rest = key;
        while let Some((literal, after)) = template.split_once('{') {
            rest = rest.strip_prefix(literal)?;
            let (placeholder, after) = after.split_once('}')?;
            let number = take_number(&mut rest)?;
            match placeholder {
                "layer" => address.layer = Some(self.numbering.layer_of(number)?),
                _ => address.expert = Some(number),
            }
            template = after;
        }
        (rest == template).then_some(address)
    }

    /// What [`without_digits`] gives for each key of the pattern.
    pub(crate) fn without_digits(&self) -> String {
        without_digits(&self.text.replace("{layer}", "").replace("{expert}", ""))
    }
}

/// The part of a key that is the same in every layer and expert.
pub(crate) fn without_digits(key: &str) -> String {
    key.replace(|letter: char| letter.is_ascii_digit(), "")
}

/// No framework pads a number in a key, so `01` is not layer 1.
fn take_number(text: &mut &str) -> Option<u64> {
    let rest = text.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let digits = &text[..text.len() - rest.len()];
    *text = rest;
    let number: u32 = digits.parse().ok()?;
    (digits == "0" || !digits.starts_with('0')).then_some(number.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: KeyAddress = KeyAddress {
        layer: Some(10),
        expert: Some(0),
        parameter: Parameter::Bias,
    };

    fn pattern(numbering: Numbering) -> KeyPattern {
        let text = "layers.{layer}.fc2.bias{expert}".to_owned();
        KeyPattern { text, numbering }
    }

    #[test]
    fn a_key_gives_its_address_back() {
        let pattern = pattern(Numbering::counting(0..12));
        let address_of = |key| pattern.address_of(key, Parameter::Bias);
        assert_eq!(pattern.key_at(ADDRESS), "layers.10.fc2.bias0");
        assert_eq!(address_of("layers.10.fc2.bias0"), Some(ADDRESS));
        for other in [
            "layers.01.fc2.bias0",
            "layers.1.fc2.bias",
            "layers.1.fc2.bias0_scale",
        ] {
            assert_eq!(address_of(other), None, "{other}");
        }
    }

    #[test]
    fn the_second_block_of_each_layer_has_the_odd_numbers() {
        let pattern = pattern(Numbering {
            layers: 0..12,
            first: 1,
            step: 2,
        });
        let address_of = |key| pattern.address_of(key, Parameter::Bias);
        assert_eq!(pattern.key_at(ADDRESS), "layers.21.fc2.bias0");
        assert_eq!(address_of("layers.21.fc2.bias0"), Some(ADDRESS));
        assert_eq!(address_of("layers.20.fc2.bias0"), None);
    }

    #[test]
    fn prediction_layers_count_from_zero() {
        let key = pattern(Numbering::counting(10..11)).key_at(ADDRESS);
        assert_eq!(key, "layers.0.fc2.bias0");
    }
}
