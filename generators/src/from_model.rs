//! A case made from the tensors of a user's own checkpoint.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::str::FromStr;

use reshardcheck_format::{Checkpoint, Error, element_count};
use reshardcheck_support::files::{open_regular, read_at};

use crate::joined_writes::JoinedWrites;
use crate::layout::{Layout, Placement, Scheme, chunk, flat, mesh, only, rule};
use crate::recipe::{Recipe, case};
use crate::streamed::{Blueprint, steps};
use crate::tensor::{Tensor, tensor};

const MAX_RANKS: u64 = 65_536;
const FORMS: &str = "write tp=4, a list such as tp=2,dp=2 over the axes tp, dp, fsdp, pp and ep, or one of zero1=N, zero2=N, zero3=N and fsdp1=N";

/// A layout, spelled briefly.
#[derive(Clone, Debug)]
pub struct Spelling {
    text: String,
    axes: Vec<(String, u64)>,
    scheme: Option<Scheme>,
}

/// The axis that tensor parallelism cuts a tensor on; negative counts from the end. `None` replicates it.
pub type Axis = Option<i64>;

impl FromStr for Spelling {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut spelling = Self {
            text: text.to_owned(),
            axes: Vec::new(),
            scheme: None,
        };
        for part in text.split(',') {
            let (name, size) = part
                .split_once('=')
                .ok_or_else(|| format!("{part:?} has no size; {FORMS}"))?;
            let name = name.trim().to_lowercase();
            let size = size
                .trim()
                .parse()
                .ok()
                .filter(|&size: &u64| size > 0)
                .ok_or_else(|| format!("the size of {name} is not 1 or more"))?;
            match &*name {
                _ if spelling.axes.iter().any(|axis| axis.0 == name) => {
                    return Err(format!("{name} is given twice"));
                }
                "tp" | "dp" | "fsdp" | "pp" | "ep" => {}
                "zero1" => spelling.scheme = Some(Scheme::Zero1),
                "zero2" => spelling.scheme = Some(Scheme::Zero2),
                "zero3" => spelling.scheme = Some(Scheme::Zero3),
                "fsdp1" => spelling.scheme = Some(Scheme::Fsdp1),
                _ => return Err(format!("{name:?} is not an axis; {FORMS}")),
            }
            spelling.axes.push((name, size));
        }
        if spelling.scheme.is_some() && spelling.axes.len() > 1 {
            return Err(format!("a flat layout stands alone; {FORMS}"));
        }
        if spelling
            .axes
            .iter()
            .fold(1u64, |ranks, axis| ranks.saturating_mul(axis.1))
            > MAX_RANKS
        {
            return Err(format!("that is more than {MAX_RANKS} ranks"));
        }
        Ok(spelling)
    }
}

/// The number that follows the first part of a dotted name that `is_stem` accepts.
fn numbered(name: &str, is_stem: fn(&str) -> bool) -> Option<u64> {
    name.split('.')
        .zip(name.split('.').skip(1))
        .find_map(|(stem, next)| next.parse::<u32>().ok().filter(|_| is_stem(stem)))
        .map(u64::from)
}

impl Spelling {
    fn layout(&self, tensors: &[Tensor], cut_axes: &[Option<usize>]) -> Layout {
        if let Some(scheme) = self.scheme {
            return flat(scheme, self.axes[0].1).into();
        }
        let owner = |tensor: &Tensor, size: u64, is_stem: fn(&str) -> bool| {
            let count = tensors
                .iter()
                .filter_map(|tensor| numbered(&tensor.name, is_stem))
                .max()?
                + 1;
            Some(only(numbered(&tensor.name, is_stem)? * size / count))
        };
        let empty = mesh(
            self.axes.iter().map(|(name, size)| (&**name, *size)),
            Placement::Replicate,
        );
        let placed = tensors
            .iter()
            .zip(cut_axes)
            .fold(empty, |mesh, (tensor, cut_axis)| {
                let placement = |(name, size): &(String, u64)| match &**name {
                    "tp" => cut_axis.map(chunk),
                    "fsdp" => Some(chunk(0)),
                    "pp" => owner(tensor, *size, |stem| stem != "experts").or(Some(only(0))),
                    "ep" => owner(tensor, *size, |stem| stem == "experts"),
                    _ => None,
                };
                mesh.place(
                    &tensor.name,
                    rule(
                        self.axes
                            .iter()
                            .map(|axis| placement(axis).unwrap_or(Placement::Replicate))
                            .collect::<Vec<_>>(),
                    ),
                )
            });
        placed.into()
    }
}

