//! Reads a set of files of weights, and holds it to its index and its names.

use std::collections::HashMap;

use reshardcheck_core::{Detail, Limits};
use reshardcheck_support::text::quoted;

use super::file::{FileContents, FileEncoding, is_empty_safetensors};
use super::index::HubIndex;
use super::names::{FileFamily, NumberedName, series_faults};
use super::sets::WeightSet;
use super::sharded;
use crate::builder::Builder;
use crate::error::{Faults, OpenError, some_of};
use crate::folder::{Folder, NamedFile};
use crate::opened::{FlawKind, Opened};
use crate::torch::{EntryContent, StateEntry};

/// Reads a file that the user named, as it is. A distributed tensor gives only the part that the
/// file holds.
pub(super) fn read_alone(file: &NamedFile, limits: Limits) -> Result<Opened, OpenError> {
    let mut builder = Builder::new(limits);
    let mut contents = FileContents::read(file, limits)?;
    if contents
        .entries
        .iter()
        .filter_map(StateEntry::distributed)
        .any(|it| it.ranks > 1)
    {
        builder.caveats.push(format!(
            "{file} holds one rank's part of each distributed tensor, and only that part was read."
        ));
    }
    for entry in &mut contents.entries {
        if let Some(tensor) = entry.distributed().filter(|tensor| tensor.ranks > 1) {
            entry.content = tensor
                .local
                .clone()
                .map_or(EntryContent::Plain(None), EntryContent::Dense);
        }
    }
    assemble(builder, std::slice::from_ref(file), vec![contents], false)
}

pub(super) fn read(folder: &Folder, set: &WeightSet, limits: Limits) -> Result<Opened, OpenError> {
    let mut builder = Builder::new(limits);
    let mut faults = Faults::default();
    let index = set
        .index
        .as_ref()
        .map(|name| HubIndex::read(folder, name, limits))
        .transpose()?;
    let files = match &index {
        Some(index) => {
            check_names_against(index, folder, set, &mut faults);
            index.files.clone()
        }
        None => {
            check_names_alone(folder, set, &mut builder, &mut faults);
            set.files.iter().map(|name| folder.file(name)).collect()
        }
    };
    let contents = faults.read_each(&files, |file| FileContents::read(file, limits))?;
    for (position, found) in contents.iter().enumerate() {
        if let (Some(index), Some(found)) = (&index, found) {
            faults.extend(index.faults_of(position, &found.entries));
        }
    }
    faults.into_result()?;
    let contents: Vec<FileContents> = contents.into_iter().flatten().collect();
    for name in &set.bypassed_indexes {
        let agrees = HubIndex::read(folder, name, limits).is_ok_and(|bypassed| {
            bypassed.file_names().into_iter().eq(&set.files)
                && bypassed.faults_of(0, &contents[0].entries).is_empty()
        });
        if !agrees {
            let read = some_of(&set.files);
            let message = format!("{} is stale: it does not describe {read}", quoted(name));
            builder.add_flaw(FlawKind::IndexStale, &[name], message);
        }
    }
    assemble(builder, &files, contents, index.is_some())
}

fn check_names_against(index: &HubIndex, folder: &Folder, set: &WeightSet, faults: &mut Faults) {
    let mut listed = index.file_names();
    if listed.is_empty() {
        faults.add(
            index
                .source
                .fault(Detail::FragmentSetEmpty, "lists no tensor"),
        );
    }
    let unlisted: Vec<&String> = set
        .files
        .iter()
        .filter(|it| !listed.contains(it.as_str()))
        .collect();
    let (empty, stale): (Vec<&String>, Vec<&String>) = unlisted
        .iter()
        .partition(|name| is_empty_safetensors(&folder.file(name)));
    if !stale.is_empty() {
        let why = format!(
            "does not list {}: the index is stale, or those files are",
            some_of(&stale)
        );
        let fault = index.source.fault(Detail::ExtraShard, why);
        return faults.add(
            stale
                .iter()
                .fold(fault, |fault, name| fault.in_file(folder.path.join(name))),
        );
    }
    // An index that was rebuilt from the files that survived lists too few of them.
    listed.extend(empty.into_iter().map(String::as_str));
    let gaps = series_faults(folder, &Vec::from_iter(listed));
    faults.extend(
        gaps.into_iter()
            .filter(|fault| fault.detail == Detail::MissingShard),
    );
}

