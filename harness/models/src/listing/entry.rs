//! One `[[listing.tensors]]` table, which stands for a tensor in each of some layers and experts.

use std::collections::BTreeMap;

use reshardcheck_core::{Dims, Region, element_count};
use reshardcheck_support::text::quoted;
use serde::Deserialize;

use super::{ListedTensor, Listing, TensorInMemory};
use crate::layout::block::{Along, Block};

/// The limit on saved names and places in memory together. The largest open models have about 400,000.
pub(super) const MOST_NAMES: u64 = 1 << 21;
const MOST_ELEMENTS: u64 = 1 << 48;
const LONGEST_NAME: usize = 512;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TensorEntry {
    name: String,
    /// For each variable in the names, its values as ranges such as `0,2-5`.
    #[serde(default, rename = "for")]
    variables: BTreeMap<String, String>,
    shape: Vec<u64>,
    #[serde(default)]
    buffer: bool,
    #[serde(default)]
    optional: bool,
    /// The other names under which the same tensor may be saved.
    #[serde(default)]
    tied: Vec<String>,
    #[serde(default)]
    in_memory: Vec<PlaceEntry>,
}

/// Where a box of the saved tensor lies in a tensor in memory. By default the two tensors are the same.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlaceEntry {
    name: String,
    shape: Option<Vec<u64>>,
    offset: Option<Vec<u64>>,
    extent: Option<Vec<u64>>,
    at: Option<Vec<Index>>,
    axes: Option<Vec<usize>>,
    steps: Option<Vec<u64>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a number, or the name of a variable")]
enum Index {
    Number(u64),
    Variable(String),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum EntryFault {
    #[error("{} is no list of numbers and ranges such as \"0,2-5\"", quoted(.0))]
    BadRanges(String),
    #[error("the listing has more than {MOST_NAMES} names")]
    TooManyNames,
    #[error("a name has more than {LONGEST_NAME} bytes")]
    NameTooLong,
    #[error("the shape {0:?} has more than {MOST_ELEMENTS} elements")]
    TooManyElements(Vec<u64>),
    #[error("{} uses a variable that `for` does not give", quoted(.0))]
    UnknownVariable(String),
    #[error("{} is listed twice", quoted(.0))]
    Repeated(String),
    #[error("{} has another shape in an earlier table", quoted(.0))]
    TwoShapes(String),
    #[error("the place in {} does not lie inside both tensors", quoted(.0))]
    Outside(String),
}

/// A value for each variable of an entry.
type Binding<'a> = Vec<(&'a str, u64)>;

impl TensorEntry {
    /// Adds the entry's tensors to a listing, and takes the number of their names from `room`.
    pub(super) fn add_to(&self, listing: &mut Listing, room: &mut u64) -> Result<(), EntryFault> {
        check_elements(&self.shape)?;
        let names_each = (1 + self.tied.len() + self.in_memory.len()) as u64;
        let bindings = self.bindings(*room / names_each)?;
        *room -= bindings.len() as u64 * names_each;
        for binding in &bindings {
            let position = listing.tensors.len();
            for pattern in [&self.name].into_iter().chain(&self.tied) {
                let name = spelled(pattern, binding)?;
                if listing.saved.insert(name.clone(), position).is_some() {
                    return Err(EntryFault::Repeated(name));
                }
            }
            listing.tensors.push(ListedTensor {
                name: spelled(&self.name, binding)?,
                shape: self.shape.clone(),
                is_buffer: self.buffer,
                is_optional: self.optional,
            });
            for place in &self.in_memory {
                place.add_to(listing, position, binding)?;
            }
        }
        Ok(())
    }

    /// Returns every combination of the variables' values, unless there are more than `most`.
    fn bindings(&self, most: u64) -> Result<Vec<Binding<'_>>, EntryFault> {
        let mut bindings = vec![Binding::new()];
        for (variable, ranges) in &self.variables {
            let values = values_in(ranges, most / bindings.len() as u64)?;
            let mut longer = Vec::new();
            for binding in &bindings {
                for &value in &values {
                    longer.push([binding.as_slice(), &[(variable.as_str(), value)]].concat());
                }
            }
            bindings = longer;
        }
        if bindings.len() as u64 > most {
            return Err(EntryFault::TooManyNames);
        }
        Ok(bindings)
    }
}

