//! One file of weights: telling its kind, and listing what it holds.

use reshardcheck_format::tensor_file::Header;
use reshardcheck_format::{Detail, Error, Limits};
use reshardcheck_support::text::quoted;

use super::boxes;
use crate::folder::Shard;
use crate::stored::Stored;
use crate::torch::{self, Archive};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Safetensors,
    TorchSave,
}

#[derive(Default)]
pub(super) struct Contents {
    pub(super) tensors: Vec<(String, Stored)>,
    /// Where each of `tensors` starts in its whole, if DCP wrote the file.
    pub(super) offsets: Option<Vec<Vec<u64>>>,
    pub(super) archive: Option<Archive>,
    pub(super) skipped: Vec<String>,
    pub(super) caveats: Vec<String>,
}

impl Kind {
    pub(super) fn by_extension(name: &str) -> Option<Self> {
        match name.rsplit_once('.')?.1 {
            "safetensors" => Some(Self::Safetensors),
            "bin" | "ckpt" | "pt" | "pth" => Some(Self::TorchSave),
            _ => None,
        }
    }

    pub(super) fn by_content(shard: &Shard) -> Result<Option<Self>, Error> {
        let head = shard.head(512)?;
        let holds = |part: &[u8]| head.windows(part.len()).any(|bytes| bytes == part);
        if head.starts_with(b"GGUF") {
            return Err(Detail::FormatUnsupported
                .because(format!("{shard}: GGUF is not supported"))
                .into());
        }
        Ok(if head.get(4..9) == Some(b"\0\0\0\0{") {
            Some(Self::Safetensors)
        } else {
            // PyTorch writes its pickle first, which tells its zips from all the others.
            let is_zip = head.starts_with(torch::LOCAL_HEADER) && holds(b"/data.pkl");
            (is_zip || head.starts_with(&[0x80]) && holds(torch::LEGACY_MAGIC))
                .then_some(Self::TorchSave)
        })
    }
}

/// By content, or else by extension, so that a damaged checkpoint is a finding and not a wrong path.
pub(crate) fn kind_of(shard: &Shard) -> Result<Option<Kind>, Error> {
    Ok(Kind::by_content(shard)?.or_else(|| Kind::by_extension(&shard.name)))
}

impl Contents {
    pub(super) fn read(shard: &Shard, kind: Kind, limits: Limits) -> Result<Self, Error> {
        if kind == Kind::TorchSave {
            let (found, archive) = torch::load_file(shard, limits, torch::read_state_dict)?;
            let torch::Flattened {
                tensors,
                skipped,
                caveats,
            } = found;
            return Ok(Self {
                tensors,
                offsets: None,
                archive: Some(archive),
                skipped,
                caveats,
            });
        }
        // For its refusals: a missing file is a finding here.
        shard.len()?;
        let header = Header::read(&shard.path)?;
        let mut contents = Self::default();
        for (name, entry) in header.entries {
            let Some(dtype) = entry.dtype() else {
                let why = format!(
                    "{shard}: {} has the unsupported dtype {}",
                    quoted(&name),
                    entry.dtype_name()
                );
                return Err(Detail::FormatUnsupported.because(why).into());
            };
            contents
                .tensors
                .push((name, Stored::row_major(entry.start, dtype, entry.shape)));
        }
        if let Some(json) = header.metadata.get(boxes::SHARDING_KEY) {
            contents.offsets =
                Some(boxes::offsets(json, &contents.tensors).map_err(|fault| fault.within(shard))?);
        }
        Ok(contents)
    }
}
