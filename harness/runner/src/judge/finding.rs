//! Defines each thing that can be wrong with an output, and the words for it.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use reshardcheck_compare::diagnose::{Cause, ElementDifferences};
use reshardcheck_core::{Dtype, Refusal, Region};
use reshardcheck_models::Convention;
use reshardcheck_models::configs::ConfigDifference;
use reshardcheck_report::Picture;
use reshardcheck_support::text::{counted, quoted};

/// An error of any type from a reader of real formats.
type ReaderError = Arc<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug)]
pub(super) enum Finding {
    Output(OutputFault),
    NotWritten(String),
    NotRegular(String),
    UnreadableFile {
        file: String,
        cause: ReaderError,
    },
    StrayFile(String),
    MissingKey {
        tensor: String,
        key: String,
        file: String,
    },
    StrayKey {
        key: String,
        file: String,
    },
    MissingTensor(String),
    StrayTensor {
        tensor: String,
        file: Option<String>,
    },
    Misshapen {
        tensor: String,
        place: Whereabouts,
        got: Signature,
        expected: Signature,
        causes: Vec<Cause>,
    },
    /// The output's checksums, coverage, replicas or ties are faulty.
    Unsound(Refusal),
    WronglyCut {
        tensor: String,
        got: Vec<Region>,
        expected: Vec<Region>,
    },
    CopyOfSource,
    WrongValues(Box<WrongValues>),
    DirtyPadding(Box<DirtyPadding>),
}

/// Why an output in a real format is not what was asked for, whatever its values.
#[derive(Clone, Debug, thiserror::Error)]
pub enum OutputFault {
    #[error("its output is unreadable: {} is a link to somewhere else", .0.display())]
    Link(PathBuf),
    #[error("its output is unreadable: {0}")]
    Unreadable(ReaderError),
    #[error(
        "its output is unreadable: its tensors have {bytes} bytes, and those of the case {expected}"
    )]
    TooLarge { bytes: u64, expected: u64 },
    #[error("beside its weights it wrote {}, which is named like weights and is none", quoted(.0))]
    Junk(String),
    #[error("its output is in the {found} convention, not {expected}")]
    WrongConvention {
        found: Convention,
        expected: Convention,
    },
    /// The output's parallel sizes or settings are not the target's, or its framework could not load it.
    #[error("its output is not the target's model: {0}")]
    OtherModel(String),
    #[error("its {file} cannot be used: {cause}")]
    UnusableConfig { file: String, cause: ReaderError },
    /// Side `a` of the difference is the case's, and side `b` the output's.
    #[error("its {file} describes another model: {} is {}, expected {}", .difference.field, .difference.b, .difference.a)]
    OtherConfig {
        file: String,
        difference: Box<ConfigDifference>,
    },
    #[error("from_pretrained would not load its weights: {0}")]
    NotLoaded(ReaderError),
    #[error("it reported success, but left the earlier export in the output folder as it was")]
    EarlierExportKept,
}

impl OutputFault {
    pub fn unreadable(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Unreadable(Arc::new(cause))
    }
}

/// Where in the output something is stored.
#[derive(Clone, Debug)]
pub(super) struct Whereabouts {
    pub(super) file: String,
    pub(super) key: Option<String>,
}

#[derive(Clone, Debug)]
pub(super) struct Signature {
    /// The dtype, or `None` if it is one that no case can have.
    pub(super) dtype: Option<Dtype>,
    pub(super) shape: Vec<u64>,
}

/// The first wrong region, and how many there are.
#[derive(Clone, Debug)]
pub(super) struct WrongValues {
    pub(super) tensor: String,
    /// The wrong region, or `None` if that is the whole tensor.
    pub(super) region: Option<Region>,
    pub(super) place: Whereabouts,
    pub(super) tally: ElementDifferences,
    pub(super) wrong_regions: usize,
    pub(super) wrong_tensors: usize,
    pub(super) causes: Vec<Cause>,
    pub(super) picture: Picture,
}

#[derive(Clone, Debug)]
pub(super) struct DirtyPadding {
    pub(super) tensor: String,
    pub(super) place: Whereabouts,
    pub(super) count: u64,
    /// The index in the payload of the first element that is not zero.
    pub(super) index: Vec<u64>,
    pub(super) dtype: Dtype,
    pub(super) bits: u64,
    pub(super) cause: Option<Cause>,
}

