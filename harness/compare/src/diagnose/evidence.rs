//! Traces wrong values to where they belong.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use reshardcheck_format::{Dtype, unravel};
use reshardcheck_support::text::{counted, quoted, ranges};

use super::Tally;
use super::transposition::{is_transposed, transpose};

const MAX_CAUSES: usize = 4;
/// A match must be this many bits less likely than chance before it is named.
const TELLING_BITS: f64 = 12.0;

/// One box of a tensor, as it should be and as it is, both row-major.
pub struct Observed<'a> {
    pub name: &'a str,
    pub offset: &'a [u64],
    pub extent: &'a [u64],
    pub expected: &'a [u8],
    pub actual: &'a [u8],
}

struct Known {
    name: String,
    shape: Vec<u64>,
    bytes: Vec<u8>,
}

/// The right tensors and the source's padding, for one dtype.
pub struct Evidence {
    dtype: Dtype,
    tensors: Vec<Known>,
    padding: HashSet<u64>,
    source_boxes: BTreeSet<(Vec<u64>, Vec<u64>)>,
}

/// Where a wrong value came from.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Padding,
    Zero,
    /// The tensor, and how far from here on each axis if it has as many.
    Tensor(usize, Option<Vec<i64>>),
}

/// Elements with one origin, and the box around them.
struct Group {
    count: u64,
    low: Vec<u64>,
    high: Vec<u64>,
}

impl Evidence {
    pub fn new(dtype: Dtype) -> Self {
        Self {
            dtype,
            tensors: Vec::new(),
            padding: HashSet::new(),
            source_boxes: BTreeSet::new(),
        }
    }

    /// Add the tensor in question first: of two equal tensors, the earlier is named.
    pub fn add_tensor(&mut self, name: &str, shape: &[u64], bytes: Vec<u8>) {
        if !self.tensors.iter().any(|known| known.bytes == bytes) {
            self.tensors.push(Known {
                name: name.to_owned(),
                shape: shape.to_vec(),
                bytes,
            });
        }
    }

    pub fn add_padding(&mut self, bits: impl Iterator<Item = u64>) {
        self.padding.extend(bits.filter(|&bits| bits != 0));
    }

    pub fn add_source_box(&mut self, offset: &[u64], extent: &[u64]) {
        if self.source_boxes.len() < 256 {
            self.source_boxes.insert((offset.to_vec(), extent.to_vec()));
        }
    }

