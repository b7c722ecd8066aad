//! Defines the causes of a wrong tensor, and the message for each.

use std::fmt;

use reshardcheck_support::text::{counted, quoted};

use super::arithmetic::ArithmeticMistake;
use super::fills::Filler;
use super::grid::Direction;
use super::quantisation_mistake::QuantisationMistake;
use super::tensor_part::TensorPart;

/// The reason why a tensor, or a part of it, is wrong.
#[derive(Clone, Debug)]
pub enum Cause {
    Arithmetic(&'static ArithmeticMistake),
    Filled {
        fill: Filler,
        part: TensorPart,
        /// The number of filled elements, or `None` if all of `part` is filled.
        count: Option<u64>,
    },
    /// The whole tensor equals the right tensor of this other name.
    Twin(String),
    Moved(Displacement),
    Swapped(Displacement),
    ManyMoved {
        first: Vec<Displacement>,
        more: usize,
        is_permutation: bool,
    },
    /// This many elements hold each other's values, in no order that has a name.
    Shuffled(u64),
    Transposed,
    /// Within each group of `group` rows or columns, two halves became interleaved pairs, or the
    /// reverse.
    Interleaved {
        direction: Direction,
        group: u64,
        is_rotary: bool,
    },
    OnlyShape,
    PaddingKeptAsData,
    Repeated(u64),
    ExtraPart(TensorPart),
    MissingPart(TensorPart),
    OnlyFirst(u64),
    /// One region of the tensor was expected, and the whole tensor was written.
    Uncut,
    /// A target's padding, which should be zero, was never written.
    PaddingUnwritten,
    PaddingCopied,
    PaddingHoldsData,
    InModel(ModelMistake),
    Quantisation(QuantisationMistake),
}

/// Says that the part `here` holds the values that belong at `there`.
#[derive(Clone, Debug)]
pub struct Displacement {
    pub(super) here: TensorPart,
    pub(super) there: TensorPart,
    /// The name of the tensor that `there` is in, or `None` if it is the wrong tensor itself.
    pub(super) origin: Option<String>,
    /// The number of slices of a stack that each have this displacement, or 1 if it occurs once.
    pub(super) slices: u64,
}

/// A cause restated in terms of a transformer's layers and modules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ModelMistake {
    Renumbered {
        /// The thing that is numbered, which is "layer" or "expert".
        unit: &'static str,
        own: u64,
        held: u64,
    },
    QkvNotUngrouped {
        own: String,
        held: String,
    },
    QkvRegrouped,
    ModulesSwapped {
        own: String,
        held: String,
    },
    GateAndUpSwapped,
    GateAndUpMixed,
    HeadTied,
    VocabularyPaddingKept,
}

impl Displacement {
    pub(super) fn reversed(self) -> Self {
        Self {
            here: self.there,
            there: self.here,
            ..self
        }
    }

    fn scope(&self) -> String {
        match self.slices {
            1 => String::new(),
            slices => format!("in each of its {slices} slices, "),
        }
    }
}

impl fmt::Display for Displacement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} hold {}", self.here, self.there)?;
        match &self.origin {
            Some(origin) => write!(formatter, " of {}", quoted(origin)),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::Arithmetic(mistake) => mistake.cause.to_owned(),
            Self::Filled { fill, part, count } => filled(*fill, part, *count),
            Self::Twin(other) => format!("it holds the values of tensor {}", quoted(other)),
            Self::Moved(moved) => format!("{}{moved}", moved.scope()),
            Self::Swapped(moved) => {
                let reverse = moved.clone().reversed();
                format!("{}{moved} and {reverse}: they are swapped", moved.scope())
            }
            Self::ManyMoved {
                first,
                more,
                is_permutation,
            } => many_moved(first, *more, *is_permutation),
            Self::Shuffled(count) => {
                format!(
                    "{count} elements hold values from elsewhere in this tensor, in no simple order"
                )
            }
            Self::Transposed => "transposed: rows and columns have changed places".to_owned(),
            Self::Interleaved {
                direction,
                group,
                is_rotary: true,
            } => format!(
                "{} are in the other rotary order: in each head of {group}, halves and pairs have changed places",
                direction.name()
            ),
            Self::Interleaved {
                direction, group, ..
            } => format!(
                "{} are in another order: in each group of {group}, halves and interleaved pairs have changed places",
                direction.name()
            ),
            Self::OnlyShape => "the bytes are right and only the shape is wrong".to_owned(),
            Self::PaddingKeptAsData => "source padding leaked, and was kept as data".to_owned(),
            Self::Repeated(copies) => {
                format!("it holds the whole tensor {copies} times over, as if replicas were joined")
            }
            Self::ExtraPart(part) => format!("{part} are extra, and the others are right"),
            Self::MissingPart(part) => format!("{part} are missing, and the others are right"),
            Self::OnlyFirst(count) => {
                format!("it holds only the first {}", counted(*count, "element"))
            }
            Self::Uncut => "it holds the whole tensor, and not its own region of it".to_owned(),
            Self::PaddingUnwritten => "the padding was never written".to_owned(),
            Self::PaddingCopied => "source padding leaked into the target's padding".to_owned(),
            Self::PaddingHoldsData => "the padding holds tensor data".to_owned(),
            Self::InModel(mistake) => mistake.to_string(),
            Self::Quantisation(mistake) => mistake.to_string(),
        };
        formatter.write_str(&text)
    }
}

fn filled(fill: Filler, part: &TensorPart, count: Option<u64>) -> String {
    let part = match count {
        Some(count) => format!("{} within {part}", counted(count, "element")),
        None => part.to_string(),
    };
    match fill {
        Filler::SourcePadding => format!("source padding leaked into {part}"),
        Filler::Zero => format!("{part} left as zeros"),
        Filler::Poison => format!("{part} never written, and still holding the kit's poison"),
    }
}

fn many_moved(first: &[Displacement], more: usize, is_permutation: bool) -> String {
    let examples: Vec<String> = first.iter().map(ToString::to_string).collect();
    let mut text = first[0].scope() + &examples.join(", ");
    if more > 0 {
        text += &format!(", and so on in {}", counted(more, "more place"));
    }
    if is_permutation {
        text += ": the right values in another order";
    }
    text
}

impl fmt::Display for ModelMistake {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Renumbered { unit, own, held } => {
                write!(formatter, "{unit} {own} holds {unit} {held}")
            }
            Self::QkvNotUngrouped { own, held } => {
                write!(
                    formatter,
                    "{own} holds rows of {held}: QKV was not ungrouped"
                )
            }
            Self::QkvRegrouped => write!(
                formatter,
                "the heads of Q, K and V are grouped in another way"
            ),
            Self::ModulesSwapped { own, held } => write!(formatter, "{own} and {held} are swapped"),
            Self::GateAndUpSwapped => write!(formatter, "gate and up are swapped"),
            Self::GateAndUpMixed => write!(
                formatter,
                "gate and up are mixed, as when fused pieces are joined or cut as one"
            ),
            Self::HeadTied => write!(
                formatter,
                "the head and the embedding are tied, and should not be"
            ),
            Self::VocabularyPaddingKept => write!(formatter, "vocabulary padding was kept"),
        }
    }
}