impl Finding {
    pub(super) fn causes(&self) -> &[Cause] {
        match self {
            Self::Misshapen { causes, .. } => causes,
            Self::WrongValues(wrong) => &wrong.causes,
            Self::DirtyPadding(dirty) => dirty.cause.as_slice(),
            _ => &[],
        }
    }

    /// Puts the finding into words: one statement, or for wrong values one for each example.
    pub(super) fn clauses(&self) -> Vec<String> {
        let statement = match self {
            Self::WrongValues(wrong) => return wrong.clauses(),
            Self::Output(fault) => fault.to_string(),
            Self::NotWritten(file) => format!("{} was not written", quoted(file)),
            Self::NotRegular(file) => format!(
                "{} is a link or a special file, not a regular one",
                quoted(file)
            ),
            Self::UnreadableFile { file, cause } => {
                format!("{} is unreadable: {cause}", quoted(file))
            }
            Self::StrayFile(file) => {
                format!("it wrote {}, which is not in the target", quoted(file))
            }
            Self::MissingKey { tensor, key, file } => {
                format!(
                    "tensor {}: key {} in {} is missing",
                    quoted(tensor),
                    quoted(key),
                    quoted(file)
                )
            }
            Self::StrayKey { key, file } => {
                format!(
                    "{} has the key {}, which is not in the target",
                    quoted(file),
                    quoted(key)
                )
            }
            Self::MissingTensor(tensor) => {
                format!("tensor {} is missing from the output", quoted(tensor))
            }
            Self::StrayTensor {
                tensor,
                file: Some(file),
            } => {
                format!(
                    "tensor {} in {} is not in the source",
                    quoted(tensor),
                    quoted(file)
                )
            }
            Self::StrayTensor { tensor, .. } => {
                format!("tensor {} is not in the source", quoted(tensor))
            }
            Self::Misshapen {
                tensor,
                place,
                got,
                expected,
                ..
            } => {
                format!(
                    "tensor {}: {place} is {got}, expected {expected}",
                    quoted(tensor)
                )
            }
            Self::Unsound(refusal) => format!("its output is unsound: {refusal}"),
            Self::WronglyCut {
                tensor,
                got,
                expected,
            } => format!(
                "tensor {} is not cut as the target is: it is stored as {}, and the target has {}",
                quoted(tensor),
                listed(got),
                listed(expected)
            ),
            Self::CopyOfSource => {
                "its output is a copy of the source, which is not laid out as the target is"
                    .to_owned()
            }
            Self::DirtyPadding(dirty) => dirty.to_string(),
        };
        vec![statement]
    }
}

/// Lists regions in short, as in "4 regions ([0..2], [2..4], ...)".
fn listed(regions: &[Region]) -> String {
    let mut first: Vec<String> = regions.iter().take(2).map(Region::to_string).collect();
    if regions.len() > first.len() {
        first.push("...".to_owned());
    }
    format!(
        "{} ({})",
        counted(regions.len(), "region"),
        first.join(", ")
    )
}

impl WrongValues {
    fn clauses(&self) -> Vec<String> {
        let region = self.region.as_ref().map(|region| format!(" box {region}"));
        let mut clauses = self.tally.clauses();
        if let Some(first) = clauses.first_mut() {
            let tensor = quoted(&self.tensor);
            *first = format!(
                "tensor {tensor}{}, {}: {first}",
                region.unwrap_or_default(),
                self.place
            );
        }
        if self.wrong_regions > 1 {
            let tensors = counted(self.wrong_tensors, "tensor");
            clauses.push(format!(
                "{} boxes of {tensors} are wrong in all",
                self.wrong_regions
            ));
        }
        clauses
    }
}

impl fmt::Display for DirtyPadding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "tensor {}, {}: its padding is not zero in {}; at stored index {:?} expected zero bytes, got {}",
            quoted(&self.tensor),
            self.place,
            counted(self.count, "element"),
            self.index,
            self.dtype.show(self.bits)
        )
    }
}

impl fmt::Display for Whereabouts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(key) = &self.key {
            write!(formatter, "key {} in ", quoted(key))?;
        }
        formatter.write_str(&quoted(&self.file))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dtype = self.dtype.map_or("an unknown dtype", Dtype::name);
        write!(formatter, "{dtype} {:?}", self.shape)
    }
}