pub struct ModelCase<'a> {
    pub id: &'a str,
    /// It must have passed validation.
    pub checkpoint: &'a Checkpoint,
    pub source: &'a Spelling,
    /// Without one, the case is a merge.
    pub target: Option<&'a Spelling>,
    /// The axis for a tensor's name, if the user gave one. Otherwise it is the first.
    pub axis_of: &'a dyn Fn(&str) -> Option<Axis>,
    /// Keep names, shapes and dtypes, but none of the values.
    pub is_synthetic: bool,
}

impl ModelCase<'_> {
    /// Writes the case into an empty folder.
    pub fn write(&self, folder: &Path) -> Result<(), Error> {
        let mut boxes: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for (index, chunk) in self.checkpoint.chunks.iter().enumerate() {
            let name = &self.checkpoint.tensors[chunk.tensor].name;
            boxes.entry(name).or_default().push(index);
        }
        let (recipe, checkpoint) = (self.recipe(&boxes)?, self.checkpoint);
        if self.is_synthetic {
            return recipe.write_streamed(folder);
        }
        Blueprint::new(recipe.outline())?.write_supplied(folder, &|name, whole, start| {
            boxes[name]
                .iter()
                .try_for_each(|&index| gather(checkpoint, index, whole, start))
        })
    }

    fn recipe(&self, boxes: &BTreeMap<&str, Vec<usize>>) -> Result<Recipe, Error> {
        let (mut tensors, mut cut_axes, mut tie_roots) = (Vec::new(), Vec::new(), BTreeMap::new());
        for (&name, indices) in boxes {
            let fragment = &self.checkpoint.tensors[self.checkpoint.chunks[indices[0]].tensor];
            let (shape, axes) = (&fragment.shape, fragment.shape.len() as i64);
            let found = Tensor {
                role: fragment.role,
                ..tensor(name, shape.clone()).of(fragment.dtype)
            };
            let root = fragment
                .tie_group
                .as_ref()
                .map(|tie| *tie_roots.entry(tie).or_insert(name))
                .filter(|&root| root != name);
            tensors.push(root.into_iter().fold(found, Tensor::tied_to));
            cut_axes.push(match (self.axis_of)(name) {
                Some(Some(axis)) if !(-axes..axes).contains(&axis) => {
                    return Err(Error::Failed(format!(
                        "tensor {name:?} has shape {shape:?}, so it cannot be cut on axis {axis}"
                    )));
                }
                Some(axis) => axis.map(|axis| axis.rem_euclid(axes) as usize),
                None => Some(0),
            });
        }
        let (source, target) = (
            &self.source.text,
            self.target.map_or("one file", |target| &target.text),
        );
        let description = format!(
            "Moves a model's {} tensors from {source} to {target}.",
            tensors.len()
        );
        let recipe = case(
            self.id,
            description,
            tensors.clone(),
            self.source.layout(&tensors, &cut_axes),
        );
        Ok(self.target.into_iter().fold(recipe, |recipe, target| {
            recipe.to(target.layout(&tensors, &cut_axes))
        }))
    }
}

/// Copies one fragment into its whole tensor, row by row. The resharder has no part in making an oracle.
fn gather(checkpoint: &Checkpoint, index: usize, whole: &File, whole_start: u64) -> io::Result<()> {
    let (piece, payload) = (
        &checkpoint.piece_of(&checkpoint.chunks[index]),
        &checkpoint.chunks[index],
    );
    let (file, width) = (
        open_regular(&checkpoint.files[payload.file])?,
        piece.dtype.width() as u64,
    );
    let (mut bytes, mut strided, mut writes) = (Vec::new(), Vec::new(), JoinedWrites::to(whole));
    for row in piece.rows() {
        for (done, len) in steps(row.len * width) {
            bytes.resize(len, 0);
            if row.step == 1 || row.len == 1 {
                read_at(&file, &mut bytes, payload.start + row.stored * width + done)?;
            } else {
                if strided.is_empty() {
                    strided.resize(
                        (element_count(piece.payload_shape()).unwrap_or(0) * width) as usize,
                        0,
                    );
                    read_at(&file, &mut strided, payload.start)?;
                }
                for (number, element) in (done / width..).zip(bytes.chunks_mut(width as usize)) {
                    element.copy_from_slice(
                        &strided[((row.stored + number * row.step) * width) as usize..]
                            [..width as usize],
                    );
                }
            }
            payload.lazy.apply(piece.dtype, &mut bytes);
            writes.write(&bytes, whole_start + row.global * width + done)?;
        }
    }
    writes.finish()
}
