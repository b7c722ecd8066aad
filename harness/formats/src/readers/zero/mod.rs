//! DeepSpeed ZeRO 1, 2 and 3, and universal checkpoints: the fp32 master weights and their moments,
//! with the buffers and the frozen and tied parameters.

mod autotp;
mod files;
mod layout;
mod model_state;
mod module;
mod optimizer_state;
mod partitions;
mod reader;
mod slices;
mod universal;
mod weights;
mod without_zero;

pub(crate) use self::files::{LATEST_FILE, model_file, optimizer_file};
use self::files::{is_named_like_states, is_state_file};
pub(crate) use self::layout::{Group, Stage, regions_of};
use self::universal::{PARAMETERS_FOLDER, read_universal};
use crate::error::OpenError;
use crate::folder::NamedFile;
use crate::format::{Detected, FileRole, Format, PartInput, Unclaimed};
use crate::opened::{Opened, ReadOptions};

#[derive(Debug)]
pub(super) enum DeepSpeed {
    /// A step as training saves it, with ZeRO or without.
    Step,
    /// A step that `ds_to_universal` has converted.
    Universal,
}

impl Format for DeepSpeed {
    fn name(&self) -> &'static str {
        match self {
            Self::Step => "DeepSpeed ZeRO",
            Self::Universal => "DeepSpeed universal",
        }
    }

    fn detect(unclaimed: &mut Unclaimed) -> Vec<Detected> {
        let parameters = unclaimed.folder.path.join(PARAMETERS_FOLDER);
        let has_states = unclaimed.folder.names().any(is_state_file);
        let is_universal =
            parameters.join("optimizer_state.pt").exists() || has_states && parameters.is_dir();
        let (format, own_folder) = if is_universal {
            (Self::Universal, PARAMETERS_FOLDER)
        } else if has_states {
            (Self::Step, "offloaded_tensors")
        } else {
            return Vec::new();
        };
        unclaimed.folders.remove(own_folder);
        vec![Detected::model(
            "",
            unclaimed.take_files(is_named_like_states),
            format,
        )]
    }

    fn role_of(file: &NamedFile) -> Option<FileRole> {
        is_state_file(&file.name).then_some(FileRole::OneOfSet)
    }

    fn holds_optimizer(&self) -> bool {
        true
    }

    fn open(&self, part: &PartInput, options: &ReadOptions) -> Result<Opened, OpenError> {
        match self {
            Self::Universal => read_universal(part.folder, options),
            Self::Step => match without_zero::read(part.folder, options)? {
                Some(opened) => Ok(opened),
                None => reader::read(part.folder, options),
            },
        }
    }
}
