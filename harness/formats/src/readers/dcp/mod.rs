//! PyTorch Distributed Checkpoint: a `.metadata` pickle, and `.distcp` files with one zip for each chunk.

mod data_file;
mod fields;
mod metadata;
mod reader;
mod records;

pub(crate) use self::reader::{DATA_SUFFIX, METADATA_FILE};
use self::reader::{NAME, is_dcp_file, read};
use super::megatron;
use crate::error::OpenError;
use crate::folder::NamedFile;
use crate::format::{Detected, FileRole, Format, PartInput, Precedence, Unclaimed};
use crate::opened::{Opened, ReadOptions};

#[derive(Debug)]
pub(super) struct Dcp;

impl Format for Dcp {
    fn name(&self) -> &'static str {
        NAME
    }

    fn detect(unclaimed: &mut Unclaimed) -> Vec<Detected> {
        let mut files = unclaimed.take_files(is_dcp_file);
        if files.is_empty() {
            return Vec::new();
        }
        let companions = megatron::companion_files(unclaimed.folder, unclaimed.limits);
        files.extend(unclaimed.take_files(|name| companions.contains(&name)));
        vec![Detected {
            kind: unclaimed.default_kind,
            precedence: Some(Precedence::Dcp),
            ..Detected::model("", files, Self)
        }]
    }

    fn role_of(file: &NamedFile) -> Option<FileRole> {
        is_dcp_file(&file.name).then_some(FileRole::StandsForPart)
    }

    fn open(&self, part: &PartInput, options: &ReadOptions) -> Result<Opened, OpenError> {
        read(part.folder, options.limits)
    }
}
