//! One file of weights: telling its kind, and listing what it holds.

use reshardcheck_core::tensor_file::Header;
use reshardcheck_core::{Checksum, Error, Limits};
use strum::{Display, IntoStaticStr};

use super::regions::SafetensorsRegions;
use crate::folder::NamedFile;
use crate::torch::{self, StateEntry};

/// Bytes 4 to 8 of a safetensors file: the high half of the header's length, and its brace.
pub(crate) const SAFETENSORS_SIGN: &[u8] = b"\0\0\0\0{";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr)]
pub(crate) enum FileEncoding {
    #[strum(to_string = "safetensors")]
    Safetensors,
    #[strum(to_string = "torch.save")]
    TorchSave,
}

pub(super) struct FileContents {
    pub(super) kind: FileEncoding,
    pub(super) entries: Vec<StateEntry>,
    /// Where each entry starts in its whole, if DCP wrote the file.
    pub(super) offsets: Option<Vec<Vec<u64>>>,
    /// The file's CRCs, or `None` for a zip that was saved without them.
    pub(super) checksums: Option<Vec<Checksum>>,
}

impl FileEncoding {
    pub(crate) fn by_extension(name: &str) -> Option<Self> {
        match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "safetensors" => Some(Self::Safetensors),
            "bin" | "ckpt" | "pt" | "pth" => Some(Self::TorchSave),
            _ => None,
        }
    }

    pub(crate) fn by_content(file: &NamedFile) -> Result<Option<Self>, Error> {
        let head = file.head(512)?;
        Ok(if head.get(4..9) == Some(SAFETENSORS_SIGN) {
            Some(Self::Safetensors)
        } else {
            torch::starts_as_torch_save(&head).then_some(Self::TorchSave)
        })
    }

    /// Tells a file's encoding by its content, or else by its extension, so that a damaged
    /// checkpoint is a finding and not a wrong path.
    pub(crate) fn of(file: &NamedFile) -> Result<Option<Self>, Error> {
        Ok(Self::by_content(file)?.or_else(|| Self::by_extension(&file.name)))
    }
}

impl FileContents {
    pub(super) fn read(file: &NamedFile, limits: Limits) -> Result<Self, Error> {
        let kind = FileEncoding::of(file)?.unwrap_or(FileEncoding::Safetensors);
        match kind {
            FileEncoding::TorchSave => {
                let loaded = torch::load_file(file, limits, torch::read_state)?;
                Ok(Self {
                    kind,
                    entries: loaded.found,
                    offsets: None,
                    checksums: loaded.checksums,
                })
            }
            FileEncoding::Safetensors => {
                let SafetensorsRegions { entries, offsets } = regions_in(file)?;
                Ok(Self {
                    kind,
                    entries,
                    offsets,
                    checksums: Some(Vec::new()),
                })
            }
        }
    }
}

pub(super) fn header_of(file: &NamedFile) -> Result<Header, Error> {
    // For its refusals: a missing file is a finding here.
    file.len()?;
    Header::read(&file.path).map_err(|error| match error {
        Error::Refused(fault) => fault.in_file(&file.path).into(),
        failure => failure,
    })
}

fn regions_in(file: &NamedFile) -> Result<SafetensorsRegions, Error> {
    Ok(SafetensorsRegions::of(header_of(file)?).map_err(|fault| file.blame(fault))?)
}

pub(crate) fn read_safetensors(file: &NamedFile) -> Result<Vec<StateEntry>, Error> {
    Ok(regions_in(file)?.entries)
}

/// Whether this is a safetensors file without tensors, which DCP writes for a rank or a number that
/// got none.
pub(crate) fn is_empty_safetensors(file: &NamedFile) -> bool {
    header_of(file).is_ok_and(|header| header.entries.is_empty())
}
