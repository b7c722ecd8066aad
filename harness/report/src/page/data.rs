//! Encodes every case and result for the page's script. A value that repeats is stored once.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;

use reshardcheck_support::text::{printable, shortened};
use serde::{Serialize, Serializer};

use super::category::Category;
use super::overview::{CategoryTerm, Overview};
use super::summary::RunSummary;
use crate::{CaseReport, Picture, Tile};

const MAX_REJECTION_CHARACTERS: usize = 200;

/// The data of the page. All its text is [`printable`], so that the escaping of the finished page leaves its JSON
/// alone.
#[derive(Serialize)]
pub(super) struct PageData<'a> {
    categories: &'a [CategoryTerm],
    runs: Vec<RunData>,
    cases: Vec<CaseData>,
    #[serde(flatten)]
    pools: Pools,
}

#[derive(Default, Serialize)]
struct Pools {
    labels: Pool<String>,
    results: Pool<ResultData>,
    pictures: Pool<PictureData>,
}

#[derive(Serialize)]
struct RunData {
    key: String,
    label: String,
    /// The flags that follow the selection of a case in its rerun command.
    flags: String,
    causes: Vec<CauseData>,
}

#[derive(Serialize)]
struct CauseData {
    title: String,
    link: Option<String>,
}

#[derive(Serialize)]
struct CaseData {
    id: String,
    description: String,
    is_sound: bool,
    /// The positions in `labels` of the case's suite and features.
    labels: Vec<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    architecture: Option<String>,
    /// The position in `pictures` of the case's layout in each run, which depends on the tensor that failed.
    layouts: Vec<Option<usize>>,
    /// The position in `results` of the case's result in each run.
    results: Vec<Option<usize>>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct ResultData {
    category: Category,
    verdict: String,
    /// The position of the result's cause in its run's `causes`.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<usize>,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    rejection: Option<String>,
    /// The position in `pictures` of the wrong tensor.
    #[serde(skip_serializing_if = "Option::is_none")]
    picture: Option<usize>,
    /// The rerun command, split at the case's id so that several cases can share it.
    #[serde(skip_serializing_if = "Option::is_none")]
    rerun: Option<Vec<String>>,
}

#[derive(PartialEq, Eq, Hash, Serialize)]
struct PictureData {
    caption: String,
    size: [u64; 2],
    source: Vec<TileData>,
    target: Vec<TileData>,
    wrong: Vec<TileData>,
    overlaps: Vec<TileData>,
    left_out: [usize; 2],
}

/// A tile's ranks, offset, extent and padding. They are a tuple because the names of fields would be most of the page.
#[derive(PartialEq, Eq, Hash, Serialize)]
struct TileData(
    Vec<u64>,
    [u64; 2],
    [u64; 2],
    #[serde(skip_serializing_if = "Option::is_none")] Option<[[u64; 2]; 2]>,
);

impl<'a> PageData<'a> {
    pub(super) fn of(runs: &[RunSummary], overview: &'a Overview) -> Self {
        let mut pools = Pools::default();
        let mut cases: BTreeMap<&str, CaseData> = BTreeMap::new();
        for (column, run) in runs.iter().enumerate() {
            let mut cause_numbers = HashMap::new();
            for (number, cause) in run.causes.iter().enumerate() {
                cause_numbers.extend(cause.cases.iter().map(|case| (&case.id, number)));
            }
            for case in &run.report.cases {
                let data = cases
                    .entry(&case.id)
                    .or_insert_with(|| pools.case(case, runs.len()));
                data.layouts[column] = case.layout.as_ref().map(|layout| pools.picture(layout));
                let cause = cause_numbers.get(&case.id).copied();
                data.results[column] = Some(pools.result(case, run, cause));
            }
        }
        Self {
            categories: &overview.categories,
            runs: runs.iter().map(RunData::of).collect(),
            cases: cases.into_values().collect(),
            pools,
        }
    }
}

impl RunData {
    fn of(run: &RunSummary) -> Self {
        let mut causes = Vec::new();
        for cause in &run.causes {
            causes.push(CauseData {
                title: printable(&cause.title),
                link: cause.link.map(printable),
            });
        }
        Self {
            key: run.key.clone(),
            label: printable(&run.label()),
            flags: printable(&run.report.backend_flags),
            causes,
        }
    }
}

impl Pools {
    fn case(&mut self, case: &CaseReport, runs: usize) -> CaseData {
        let mut labels = vec![self.labels.add(case.suite.to_string())];
        labels.extend(
            case.features
                .iter()
                .map(|feature| self.labels.add(printable(feature))),
        );
        CaseData {
            id: printable(&case.id),
            description: printable(case.description.as_deref().unwrap_or_default()),
            is_sound: !case.damaged,
            labels,
            architecture: case.architecture.as_deref().map(printable),
            layouts: vec![None; runs],
            results: vec![None; runs],
        }
    }

    fn result(&mut self, case: &CaseReport, run: &RunSummary, cause: Option<usize>) -> usize {
        let category = cause.map_or(Category::Passed, |number| run.causes[number].category);
        // The message of a failure quotes it already.
        let rejection = case
            .rejection
            .as_ref()
            .filter(|_| category != Category::Loud);
        let picture = case
            .picture
            .as_ref()
            .filter(|picture| !picture.wrong.is_empty());
        let result = ResultData {
            category,
            verdict: case.verdict.to_string(),
            cause,
            message: printable(&case.message),
            rejection: rejection.map(|rejection| {
                printable(&shortened(&rejection.message, MAX_REJECTION_CHARACTERS))
            }),
            picture: picture.map(|picture| self.picture(picture)),
            rerun: case
                .rerun
                .as_ref()
                .map(|line| line.split(&case.id).map(printable).collect()),
        };
        self.results.add(result)
    }

    fn picture(&mut self, picture: &Picture) -> usize {
        let tile = |tile: &Tile| {
            let ranks = tile.rank.iter().chain(&tile.other_ranks).copied().collect();
            let is_padded = tile.padding != [[0; 2]; 2];
            TileData(
                ranks,
                tile.offset,
                tile.extent,
                is_padded.then_some(tile.padding),
            )
        };
        self.pictures.add(PictureData {
            caption: printable(&picture.caption()),
            size: picture.size,
            source: picture.source.iter().map(tile).collect(),
            target: picture.target.iter().map(tile).collect(),
            wrong: picture.wrong.iter().map(tile).collect(),
            overlaps: picture.overlaps.iter().map(tile).collect(),
            left_out: picture.left_out,
        })
    }
}

/// A list without repeats.
struct Pool<T>(HashMap<T, usize>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T: Eq + Hash> Pool<T> {
    /// Adds an item unless the list has it, and returns its position.
    fn add(&mut self, item: T) -> usize {
        let next = self.0.len();
        *self.0.entry(item).or_insert(next)
    }
}

impl<T: Serialize> Serialize for Pool<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let by_place: BTreeMap<usize, &T> =
            self.0.iter().map(|(item, &place)| (place, item)).collect();
        serializer.collect_seq(by_place.values())
    }
}
