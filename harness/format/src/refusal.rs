//! Why an input is refused: a stable code and detail, and a message for a person.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use reshardcheck_support::SystemError;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! details {
    ($($code:literal => { $($variant:ident $name:literal,)* })*) => {
        /// The kind of fault behind a refusal.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum Detail {
            $($(#[serde(rename = $name)] $variant,)*)*
        }

        impl Detail {
            pub const ALL: &[Detail] = &[$($(Detail::$variant,)*)*];

            pub fn name(self) -> &'static str {
                match self { $($(Detail::$variant => $name,)*)* }
            }

            pub fn code(self) -> &'static str {
                match self { $($(Detail::$variant)|* => $code,)* }
            }
        }
    };
}

details! {
    "DCI_UNSUPPORTED_FORMAT_OR_VERSION" => {
        SchemaIdUnsupported "schema_id_unsupported",
        SchemaVersionUnsupported "schema_version_unsupported",
        FormatUnsupported "format_unsupported",
    }
    "DCI_RESOURCE_LIMIT" => {
        ResourceManifestBomb "resource_manifest_bomb",
        MaxFragments "max_fragments",
        MaxDimensions "max_dimensions",
    }
    // In the order of precedence, which `Ord` follows.
    "DCI_SOURCE_BOUNDARY_VIOLATION" => {
        PathTraversal "path_traversal",
        MissingShard "missing_shard",
        SourceSymlink "source_symlink",
        SourceSpecialFile "source_special_file",
        TruncatedShard "truncated_shard",
        ShardMalformed "shard_malformed",
        ExtraShard "extra_shard",
    }
    "DCI_VALIDATION_FAILED" => {
        ManifestMalformed "manifest_malformed",
        FragmentSetEmpty "fragment_set_empty",
        FragmentIdDuplicate "fragment_id_duplicate",
        IdentifierInvalid "identifier_invalid",
        DtypeUnsupported "dtype_unsupported",
        FragmentDigestInvalid "fragment_digest_invalid",
        RoleInvalid "role_invalid",
        DimensionMismatch "dimension_mismatch",
        IntegerTypeInvalid "integer_type_invalid",
        NegativeInteger "negative_integer",
        IntegerOverflow "integer_overflow",
        PaddingSemanticInvalid "padding_semantic_invalid",
        UndeclaredPadding "undeclared_padding",
        FragmentOutOfBounds "fragment_out_of_bounds",
        PaddingShapeMismatch "padding_shape_mismatch",
        ViewOutOfBounds "view_out_of_bounds",
        PartitionAxisDuplicate "partition_axis_duplicate",
        PartitionAxisOutOfBounds "partition_axis_out_of_bounds",
        ReplicaDeclarationInvalid "replica_declaration_invalid",
        ReplicaMemberOutOfBounds "replica_member_out_of_bounds",
        TopologyCoordinateInvalid "topology_coordinate_invalid",
        TopologyCoordinateDuplicate "topology_coordinate_duplicate",
        EvidenceRefInvalid "evidence_ref_invalid",
        PayloadKeyMissing "payload_key_missing",
        PayloadShapeMismatch "payload_shape_mismatch",
        PayloadDtypeMismatch "payload_dtype_mismatch",
        FragmentDigestMismatch "fragment_digest_mismatch",
        ChecksumMismatch "checksum_mismatch",
        LogicalTensorMetadataMismatch "logical_tensor_metadata_mismatch",
        ReplicaCountMismatch "replica_count_mismatch",
        ReplicaMembersMissing "replica_members_missing",
        ReplicaMetadataMismatch "replica_metadata_mismatch",
        ReplicaDigestMismatch "replica_digest_mismatch",
        CoverageOverlap "coverage_overlap",
        CoverageGap "coverage_gap",
        ZeroTensorRepresentationAmbiguous "zero_tensor_representation_ambiguous",
        TieGroupMemberMissing "tie_group_member_missing",
        TieGroupMetadataMismatch "tie_group_metadata_mismatch",
        TieGroupContentMismatch "tie_group_content_mismatch",
        ManifestDigestMismatch "manifest_digest_mismatch",
        TargetInvalid "target_invalid",
        OracleMissing "oracle_missing",
        OracleDigestMismatch "oracle_digest_mismatch",
        OracleContentMismatch "oracle_content_mismatch",
    }
}

impl Detail {
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|detail| detail.name() == name)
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

impl fmt::Display for Detail {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}: {message}")]
pub struct Refusal {
    pub detail: Detail,
    pub message: String,
    /// The files and the tensors that the message speaks of, for callers that group or list faults.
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

    /// Says where the fault is, ahead of the message.
    pub fn within(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }
}

/// A finding about the input, or a failure of the machine that says nothing about it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    System(#[from] SystemError),
    #[error("{0}")]
    Failed(String),
}

impl Error {
    /// For `map_err`: "cannot {action} {path}: {cause}".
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
