//! Compares what a backend wrote with the oracles, bit for bit, by the format's own definitions.

mod clues;
mod cut;
mod dirty_padding;
mod finding;
mod findings;
mod hint;
mod oracles;
mod padding;
mod payload_file;
mod real_format;
mod target_files;
mod values;
mod verdict;

pub use finding::OutputFault;
pub use findings::{Findings, Judgement};
pub use real_format::{OutputWeights, TiedHead};
pub use target_files::WEIGHT_EXTENSIONS;
pub use verdict::{Judge, ReadOutput};