impl PlaceEntry {
    fn add_to(
        &self,
        listing: &mut Listing,
        position: usize,
        binding: &Binding,
    ) -> Result<(), EntryFault> {
        let name = spelled(&self.name, binding)?;
        let saved = &listing.tensors[position].shape;
        let shape = self.shape.as_ref().unwrap_or(saved);
        check_elements(shape)?;
        let at = match &self.at {
            Some(indices) => indices.iter().map(|it| it.value(binding)).collect(),
            None => Ok(shape.iter().map(|_| 0).collect()),
        };
        let block = self.block(position, saved, at?);
        let Some(block) = block.filter(|block| lies_inside(block, saved, shape)) else {
            return Err(EntryFault::Outside(name));
        };
        let tensor = listing.in_memory.entry(name.clone());
        let tensor = tensor.or_insert_with(|| TensorInMemory {
            shape: shape.clone(),
            blocks: Vec::with_capacity(1),
        });
        if tensor.shape != *shape {
            return Err(EntryFault::TwoShapes(name));
        }
        tensor.blocks.push(block);
        Ok(())
    }

    /// Returns `None` if a list does not have one entry for each axis of the saved tensor.
    fn block(&self, weight: usize, saved: &[u64], at: Dims) -> Option<Block> {
        let rank = saved.len();
        let offset = self.offset.clone().unwrap_or_else(|| vec![0; rank]);
        let extent = self.extent.as_deref().unwrap_or(saved);
        let axes = self.axes.clone().unwrap_or_else(|| (0..rank).collect());
        let steps = self.steps.clone().unwrap_or_else(|| vec![1; rank]);
        if [offset.len(), extent.len(), axes.len(), steps.len()] != [rank; 4] {
            return None;
        }
        let along = |(axis, step)| Some(Along { axis, step });
        Some(Block {
            weight,
            region: Region::new(&offset, extent),
            at,
            axes: axes.into_iter().zip(steps).map(along).collect(),
        })
    }
}

impl Index {
    fn value(&self, binding: &Binding) -> Result<u64, EntryFault> {
        match self {
            Self::Number(number) => Ok(*number),
            Self::Variable(name) => match binding.iter().find(|(variable, _)| variable == name) {
                Some(&(_, value)) => Ok(value),
                None => Err(EntryFault::UnknownVariable(name.clone())),
            },
        }
    }
}

fn lies_inside(block: &Block, saved: &[u64], in_memory: &[u64]) -> bool {
    if block.at.len() != in_memory.len() {
        return false;
    }
    let mut last = block.at.clone();
    for (own, along) in block.axes.iter().flatten().enumerate() {
        let extent = block.region.extent[own];
        let is_valid = along.axis < last.len() && (1..=MOST_ELEMENTS).contains(&along.step);
        if !is_valid || block.region.offset[own].saturating_add(extent) > saved[own] {
            return false;
        }
        let reach = extent.saturating_sub(1).saturating_mul(along.step);
        last[along.axis] = last[along.axis].saturating_add(reach);
    }
    block.region.is_empty() || last.iter().zip(in_memory).all(|(index, len)| index < len)
}

fn check_elements(shape: &[u64]) -> Result<(), EntryFault> {
    match element_count(shape) {
        Some(0..=MOST_ELEMENTS) => Ok(()),
        _ => Err(EntryFault::TooManyElements(shape.to_vec())),
    }
}

/// Puts the variables' values into a name.
fn spelled(pattern: &str, binding: &Binding) -> Result<String, EntryFault> {
    if pattern.len() > LONGEST_NAME {
        return Err(EntryFault::NameTooLong);
    }
    let mut pieces = pattern.split('{');
    let mut name = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (variable, rest) = piece.split_once('}').unwrap_or_default();
        let Some((_, value)) = binding.iter().find(|(known, _)| *known == variable) else {
            return Err(EntryFault::UnknownVariable(pattern.to_owned()));
        };
        name += &value.to_string();
        name += rest;
    }
    Ok(name)
}

/// Returns the numbers that text such as `0,2-5` lists, unless there are more than `most`.
fn values_in(ranges: &str, most: u64) -> Result<Vec<u64>, EntryFault> {
    let mut values = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = match [first, last].map(|it| it.trim().parse::<u32>()) {
            [Ok(first), Ok(last)] if first <= last => (u64::from(first), u64::from(last)),
            _ => return Err(EntryFault::BadRanges(ranges.to_owned())),
        };
        if values.len() as u64 + last - first >= most {
            return Err(EntryFault::TooManyNames);
        }
        values.extend(first..=last);
    }
    Ok(values)
}
