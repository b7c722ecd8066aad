//! Reads GGUF, the format of llama.cpp, from one file or from a set of numbered files.
//!
//! A quantised tensor is read as its bytes, with the bytes of a row along its last axis. That is
//! also how the `gguf` package gives it.

mod header;
mod reader;

use std::collections::BTreeMap;

use reshardcheck_core::{Error, Limits};

use crate::error::OpenError;
use crate::folder::{NamedFile, number};
use crate::format::{Detected, FileRole, Format, PartInput, Unclaimed};
use crate::opened::{Opened, ReadOptions};

#[derive(Debug)]
pub(super) struct Gguf {
    /// The name of the file, or of any one file of a set.
    file: String,
}

/// The parts of a name such as `model-00001-of-00003.gguf`.
struct SplitName<'a> {
    stem: &'a str,
    count: u64,
}

impl<'a> SplitName<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (start, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, position) = start.rsplit_once('-')?;
        let is_numbered = position.len() == 5 && count.len() == 5;
        let count = number(count)?;
        (is_numbered && (1..=count).contains(&number(position)?)).then_some(Self { stem, count })
    }

    /// Returns the name of the set's file at `position`, which counts from 0.
    fn file(&self, position: u64) -> String {
        format!(
            "{}-{:05}-of-{:05}.gguf",
            self.stem,
            position + 1,
            self.count
        )
    }
}

impl Gguf {
    /// Makes a part of `files`, which is not empty.
    fn part(files: Vec<String>) -> Detected {
        let file = files[0].clone();
        Detected {
            precedence: None,
            ..Detected::model(&file.clone(), files, Self { file })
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
        let mut by_first_file: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for name in names {
            let first = SplitName::parse(&name).map_or(name.clone(), |split| split.file(0));
            by_first_file.entry(first).or_default().push(name);
        }
        by_first_file.into_values().map(Self::part).collect()
    }

    fn role_of(file: &NamedFile) -> Option<FileRole> {
        SplitName::parse(&file.name).map(|_| FileRole::StandsForPart)
    }

    fn detect_file(file: &NamedFile, _: Limits) -> Result<Option<Detected>, Error> {
        let is_gguf = has_extension(&file.name) || has_magic(file);
        Ok(is_gguf.then(|| Self::part(vec![file.name.clone()])))
    }

    fn open(&self, part: &PartInput, options: &ReadOptions) -> Result<Opened, OpenError> {
        let files: Vec<NamedFile> = match SplitName::parse(&self.file) {
            Some(split) => (0..split.count)
                .map(|position| part.folder.file(&split.file(position)))
                .collect(),
            None => vec![part.folder.file(&self.file)],
        };
        reader::read(&files, options.limits)?.finish(self.name())
    }
}
