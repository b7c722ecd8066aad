//! Cases, jobs, dtypes, digests, refusals and safetensors files. No layout arithmetic.
//!
//! Internal to `reshardcheck`: this crate's items may change in any release.

mod canonical;
mod case;
mod checkpoint;
mod digest;
mod dtype;
mod features;
mod fill;
mod fragment;
mod hint;
mod job;
mod limits;
mod model;
mod parse;
mod piece;
mod refusal;
mod region;
pub mod tensor_file;

pub use canonical::{to_ascii_json, to_canonical_json, to_compact_json};
pub use case::{CASE_FILE, Case, CaseFiles, Expect, Oracle, Schema, StageAction, Suite, Topology};
pub use checkpoint::{Checkpoint, Checksum, Chunk, Lazy, LogicalTensor};
pub use digest::{Digest, Hasher};
pub use dtype::Dtype;
pub use features::{FEATURES, features};
pub use fill::fill_case;
pub use fragment::{Fragment, Replica, Role, manifest_digest};
pub use hint::job_hint;
pub use job::{JOB_FILE, JobDocument, JobSchema, MERGED_FILE, Target, by_payload};
pub use limits::Limits;
pub use model::*;
pub use parse::{CaseFile, JobFile, read_manifest};
pub use piece::{
    Padding, PaddingSemantic, Piece, Row, View, element_count, row_major_strides, unravel,
};
pub use refusal::{Detail, Error, Refusal};
pub use region::{Dims, Region};

/// The version that every schema is written with. Any 1.x is read.
pub const SCHEMA_VERSION: &str = "1.0.0";
