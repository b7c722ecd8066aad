//! Sets of safetensors or `torch.save` files: one alone, a Hugging Face folder, or DCP's sharded safetensors.

mod boxes;
mod file;
mod index;
mod names;
mod select;

use std::collections::HashMap;

use reshardcheck_format::{Detail, Error, Limits, Refusal};
use reshardcheck_support::text::quoted;

pub(crate) use self::boxes::SHARDING_KEY;
use self::file::Contents;
pub(crate) use self::file::{Kind, kind_of};
use self::index::Index;
pub(crate) use self::index::is_index;
use self::names::Numbered;
pub(crate) use self::select::{Selection, by_content, by_convention};
use crate::Opened;
use crate::builder::Builder;
use crate::folder::{Folder, Shard, read_each};

pub(crate) fn read(selection: Selection, limits: Limits) -> Result<Opened, Error> {
    let mut builder = Builder::new(limits);
    let (files, kind, index) = match selection {
        Selection::File(shard, kind) => {
            if Numbered::parse(&shard.name)
                .is_some_and(|name| name.count > 1 || name.rank.is_some())
            {
                builder.caveats.push(format!(
                    "{shard} is named as one of a set; give the folder to read it all."
                ));
            }
            (vec![shard], kind, None)
        }
        Selection::Files(files, kind) => (files, kind, None),
        Selection::Index(folder, name) => {
            let index = Index::read(&folder, &name, limits)?;
            let kind = match index.files.first() {
                Some(first) => kind_of(first)?.unwrap_or(Kind::Safetensors),
                None => {
                    return Err(Detail::FragmentSetEmpty
                        .because(format!("{index} lists no tensor"))
                        .into());
                }
            };
            (index.files.clone(), kind, Some((index, folder)))
        }
    };
    let contents = read_each(&files, |shard| Contents::read(shard, kind, limits))?;
    if let Some((index, folder)) = &index {
        index.check(&contents)?;
        check_neighbours(index, folder, &mut builder.caveats)?;
    }
    for (shard, found) in files.iter().zip(&contents) {
        // DCP numbers its ranks from 1 in these names.
        let rank = Numbered::parse(&shard.name)
            .and_then(|name| name.rank)
            .unwrap_or(1)
            .saturating_sub(1);
        let file = builder.add_file(shard, rank);
        found
            .archive
            .iter()
            .for_each(|archive| builder.add_checksums(file, archive));
        builder.skipped.extend_from_slice(&found.skipped);
        builder.caveats.extend_from_slice(&found.caveats);
    }
    // DCP also records offsets when it writes whole tensors with an index. They are all zero then.
    let mut offsets = contents.iter().filter_map(|found| found.offsets.as_ref());
    if offsets.any(|offsets| index.is_none() || offsets.iter().flatten().any(|&at| at > 0)) {
        boxes::add(&mut builder, &files, &contents)?;
        return builder.finish("DCP sharded safetensors");
    }
    add_whole_tensors(&mut builder, &files, &contents)?;
    builder.finish(match (kind, files.len() > 1 || index.is_some()) {
        (Kind::Safetensors, false) => "safetensors",
        (Kind::Safetensors, true) => "Hugging Face safetensors",
        (Kind::TorchSave, false) => "torch.save",
        (Kind::TorchSave, true) => "Hugging Face torch.save",
    })
}

fn add_whole_tensors(
    builder: &mut Builder,
    files: &[Shard],
    contents: &[Contents],
) -> Result<(), Refusal> {
    let mut homes = HashMap::new();
    for (file, found) in contents.iter().enumerate() {
        for (name, stored) in &found.tensors {
            if let Some(first) = homes.insert(name, &files[file]) {
                let why = format!("{} is in both {first} and {}", quoted(name), files[file]);
                return Err(Detail::ExtraShard.because(why));
            }
            builder.add_whole(name, file, stored)?;
        }
    }
    Ok(())
}

fn check_neighbours(
    index: &Index,
    folder: &Folder,
    caveats: &mut Vec<String>,
) -> Result<(), Refusal> {
    let listed: Vec<&str> = index
        .files
        .iter()
        .map(|shard| shard.name.as_str())
        .collect();
    names::check_others(folder, &listed, &format!("{index} does not list"), caveats)
}