    fn elements<'a>(&self, bytes: &'a [u8]) -> impl Iterator<Item = u64> + use<'a> {
        bytes.chunks_exact(self.dtype.width()).map(Dtype::bits)
    }

    /// For each value, its tensor and flat position; `None` if it occurs more than once.
    fn homes(&self) -> HashMap<u64, Option<(u32, u32)>> {
        let mut homes = HashMap::new();
        for (tensor, known) in (0..).zip(&self.tensors) {
            for (position, bits) in (0..).zip(self.elements(&known.bytes)) {
                homes
                    .entry(bits)
                    .and_modify(|home| *home = None)
                    .or_insert(Some((tensor, position)));
            }
        }
        homes
    }

    /// Whether so many values are too unlikely to match one of `candidates` patterns by chance.
    fn is_telling(&self, count: u64, candidates: usize) -> bool {
        let bits = if self.dtype == Dtype::Bool {
            1
        } else {
            8 * self.dtype.width()
        };
        count as f64 * bits as f64 - (candidates.max(1) as f64).log2() >= TELLING_BITS
    }

    pub fn explain(&self, observed: &Observed, tally: &Tally) -> Vec<String> {
        if let Some(cause) = tally.mistake() {
            return vec![cause.to_owned()];
        }
        let [expected, actual] = [observed.expected, observed.actual]
            .map(|bytes| self.elements(bytes).collect::<Vec<_>>());
        if self.is_telling(tally.wrong, 1)
            && is_transposed(observed, &expected, &actual, &self.source_boxes)
        {
            return vec!["transposed: rows and columns have changed places".to_owned()];
        }
        let homes = self.homes();
        let mut groups: Vec<(Origin, Group)> = self
            .trace(observed, &expected, &actual, &homes)
            .into_iter()
            .collect();
        // Where most wrong values come from nowhere, the few that match something do so by chance.
        let is_foreign =
            |bits: &u64| *bits != 0 && !homes.contains_key(bits) && !self.padding.contains(bits);
        let is_traceable =
            2 * actual.iter().filter(|bits| is_foreign(bits)).count() as u64 <= tally.wrong;
        groups.retain(|(origin, group)| match origin {
            _ if !is_traceable => false,
            Origin::Zero => {
                self.dtype != Dtype::Bool && (self.dtype.width() > 1 || group.count == tally.wrong)
            }
            Origin::Padding => {
                self.is_telling(group.count, self.padding.len()) || group.count == tally.wrong
            }
            Origin::Tensor(..) => self.is_telling(group.count, homes.len()),
        });
        let is_own = |origin: &Origin| matches!(origin, Origin::Tensor(tensor, _) if self.tensors[*tensor].name == observed.name);
        let own: u64 = groups
            .iter()
            .filter(|(origin, _)| is_own(origin))
            .map(|(_, group)| group.count)
            .sum();
        let mut scrambled = None;
        if groups.iter().filter(|(origin, _)| is_own(origin)).count() > MAX_CAUSES {
            groups.retain(|(origin, _)| !is_own(origin));
            scrambled = Some(format!(
                "{own} elements hold values from elsewhere in this tensor, in no simple order"
            ));
        }
        groups.sort_by_key(|(origin, group)| {
            (matches!(origin, Origin::Tensor(..)), group.low.clone())
        });
        groups
            .iter()
            .take(MAX_CAUSES)
            .map(|(origin, group)| self.word(observed, origin, group))
            .chain(scrambled)
            .collect()
    }

    fn trace(
        &self,
        observed: &Observed,
        expected: &[u64],
        actual: &[u64],
        homes: &HashMap<u64, Option<(u32, u32)>>,
    ) -> BTreeMap<Origin, Group> {
        let mut groups: BTreeMap<Origin, Group> = BTreeMap::new();
        for (position, (_, &bits)) in (0..)
            .zip(expected.iter().zip(actual))
            .filter(|(_, (right, got))| right != got)
        {
            let index: Vec<u64> = unravel(position, observed.extent)
                .iter()
                .zip(observed.offset)
                .map(|(at, offset)| at + offset)
                .collect();
            let origin = match homes.get(&bits) {
                _ if bits == 0 => Origin::Zero,
                None if self.padding.contains(&bits) => Origin::Padding,
                Some(&Some((tensor, home))) => {
                    let home = unravel(home.into(), &self.tensors[tensor as usize].shape);
                    let shift = home
                        .iter()
                        .zip(&index)
                        .map(|(&home, &here)| home as i64 - here as i64)
                        .collect();
                    Origin::Tensor(
                        tensor as usize,
                        (home.len() == index.len()).then_some(shift),
                    )
                }
                _ => continue,
            };
            if groups.len() < 4096 || groups.contains_key(&origin) {
                let group = groups.entry(origin).or_insert_with(|| Group {
                    count: 0,
                    low: index.clone(),
                    high: index.clone(),
                });
                group.count += 1;
                for (axis, &at) in index.iter().enumerate() {
                    (group.low[axis], group.high[axis]) =
                        (group.low[axis].min(at), group.high[axis].max(at));
                }
            }
        }
        groups
    }

    fn word(&self, observed: &Observed, origin: &Origin, group: &Group) -> String {
        let shape = self
            .tensors
            .iter()
            .find(|known| known.name == observed.name)
            .map(|known| &*known.shape);
        let extent: Vec<u64> = group
            .low
            .iter()
            .zip(&group.high)
            .map(|(low, high)| high - low + 1)
            .collect();
        let is_solid = extent.iter().product::<u64>() == group.count;
        let region = region_name(&group.low, &extent, shape);
        let here = if is_solid {
            region
        } else {
            format!("{} within {region}", counted(group.count, "element"))
        };
        match origin {
            Origin::Padding => format!("source padding leaked into {here}"),
            Origin::Zero => format!("{here} left as zeros"),
            Origin::Tensor(tensor, shift) => {
                let known = &self.tensors[*tensor];
                let shift = shift
                    .as_ref()
                    .filter(|shift| shift.iter().any(|&by| by != 0));
                let moved = |shift: &Vec<i64>| {
                    group
                        .low
                        .iter()
                        .zip(shift)
                        .map(|(low, &by)| low.wrapping_add_signed(by))
                        .collect::<Vec<_>>()
                };
                let there = shift
                    .filter(|_| is_solid)
                    .map(|shift| region_name(&moved(shift), &extent, Some(&known.shape)));
                match (known.name == observed.name, there, shift) {
                    (true, Some(there), _) => format!("{here} hold {there}"),
                    (true, None, shift) => {
                        format!(
                            "{here} hold values from {:?} further on",
                            shift.cloned().unwrap_or_default()
                        )
                    }
                    (false, Some(there), _) => format!(
                        "it holds the values of tensor {}: {here} hold its {there}",
                        quoted(&known.name)
                    ),
                    (false, None, _) => {
                        format!(
                            "it holds the values of tensor {} in {here}",
                            quoted(&known.name)
                        )
                    }
                }
            }
        }
    }

    /// What values that should be zero padding are instead.
    pub fn explain_padding(&self, values: &[u64]) -> Vec<String> {
        let homes = self.homes();
        if self.dtype != Dtype::Bool
            && values
                .iter()
                .all(|bits| self.padding.contains(bits) && !homes.contains_key(bits))
        {
            return vec!["source padding leaked into the target's padding".to_owned()];
        }
        let is_data = self.dtype.width() > 1 && values.iter().all(|bits| homes.contains_key(bits));
        is_data
            .then(|| "the padding holds tensor data".to_owned())
            .into_iter()
            .collect()
    }

    /// What the bytes of tensor `name` show when it was stored with the wrong `shape`.
    pub fn explain_misshapen(&self, name: &str, shape: &[u64], stored: &[u8]) -> Vec<String> {
        let Some(known) = self
            .tensors
            .iter()
            .find(|known| known.name == name && !known.bytes.is_empty())
        else {
            return Vec::new();
        };
        let [right, got] =
            [&known.bytes, stored].map(|bytes| self.elements(bytes).collect::<Vec<_>>());
        let is_padding = |bits: &u64| {
            self.dtype.width() > 1 && self.padding.contains(bits) && !right.contains(bits)
        };
        let cause = match (&known.shape[..], shape) {
            _ if got == right => "the bytes are right and only the shape is wrong".to_owned(),
            (&[rows, columns], &[a, b])
                if (a, b) == (columns, rows) && got == transpose(&right, rows, columns) =>
            {
                "transposed: rows and columns have changed places".to_owned()
            }
            _ if got.iter().take(1 << 12).any(is_padding) => {
                "source padding leaked, and was kept as data".to_owned()
            }
            _ if !got.is_empty() && got.chunks(right.len()).all(|copy| copy == right) => {
                format!(
                    "it holds the whole tensor {} times over, as if replicas were joined",
                    got.len() / right.len()
                )
            }
            _ if !got.is_empty() && right.starts_with(&got) => {
                format!("it holds only the first {}", counted(got.len(), "element"))
            }
            _ => return Vec::new(),
        };
        vec![cause]
    }
}

/// "rows 3..5", "columns 0..2", or the ranges of every axis.
fn region_name(start: &[u64], extent: &[u64], shape: Option<&[u64]>) -> String {
    let is_full = |axis: usize| shape.is_some_and(|shape| shape.get(axis) == Some(&extent[axis]));
    let span = |axis: usize| format!("{}..{}", start[axis], start[axis] + extent[axis]);
    match start.len() {
        0 => "the scalar".to_owned(),
        1 => format!("elements {}", span(0)),
        axes if (1..axes).all(is_full) => format!("rows {}", span(0)),
        2 if is_full(0) => format!("columns {}", span(1)),
        _ => format!("elements {}", ranges(start, extent)),
    }
}
