//! What `diff` found. Its JSON is this, field for field.

use std::collections::BTreeSet;
use std::fmt;

use reshardcheck_compare::diagnose::{Cause, ElementDifferences};
use reshardcheck_compare::{Rename, TensorValues};
use reshardcheck_core::{Digest, Dtype};
use reshardcheck_models::configs::ConfigComparison;
use reshardcheck_support::text::{counted, quoted};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::weights::contents::Contents;

#[derive(Default, Serialize)]
pub struct DiffReport {
    pub equal: bool,
    pub equal_tensors: usize,
    /// How many of the equal tensors are quantised on one side, and so equal only to within one step.
    pub within_one_step: usize,
    pub only_in_a: Vec<String>,
    pub only_in_b: Vec<String>,
    pub different: Vec<Difference>,
    /// Where the values of tensors that one side alone has are on the other.
    pub traced: Vec<TracedTensor>,
    pub different_values: Vec<ValueDifference>,
    /// Entries that are no tensors and are on one side only or cannot be compared, and tensors that
    /// a saved digest passed over.
    pub not_compared: BTreeSet<String>,
    /// `None` without `--model`, and if a side has no config or settings of its own.
    pub config: Option<ConfigComparison>,
    pub hints: Vec<Hint>,
    pub a: Contents,
    pub b: Contents,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum DiffSide {
    A,
    B,
}

pub struct Difference {
    pub name: String,
    pub(super) a: TensorHeading,
    pub(super) b: TensorHeading,
    pub(super) kind: DifferenceKind,
    pub(super) causes: Vec<Cause>,
}

#[derive(Clone, Serialize)]
pub(super) struct TensorHeading {
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<u64>,
    /// The tensor's digest, which is worked out only on request.
    pub(super) sha256: Option<Digest>,
}

pub(super) enum DifferenceKind {
    DtypeOrShape,
    /// The dtypes differ, and the wider tensor rounds to the narrower.
    OnlyDtype,
    Digests,
    Elements(Box<ElementDifferences>),
    /// A comparison other than that of the bits found this.
    Found(Box<dyn TensorFinding>),
}

/// What a comparison other than that of the bits found wrong with a tensor. It prints as the message.
pub(super) trait TensorFinding: fmt::Display + Send + Sync {
    /// The causes that the numbers show, as sentences.
    fn diagnosis(&self) -> Vec<String> {
        Vec::new()
    }
}

#[derive(Serialize)]
pub struct TracedTensor {
    pub name: String,
    pub side: DiffSide,
    #[serde(serialize_with = "as_texts")]
    pub(super) diagnosis: Vec<Cause>,
}

/// A step, a learning rate or another entry that is no tensor.
#[derive(Serialize)]
pub struct ValueDifference {
    pub name: String,
    pub a: String,
    pub b: String,
}

/// A flag that would explain some of the differences.
pub enum Hint {
    AllowCast {
        tensors: usize,
    },
    Rename {
        renames: Vec<Rename>,
        tensors: usize,
    },
    Model,
    Dequantise {
        weights: usize,
    },
}

impl DiffReport {
    /// Adds all that does not depend on the tensors' values, and the verdict.
    pub(super) fn conclude(mut self, a: Contents, b: Contents) -> Self {
        for name in a.skipped.iter().chain(&b.skipped).collect::<BTreeSet<_>>() {
            match a.values.get(name).zip(b.values.get(name)) {
                Some((a, b)) if a == b => {}
                Some((a, b)) => self.different_values.push(ValueDifference {
                    name: name.clone(),
                    a: a.clone(),
                    b: b.clone(),
                }),
                None => drop(self.not_compared.insert(name.clone())),
            }
        }
        let is_matched = self.only_in_a.is_empty() && self.only_in_b.is_empty();
        self.equal =
            is_matched && self.different.is_empty() && !a.has_unaccounted() && !b.has_unaccounted();
        Self { a, b, ..self }
    }

