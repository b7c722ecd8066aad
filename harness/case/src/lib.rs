//! Reads and writes cases and jobs. It does no layout arithmetic.
//!
//! This crate is internal to `reshardcheck`, and its items may change in any release.

mod canonical;
mod case;
mod features;
mod fill;
mod fragment;
mod hint;
mod job;
pub mod layout_hint;
mod model;
mod parse;
mod paths;

pub use canonical::{to_ascii_json, to_canonical_json, to_compact_json};
pub use case::{CASE_FILE, Case, CaseFiles, Expect, Oracle, Schema, StageAction, Suite, Topology};
pub use features::{FEATURES, features};
pub use fill::fill_case;
pub use fragment::{Fragment, Replica, manifest_digest};
pub use hint::job_hint;
pub use job::{JOB_FILE, JobDocument, JobSchema, MERGED_FILE, Target, by_payload};
pub use model::{Model, Surroundings};
pub use parse::{CaseFile, JobFile, read_manifest};
pub use paths::{has_entry, manifest_folder};

/// The schema version that every file is written with. Any 1.x version is read.
pub const SCHEMA_VERSION: &str = "1.0.0";
