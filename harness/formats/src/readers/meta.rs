//! Meta's files: `consolidated.NN.pth` for each tensor-parallel rank, beside `params.json`.

use std::collections::BTreeSet;

use reshardcheck_core::Detail;
use reshardcheck_models::{Arrangement, Convention};
use reshardcheck_support::text::counted;
use serde_json::{Map, Value};

use super::joined::open_joined;
use crate::builder::Builder;
use crate::error::{Faults, OpenError};
use crate::folder::{Folder, NamedFile, absent, number};
use crate::format::{Detected, FileRole, Format, PartInput, Unclaimed};
use crate::opened::{Opened, ReadOptions};
use crate::ranks::{RankSet, RankState};
use crate::torch::{self, StateEntry};

pub(crate) const PARAMS_FILE: &str = "params.json";
/// The file that lists the others with their MD5, as `md5sum` prints them.
pub(crate) const CHECKLIST_FILE: &str = "checklist.chk";
const CHECKLIST_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Meta;

impl Format for Meta {
    fn name(&self) -> &'static str {
        "Meta consolidated"
    }

    fn detect(unclaimed: &mut Unclaimed) -> Vec<Detected> {
        let mut files = unclaimed.take_files(|name| rank_of(name).is_some());
        if files.is_empty() {
            return Vec::new();
        }
        files.extend(unclaimed.take_files(|name| [PARAMS_FILE, CHECKLIST_FILE].contains(&name)));
        vec![Detected::model("consolidated", files, Self)]
    }

    fn role_of(file: &NamedFile) -> Option<FileRole> {
        rank_of(&file.name).map(|_| FileRole::OneOfSet)
    }

    fn open(&self, part: &PartInput, options: &ReadOptions) -> Result<Opened, OpenError> {
        open_joined(self.name(), part, options, |builder| {
            read(part.folder, builder)
        })
    }
}

fn rank_of(name: &str) -> Option<u64> {
    number(name.strip_prefix("consolidated.")?.strip_suffix(".pth")?)
}

/// Reads every rank's file. The files go to the builder, and the tensors are returned to be joined.
fn read(folder: &Folder, builder: &mut Builder) -> Result<RankSet, OpenError> {
    let limits = builder.limits;
    let mut faults = Faults::default();
    let mut args = Map::new();
    if folder.has(PARAMS_FILE) {
        args = faults
            .keep(folder.file(PARAMS_FILE).json(limits))?
            .unwrap_or_default();
    }
    let present: BTreeSet<u64> = folder.names().filter_map(rank_of).collect();
    let file_of = |rank: u64| folder.file(&format!("consolidated.{rank:02}.pth"));
    let files: Vec<_> = present.iter().map(|&rank| file_of(rank)).collect();
    let loaded = faults.read_each(&files, |file| {
        torch::load_file(file, limits, torch::read_state)
    })?;

    let by_shape = loaded
        .iter()
        .flatten()
        .find_map(|file| ranks_by_shape(&file.found, &args));
    let mut named = present.clone();
    if folder.has(CHECKLIST_FILE) {
        let checklist = faults.keep(folder.file(CHECKLIST_FILE).text(CHECKLIST_BYTES))?;
        named.extend(
            checklist
                .unwrap_or_default()
                .split_whitespace()
                .filter_map(rank_of),
        );
    }
    let tp = by_shape.unwrap_or(named.last().map_or(1, |last| last + 1));
    let claim = format!("the model is cut over {}", counted(tp, "rank"));
    for rank in absent(0..tp, |rank| present.contains(rank)) {
        faults.add(file_of(rank).fault(Detail::MissingShard, format!("is missing; {claim}")));
    }
    for &rank in present.range(tp..) {
        faults.add(file_of(rank).fault(
            Detail::ExtraShard,
            format!("is left by another save; {claim}"),
        ));
    }
    faults.into_result()?;

    let mut ranks = Vec::new();
    for ((file, loaded), tp) in files.iter().zip(loaded.into_iter().flatten()).zip(0..) {
        let index = builder.add_file(file);
        builder.add_checksums(index, loaded.checksums);
        let mut state = RankState {
            tp,
            ..RankState::default()
        };
        state.take(loaded.found, index, builder)?;
        ranks.push(state);
    }
    if tp > 1 {
        builder.caveats.push(format!(
            "Meta's files do not record their rank, so swapped ones show only against a \
             {CHECKLIST_FILE}, which `check` verifies."
        ));
    }
    let sizes = Arrangement {
        tp,
        ..Arrangement::whole(Convention::Meta)
    };
    Ok(RankSet {
        convention: Convention::Meta,
        sizes,
        args,
        config: None,
        is_sglangs: false,
        ranks,
    })
}

/// Works out the number of ranks from `wq`, which is cut by rows. The whole has as many rows as
/// columns unless `head_dim` is given.
fn ranks_by_shape(entries: &[StateEntry], params: &Map<String, Value>) -> Option<u64> {
    let query = entries
        .iter()
        .find(|entry| entry.name == "layers.0.attention.wq.weight")?;
    let &[rows, columns] = query.dense()?.shape.as_slice() else {
        return None;
    };
    let whole = match params.get("head_dim").and_then(Value::as_u64) {
        Some(head_dim) => head_dim.checked_mul(params.get("n_heads")?.as_u64()?)?,
        None => columns,
    };
    (whole > 0 && whole.is_multiple_of(rows)).then(|| whole / rows)
}
