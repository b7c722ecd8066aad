//! GGUF files, which are recognised only to be declined by name.

use reshardcheck_core::{Detail, Error, Limits};

use crate::error::OpenError;
use crate::folder::NamedFile;
use crate::format::{Detected, Format, PartInput, Unclaimed};
use crate::opened::{Opened, ReadOptions};

#[derive(Debug)]
pub(super) struct Gguf {
    file: NamedFile,
}

impl Gguf {
    fn part(file: NamedFile) -> Detected {
        let name = file.name.clone();
        Detected {
            precedence: None,
            ..Detected::model(&name, vec![name.clone()], Self { file })
        }
    }
}

fn has_extension(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with(".gguf")
}

fn has_magic(file: &NamedFile) -> bool {
    file.head(4).is_ok_and(|head| head == b"GGUF")
}

impl Format for Gguf {
    fn name(&self) -> &'static str {
        "GGUF"
    }

    fn detect(unclaimed: &mut Unclaimed) -> Vec<Detected> {
        let folder = unclaimed.folder;
        let names = unclaimed.take_files(|name| {
            let is_gguf =
                || has_extension(name) || folder.is_small() && has_magic(&folder.file(name));
            !name.starts_with('.') && is_gguf()
        });
        names
            .iter()
            .map(|name| Self::part(folder.file(name)))
            .collect()
    }

    fn detect_file(file: &NamedFile, _: Limits) -> Result<Option<Detected>, Error> {
        let is_gguf = has_extension(&file.name) || has_magic(file);
        Ok(is_gguf.then(|| Self::part(file.clone())))
    }

    fn open(&self, _: &PartInput, _: &ReadOptions) -> Result<Opened, OpenError> {
        let why = Detail::FormatUnsupported.because("GGUF is not supported");
        Err(self.file.blame(why).into())
    }
}