fn check_names_alone(folder: &Folder, set: &WeightSet, builder: &mut Builder, faults: &mut Faults) {
    let names: Vec<&str> = set.files.iter().map(String::as_str).collect();
    let families: Vec<_> = names
        .chunk_by(|a, b| FileFamily::of(a) == FileFamily::of(b))
        .collect();
    for family in &families {
        faults.extend(series_faults(folder, family));
    }
    if families.len() > 1 {
        let caveat = format!(
            "No index lists {}, so a missing file would not show.",
            some_of(&names)
        );
        builder.caveats.push(caveat);
    } else if NumberedName::parse(names[0]).is_some_and(|name| name.rank.is_none()) {
        if names.len() > 1 {
            let caveat = "There is no index, so only the file names show that the set is complete.";
            builder.caveats.push(caveat.to_owned());
        }
        let message = format!(
            "no index lists {}, so from_pretrained finds no weights",
            some_of(&names)
        );
        builder.add_flaw(FlawKind::IndexMissing, &names, message);
    }
}

fn assemble(
    mut builder: Builder,
    files: &[NamedFile],
    mut contents: Vec<FileContents>,
    has_index: bool,
) -> Result<Opened, OpenError> {
    for (file, found) in files.iter().zip(&mut contents) {
        let index = builder.add_file(file);
        builder.add_checksums(index, found.checksums.take());
        if FileEncoding::by_extension(&file.name).is_some_and(|claimed| claimed != found.kind) {
            let message = format!(
                "{file} is a {} file under another format's extension",
                found.kind
            );
            builder.add_flaw(FlawKind::WrongExtension, &[&file.name], message);
        }
    }
    // DCP also records offsets when it writes whole tensors with an index. They are all zero then.
    let mut offsets = contents.iter().filter_map(|found| found.offsets.as_ref());
    let is_sharded =
        offsets.any(|offsets| !has_index || offsets.iter().flatten().any(|&at| at > 0));
    let format = match (contents[0].kind, files.len() > 1 || has_index) {
        _ if is_sharded => "DCP sharded safetensors",
        (FileEncoding::TorchSave, false) => "torch.save",
        (FileEncoding::TorchSave, true) => "Hugging Face torch.save",
        (_, false) => "safetensors",
        (_, true) => "Hugging Face safetensors",
    };
    if is_sharded {
        sharded::add(&mut builder, files, &contents)?;
        for found in &mut contents {
            found.entries.retain(|entry| entry.dense().is_none());
        }
    }
    if !is_sharded && !has_index && files.len() > 1 {
        refuse_repeats(files, &contents)?;
    }
    for (file, found) in contents.into_iter().enumerate() {
        for entry in found.entries {
            entry.add_to(&mut builder, file)?;
        }
    }
    builder.finish(format)
}

fn refuse_repeats(files: &[NamedFile], contents: &[FileContents]) -> Result<(), OpenError> {
    let mut homes = HashMap::new();
    for (file, found) in files.iter().zip(contents) {
        for entry in found.entries.iter().filter(|entry| entry.dense().is_some()) {
            if let Some(first) = homes.insert(&entry.name, file) {
                let why = format!("{} is in both {first} and {file}", quoted(&entry.name));
                let fault = Detail::ExtraShard.because(why).of_tensor(&entry.name);
                return Err(fault.in_file(&first.path).in_file(&file.path).into());
            }
        }
    }
    Ok(())
}
