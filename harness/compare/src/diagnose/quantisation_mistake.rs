//! Defines the mistakes that are particular to quantised tensors, and the message for each.

use std::fmt;

use reshardcheck_support::text::quoted;

/// A mistake in how a quantised tensor was written.
#[derive(Clone, Debug, PartialEq)]
pub enum QuantisationMistake {
    ScalesTransposed,
    ScalesReciprocal,
    ScalesDoubled,
    ScalesHalved,
    /// The scales are a copy of those of the named tensor, or of the first of them.
    ScalesCopiedFrom(String),
    /// The right scales are stored with the named tensor.
    ScalesStoredWith(String),
    NibblesSwapped,
    NibblesOfNeighbours,
    /// The rows of each head of this size are in the other rotary order.
    RotaryOrder(u64),
}

impl fmt::Display for QuantisationMistake {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let module = |name: &str| match name
            .strip_suffix(".weight")
            .and_then(|it| it.rsplit('.').next())
        {
            Some(module) => format!("{module} ({})", quoted(name)),
            None => quoted(name),
        };
        match self {
            Self::ScalesTransposed => write!(formatter, "the scales are transposed"),
            Self::ScalesReciprocal => {
                write!(formatter, "the scales are reciprocals of the right ones")
            }
            Self::ScalesDoubled => write!(formatter, "the scales are twice the right ones"),
            Self::ScalesHalved => write!(formatter, "the scales are half the right ones"),
            Self::ScalesCopiedFrom(other) => {
                write!(formatter, "the scales are those of {}", module(other))
            }
            Self::ScalesStoredWith(other) => write!(
                formatter,
                "its scales are stored as those of {}",
                module(other)
            ),
            Self::NibblesSwapped => write!(
                formatter,
                "the nibbles are swapped: the earlier value of each byte is in the high half"
            ),
            Self::NibblesOfNeighbours => write!(
                formatter,
                "each byte holds two neighbouring values, where GGUF pairs values that are 16 apart"
            ),
            Self::RotaryOrder(head) => write!(
                formatter,
                "rows are in the other rotary order: in each head of {head}, halves and pairs have changed places"
            ),
        }
    }
}
