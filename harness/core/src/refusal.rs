//! Defines the refusal of an input, which has a stable code, a stable detail and a message for a
//! person.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use reshardcheck_support::SystemError;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

/// The kind of fault behind a refusal.
// The faults of files, from `PathTraversal` to `ExtraShard`, are listed in order of precedence,
// which `Ord` follows.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Detail {
    SchemaIdUnsupported,
    SchemaVersionUnsupported,
    FormatUnsupported,
    ResourceManifestBomb,
    MaxFragments,
    MaxDimensions,
    PathTraversal,
    MissingShard,
    SourceSymlink,
    SourceSpecialFile,
    TruncatedShard,
    ShardMalformed,
    ExtraShard,
    ManifestMalformed,
    FragmentSetEmpty,
    FragmentIdDuplicate,
    IdentifierInvalid,
    DtypeUnsupported,
    FragmentDigestInvalid,
    RoleInvalid,
    DimensionMismatch,
    IntegerTypeInvalid,
    NegativeInteger,
    IntegerOverflow,
    PaddingSemanticInvalid,
    UndeclaredPadding,
    FragmentOutOfBounds,
    PaddingShapeMismatch,
    ViewOutOfBounds,
    PartitionAxisDuplicate,
    PartitionAxisOutOfBounds,
    ReplicaDeclarationInvalid,
    ReplicaMemberOutOfBounds,
    TopologyCoordinateInvalid,
    TopologyCoordinateDuplicate,
    EvidenceRefInvalid,
    PayloadKeyMissing,
    PayloadShapeMismatch,
    PayloadDtypeMismatch,
    FragmentDigestMismatch,
    ChecksumMismatch,
    LogicalTensorMetadataMismatch,
    ReplicaCountMismatch,
    ReplicaMembersMissing,
    ReplicaMetadataMismatch,
    ReplicaDigestMismatch,
    CoverageOverlap,
    CoverageGap,
    ZeroTensorRepresentationAmbiguous,
    TieGroupMemberMissing,
    TieGroupMetadataMismatch,
    TieGroupContentMismatch,
    ManifestDigestMismatch,
    TargetInvalid,
    OracleMissing,
    OracleDigestMismatch,
    OracleContentMismatch,
    ExpectationNotMet,
}

impl Detail {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn from_name(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    pub fn code(self) -> &'static str {
        match self {
            Self::SchemaIdUnsupported
            | Self::SchemaVersionUnsupported
            | Self::FormatUnsupported => "DCI_UNSUPPORTED_FORMAT_OR_VERSION",
            Self::ResourceManifestBomb | Self::MaxFragments | Self::MaxDimensions => {
                "DCI_RESOURCE_LIMIT"
            }
            Self::PathTraversal
            | Self::MissingShard
            | Self::SourceSymlink
            | Self::SourceSpecialFile
            | Self::TruncatedShard
            | Self::ShardMalformed
            | Self::ExtraShard => "DCI_SOURCE_BOUNDARY_VIOLATION",
            _ => "DCI_VALIDATION_FAILED",
        }
    }

    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal {
            detail: self,
            message: message.into(),
            files: Vec::new(),
            tensors: Vec::new(),
        }
    }
}

/// The reason why an input was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}: {message}")]
pub struct Refusal {
    pub detail: Detail,
    pub message: String,
    /// The files that the message speaks of, for callers that group or list faults.
    pub files: Vec<PathBuf>,
    pub tensors: Vec<String>,
}

impl Refusal {
    /// Records a file that is involved. The message stays as it is.
    pub fn in_file(mut self, file: impl Into<PathBuf>) -> Self {
        let file = file.into();
        if !self.files.contains(&file) {
            self.files.push(file);
        }
        self
    }

    /// Records a tensor that is involved. The message stays as it is.
    pub fn of_tensor(mut self, name: impl Into<String>) -> Self {
        self.tensors.push(name.into());
        self
    }

    /// Puts the place of the fault in front of the message.
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

/// Either a refusal of the input, or a failure of the machine that says nothing about the input.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    System(#[from] SystemError),
}

impl Error {
    /// Returns a function for `map_err` whose error reads "cannot {action} {path}: {cause}".
    pub fn io<'a>(action: &'static str, path: &'a Path) -> impl Fn(io::Error) -> Self + Copy + 'a {
        move |cause| SystemError::io(action, path)(cause).into()
    }

    pub fn within(self, place: impl fmt::Display) -> Self {
        match self {
            Self::Refused(refusal) => Self::Refused(refusal.within(place)),
            failed => failed,
        }
    }
}