    /// Adds the comparison of the configs to a report that has been concluded.
    pub(super) fn add_config(&mut self, comparison: Option<ConfigComparison>) {
        self.equal &= comparison
            .as_ref()
            .is_none_or(|config| config.different.is_empty());
        self.config = comparison;
    }
}

impl Difference {
    pub(super) fn new(a: &TensorValues, b: &TensorValues, kind: DifferenceKind) -> Self {
        let heading = |values: &TensorValues| TensorHeading {
            dtype: values.dtype(),
            shape: values.shape().to_vec(),
            sha256: None,
        };
        Self {
            name: a.name().to_owned(),
            a: heading(a),
            b: heading(b),
            kind,
            causes: Vec::new(),
        }
    }

    pub fn message(&self) -> String {
        let headings = format!("A is {}, B is {}", self.a, self.b);
        match &self.kind {
            DifferenceKind::DtypeOrShape => headings,
            DifferenceKind::Found(finding) => finding.to_string(),
            DifferenceKind::OnlyDtype => headings + ", and the wider rounds to the narrower",
            DifferenceKind::Digests => {
                "the digests differ; a saved digest cannot say where".to_owned()
            }
            DifferenceKind::Elements(tally) => {
                let mut clauses = tally.clauses();
                clauses.extend(
                    tally
                        .largest
                        .map(|largest| format!("the largest difference is {largest:?}")),
                );
                if self.a.dtype != self.b.dtype {
                    clauses.insert(0, headings + ", compared in the narrower");
                }
                clauses.join("; ")
            }
        }
    }

    pub fn diagnosis(&self) -> Vec<String> {
        if let DifferenceKind::Found(finding) = &self.kind {
            return finding.diagnosis();
        }
        let text = |cause: &Cause| match cause {
            Cause::Twin(other) => format!(
                "{} holds the values of {}",
                quoted(&self.name),
                quoted(other)
            ),
            _ => cause.to_string(),
        };
        self.causes.iter().map(text).collect()
    }
}

impl TracedTensor {
    pub fn diagnosis(&self) -> String {
        let text = |cause: &Cause| match cause {
            Cause::Twin(other) => format!("it equals {} on the other side", quoted(other)),
            _ => cause.to_string(),
        };
        self.diagnosis
            .iter()
            .map(text)
            .collect::<Vec<_>>()
            .join("; ")
    }
}

fn as_texts<S: Serializer>(causes: &[Cause], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(causes.iter().map(ToString::to_string))
}

impl Serialize for Difference {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", &self.name)?;
        map.serialize_entry("a", &self.a)?;
        map.serialize_entry("b", &self.b)?;
        map.serialize_entry("message", &self.message())?;
        map.serialize_entry("diagnosis", &self.diagnosis())?;
        if let DifferenceKind::Elements(tally) = &self.kind {
            map.serialize_entry("differing_elements", &tally.wrong)?;
            map.serialize_entry(
                "first_index",
                &tally.examples.first().map(|first| &first.index),
            )?;
            map.serialize_entry("largest_difference", &tally.largest)?;
        }
        map.end()
    }
}

impl Serialize for Hint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for TensorHeading {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {:?}", self.dtype, self.shape)
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AllowCast { tensors } => {
                write!(
                    formatter,
                    "--allow-cast would find {} equal",
                    counted(*tensors, "more tensor")
                )
            }
            Self::Rename { renames, tensors } => {
                let flags: Vec<String> = renames.iter().map(Rename::as_flag).collect();
                write!(
                    formatter,
                    "{} would pair {}",
                    flags.join(" "),
                    counted(*tensors, "more tensor")
                )
            }
            Self::Dequantise { weights } => write!(
                formatter,
                "with --model and --allow-cast, {} would be dequantised and compared",
                counted(*weights, "weight")
            ),
            Self::Model => write!(
                formatter,
                "the two store one architecture in different ways; --model compares them as models"
            ),
        }
    }
}
