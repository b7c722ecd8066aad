//! A naive, element-by-element resharder in stages. A faulty backend is this with one stage replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use reshardcheck_format::tensor_file::Header;
use reshardcheck_format::{Dtype, Fragment, Limits, Piece, parse_job, row_major_strides, unravel};
use reshardcheck_runner::driver::Answer;
use serde_json::Value;

/// A tensor, stored or whole, as the bits of its elements.
#[derive(Clone, PartialEq)]
pub(crate) struct Array {
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<u64>,
    pub(crate) values: Vec<u64>,
}

pub(crate) type Arrays = BTreeMap<String, Array>;
pub(crate) type Output = BTreeMap<String, Arrays>;

/// All that a backend is given. It has no case name and no features to look at.
#[derive(Clone)]
pub(crate) struct Work {
    pub(crate) source: Vec<Fragment>,
    pub(crate) target: Vec<Piece>,
    pub(crate) world_size: u64,
    /// An array has fewer values than its shape says if its file is cut short.
    pub(crate) files: BTreeMap<String, Arrays>,
}

/// A fragment and its box's values.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) fragment: Fragment,
    pub(crate) values: Vec<u64>,
}

impl std::ops::Deref for Part {
    type Target = Piece;

    fn deref(&self) -> &Piece {
        &self.fragment.piece
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Model {
    /// Whether it gives up on this job.
    pub(crate) raises: fn(&Work) -> bool,
    /// What it makes of the job before any check.
    pub(crate) on_load: fn(&mut Work),
    pub(crate) payload_is_sound: fn(&Piece, Option<&Array>) -> bool,
    pub(crate) replicas_agree: fn(&[&Part]) -> bool,
    /// Given one box of each replica group of a tensor.
    pub(crate) is_tiled: fn(&[&Piece]) -> bool,
    pub(crate) ties_agree: fn(&[&Array]) -> bool,
    /// What it makes of the job after the checks, to read and write by.
    pub(crate) on_plan: fn(&mut Work),
    /// What it does to each tensor's parts, in record order, before it places them.
    pub(crate) on_parts: fn(&mut Vec<Part>),
    pub(crate) on_tensors: fn(&Work, &mut Arrays),
    pub(crate) on_output: fn(&Work, &mut Output),
}

pub(crate) const SOUND: Model = Model {
    raises: |_| false,
    on_load: |_| (),
    payload_is_sound: |piece, array| {
        array.is_some_and(|array| {
            array.is_whole() && (array.dtype, &*array.shape) == (piece.dtype, piece.payload_shape())
        })
    },
    replicas_agree: |members| {
        members
            .iter()
            .all(|member| member.values == members[0].values)
    },
    is_tiled: |boxes| holders(boxes).iter().all(|&count| count == 1),
    ties_agree: |members| members.iter().all(|member| *member == members[0]),
    on_plan: |_| (),
    on_parts: |_| (),
    on_tensors: |_, _| (),
    on_output: |_, _| (),
};

pub(crate) fn count(shape: &[u64]) -> usize {
    shape.iter().product::<u64>() as usize
}

impl Array {
    pub(crate) fn zeros(dtype: Dtype, shape: &[u64]) -> Self {
        Self {
            dtype,
            shape: shape.to_vec(),
            values: vec![0; count(shape)],
        }
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.values.len() == count(&self.shape)
    }
}

/// The flat positions of a box's elements, in an array with these strides.
fn walk(first: u64, extent: &[u64], strides: &[u64]) -> Vec<usize> {
    let spread = |starts: Vec<usize>, (&len, &stride): (&u64, &u64)| {
        starts
            .into_iter()
            .flat_map(|start| (0..len).map(move |index| start + (index * stride) as usize))
            .collect()
    };
    extent
        .iter()
        .zip(strides)
        .fold(vec![first as usize], spread)
}

fn dot(index: &[u64], strides: &[u64]) -> u64 {
    index
        .iter()
        .zip(strides)
        .map(|(index, stride)| index * stride)
        .sum()
}

pub(crate) fn global_positions(piece: &Piece) -> Vec<usize> {
    let strides = row_major_strides(&piece.global_shape);
    walk(
        dot(&piece.element_offset, &strides),
        &piece.element_extent,
        &strides,
    )
}

pub(crate) fn stored_positions(piece: &Piece) -> Vec<usize> {
    let (offset, strides) = piece.view.clone().map_or_else(
        || (0, row_major_strides(&piece.local_shape)),
        |view| (view.offset, view.strides),
    );
    walk(
        offset + dot(&piece.padding.before, &strides),
        &piece.element_extent,
        &strides,
    )
}

/// How many boxes hold each element.
pub(crate) fn holders(boxes: &[&Piece]) -> Vec<u8> {
    let mut counts = vec![0u8; count(&boxes[0].global_shape)];
    boxes
        .iter()
        .flat_map(|piece| global_positions(piece))
        .for_each(|position| counts[position] += 1);
    counts
}

/// The index of an element of a box, within the box.
pub(crate) fn index_in(piece: &Piece, number: usize) -> Vec<u64> {
    unravel(number as u64, &piece.element_extent)
}

impl Work {
    pub(crate) fn load(source: &Path) -> Self {
        let job = parse_job(
            &fs::read_to_string(source.join("job.json")).unwrap(),
            Limits::default(),
        )
        .unwrap()
        .0;
        let names = fs::read_dir(source)
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let read = |name: String| {
            Some((
                name.clone(),
                read_leniently(&fs::read(source.join(&name)).unwrap())?,
            ))
        };
        let files = names
            .filter(|name| name != "job.json")
            .filter_map(read)
            .collect();
        Self {
            source: job.fragments,
            target: job.target.fragments,
            world_size: job.world_size,
            files,
        }
    }

    pub(crate) fn payload(&self, piece: &Piece) -> Option<&Array> {
        self.files.get(&piece.payload_file)?.get(&piece.payload_key)
    }

    /// Each tensor's parts. What cannot be read is zero.
    fn parts(&self) -> BTreeMap<String, Vec<Part>> {
        let mut tensors: BTreeMap<String, Vec<Part>> = BTreeMap::new();
        for fragment in &self.source {
            let stored = self
                .payload(&fragment.piece)
                .map_or(&[][..], |array| &array.values);
            let values = stored_positions(&fragment.piece)
                .into_iter()
                .map(|at| stored.get(at).copied().unwrap_or(0))
                .collect();
            tensors
                .entry(fragment.piece.logical_tensor_id.clone())
                .or_default()
                .push(Part {
                    fragment: fragment.clone(),
                    values,
                });
        }
        tensors
    }
}

fn read_leniently(file: &[u8]) -> Option<Arrays> {
    let (len, rest) = file.split_first_chunk()?;
    let (header, data) = rest.split_at_checked(u64::from_le_bytes(*len) as usize)?;
    let array = |(key, entry): (String, Value)| {
        let dtype = Dtype::from_safetensors(serde_json::from_value(entry["dtype"].clone()).ok()?)?;
        let [start, end] = [0, 1].map(|side| {
            data.len()
                .min(entry["data_offsets"][side].as_u64().unwrap_or(0) as usize)
        });
        let values = data[start..end]
            .chunks_exact(dtype.width())
            .map(Dtype::bits)
            .collect();
        Some((
            key,
            Array {
                dtype,
                shape: serde_json::from_value(entry["shape"].clone()).ok()?,
                values,
            },
        ))
    };
    serde_json::from_slice::<BTreeMap<String, Value>>(header)
        .ok()?
        .into_iter()
        .map(array)
        .collect()
}

/// A later part overwrites an earlier one, and what falls outside the tensor is lost.
fn assemble(parts: &[Part]) -> Option<Array> {
    let mut whole = Array::zeros(parts.first()?.dtype, &parts[0].global_shape);
    for part in parts {
        for (position, &value) in global_positions(part).into_iter().zip(&part.values) {
            whole
                .values
                .get_mut(position)
                .into_iter()
                .for_each(|slot| *slot = value);
        }
    }
    Some(whole)
}

impl Model {
    fn accepts(&self, work: &Work) -> bool {
        let named: BTreeSet<&String> = work
            .source
            .iter()
            .map(|fragment| &fragment.piece.payload_file)
            .collect();
        let payloads_are_sound = work.source.iter().all(|fragment| {
            (self.payload_is_sound)(&fragment.piece, work.payload(&fragment.piece))
        });
        if !payloads_are_sound || work.files.keys().any(|name| !named.contains(name)) {
            return false;
        }
        let mut ties: BTreeMap<String, Vec<Array>> = BTreeMap::new();
        for parts in work.parts().values() {
            let mut groups: BTreeMap<_, Vec<&Part>> = BTreeMap::new();
            for part in parts {
                let group = part
                    .fragment
                    .replica
                    .group_id
                    .as_ref()
                    .ok_or(&part.fragment.fragment_id);
                groups
                    .entry((&part.element_offset, &part.element_extent, group))
                    .or_default()
                    .push(part);
            }
            let boxes: Vec<&Piece> = groups.values().map(|members| &**members[0]).collect();
            if !groups
                .values()
                .all(|members| (self.replicas_agree)(members))
                || !(self.is_tiled)(&boxes)
            {
                return false;
            }
            if let Some(tie) = &parts[0].fragment.tie_group_id {
                ties.entry(tie.clone()).or_default().extend(assemble(parts));
            }
        }
        ties.values()
            .all(|members| (self.ties_agree)(&members.iter().collect::<Vec<_>>()))
    }

    /// `None` is a rejection.
    pub(crate) fn reshard(&self, mut work: Work) -> Option<Output> {
        (self.on_load)(&mut work);
        if (self.raises)(&work) || !self.accepts(&work) {
            return None;
        }
        (self.on_plan)(&mut work);
        let assembled = |(name, mut parts): (String, Vec<Part>)| {
            (self.on_parts)(&mut parts);
            Some((name, assemble(&parts)?))
        };
        let mut tensors: Arrays = work.parts().into_iter().filter_map(assembled).collect();
        (self.on_tensors)(&work, &mut tensors);

        let mut output = Output::new();
        for piece in &work.target {
            let file = output.entry(piece.payload_file.clone()).or_default();
            let Some(whole) = tensors.get(&piece.logical_tensor_id) else {
                continue;
            };
            if whole.shape != piece.global_shape && piece.local_shape == piece.global_shape {
                file.insert(piece.payload_key.clone(), whole.clone());
                continue;
            }
            let stored = file
                .entry(piece.payload_key.clone())
                .or_insert_with(|| Array::zeros(whole.dtype, piece.payload_shape()));
            for (from, to) in global_positions(piece)
                .into_iter()
                .zip(stored_positions(piece))
            {
                stored
                    .values
                    .get_mut(to)
                    .into_iter()
                    .for_each(|slot| *slot = whole.values.get(from).copied().unwrap_or(0));
            }
        }
        (self.on_output)(&work, &mut output);
        Some(output)
    }

    pub(crate) fn answer(&self, source: &Path, folder: &Path) -> Answer {
        let Some(output) = self.reshard(Work::load(source)) else {
            return Answer::Rejected {
                message: "the model refuses".to_owned(),
                code: None,
            };
        };
        for (name, arrays) in output {
            let (header, mut bytes) = Header::plan(
                arrays
                    .iter()
                    .map(|(key, array)| (&**key, array.dtype, &*array.shape)),
            )
            .unwrap();
            bytes.resize(header.file_len as usize, 0);
            for (array, entry) in arrays.values().zip(header.entries.values()) {
                let elements = bytes[entry.start as usize..][..entry.len as usize]
                    .chunks_mut(array.dtype.width());
                elements.zip(&array.values).for_each(|(element, bits)| {
                    element.copy_from_slice(&bits.to_le_bytes()[..element.len()])
                });
            }
            fs::write(folder.join(name), bytes).unwrap();
        }
        Answer::Done
    }
}
