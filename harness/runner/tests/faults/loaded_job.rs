//! Holds a job in memory, element by element. Its offset arithmetic is shared with neither the
//! generator nor the engine.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use reshardcheck_case::{Fragment, JOB_FILE, JobFile};
use reshardcheck_core::tensor_file::Header;
use reshardcheck_core::{Dtype, Limits, Piece, row_major_strides};
use serde_json::Value;

/// A stored or whole tensor, as the bits of its elements.
#[derive(Clone, PartialEq)]
pub(crate) struct Array {
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<u64>,
    pub(crate) values: Vec<u64>,
}

pub(crate) type Arrays = BTreeMap<String, Array>;
pub(crate) type Output = BTreeMap<String, Arrays>;

/// Everything that a backend is given. It includes neither the case's name nor its features.
#[derive(Clone)]
pub(crate) struct LoadedJob {
    pub(crate) source: Vec<Fragment>,
    pub(crate) target: Vec<Piece>,
    pub(crate) world_size: u64,
    /// The source's layout hint, or null if the job has none.
    pub(crate) source_hint: Value,
    pub(crate) target_hint: Value,
    /// The arrays of each file. An array has fewer values than its shape says if its file is cut
    /// short.
    pub(crate) files: BTreeMap<String, Arrays>,
    /// The byte at which each payload starts, by file and key.
    pub(crate) starts: BTreeMap<[String; 2], usize>,
}

/// A fragment and the values of its region.
#[derive(Clone)]
pub(crate) struct FragmentValues {
    pub(crate) fragment: Fragment,
    pub(crate) values: Vec<u64>,
}

impl std::ops::Deref for FragmentValues {
    type Target = Piece;

    fn deref(&self) -> &Piece {
        &self.fragment.piece
    }
}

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

    /// Returns whether this array has the dtype and shape that `piece` declares for its payload.
    pub(crate) fn matches(&self, piece: &Piece) -> bool {
        self.dtype == piece.dtype && self.shape == piece.payload_shape()
    }

    /// Sets an element. A position outside the array is ignored.
    pub(crate) fn set(&mut self, position: usize, bits: u64) {
        if let Some(slot) = self.values.get_mut(position) {
            *slot = bits;
        }
    }
}

/// Returns the flat positions of a region's elements in an array with these strides.
fn walk(first: u64, offset: &[u64], extent: &[u64], strides: &[u64]) -> Vec<usize> {
    let mut positions = vec![first as usize];
    for ((&offset, &len), &stride) in offset.iter().zip(extent).zip(strides) {
        let along = |start: usize| {
            (offset..offset + len).map(move |index| start + (index * stride) as usize)
        };
        positions = positions.into_iter().flat_map(along).collect();
    }
    positions
}

pub(crate) fn global_positions(piece: &Piece) -> Vec<usize> {
    let strides = row_major_strides(&piece.global_shape);
    walk(0, &piece.element_offset, &piece.element_extent, &strides)
}

pub(crate) fn stored_positions(piece: &Piece) -> Vec<usize> {
    let before = &piece.padding.before;
    match &piece.view {
        Some(view) => walk(view.offset, before, &piece.element_extent, &view.strides),
        None => walk(
            0,
            before,
            &piece.element_extent,
            &row_major_strides(&piece.local_shape),
        ),
    }
}

/// Returns how many pieces hold each element.
pub(crate) fn holder_counts(pieces: &[&Piece]) -> Vec<u32> {
    let mut counts = vec![0; count(&pieces[0].global_shape)];
    for position in pieces.iter().flat_map(|piece| global_positions(piece)) {
        counts[position] += 1;
    }
    counts
}

impl LoadedJob {
    pub(crate) fn load(source: &Path) -> Self {
        let job = JobFile::read(source, Limits::default()).unwrap().job;
        let mut job = Self {
            source: job.fragments,
            target: job.target.fragments,
            world_size: job.world_size,
            source_hint: job.layout.unwrap_or_default(),
            target_hint: job.target.layout.unwrap_or_default(),
            files: BTreeMap::new(),
            starts: BTreeMap::new(),
        };
        for entry in fs::read_dir(source).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            if name != JOB_FILE {
                job.read_leniently(&name, &fs::read(source.join(&name)).unwrap());
            }
        }
        job
    }

    /// Reads as much of a file as is there. A file without a whole header is skipped.
    fn read_leniently(&mut self, name: &str, file: &[u8]) -> Option<()> {
        let (len, rest) = file.split_first_chunk()?;
        let (header, data) = rest.split_at_checked(u64::from_le_bytes(*len) as usize)?;
        let mut entries: BTreeMap<String, Value> = serde_json::from_slice(header).ok()?;
        entries.remove("__metadata__");
        let mut arrays = Arrays::new();
        for (key, entry) in entries {
            let dtype =
                Dtype::from_safetensors(serde_json::from_value(entry["dtype"].clone()).ok()?)?;
            let mut shape: Vec<u64> = serde_json::from_value(entry["shape"].clone()).ok()?;
            if dtype == Dtype::Float4E2m1fnX2 {
                *shape.last_mut()? /= 2;
            }
            let offsets: [usize; 2] = serde_json::from_value(entry["data_offsets"].clone()).ok()?;
            let [start, end] = offsets.map(|offset| offset.min(data.len()));
            let values = data[start..end]
                .chunks_exact(dtype.width())
                .map(Dtype::bits)
                .collect();
            self.starts
                .insert([name.to_owned(), key.clone()], 8 + header.len() + start);
            arrays.insert(
                key,
                Array {
                    dtype,
                    shape,
                    values,
                },
            );
        }
        self.files.insert(name.to_owned(), arrays);
        Some(())
    }

    pub(crate) fn payload(&self, piece: &Piece) -> Option<&Array> {
        self.files.get(&piece.payload_file)?.get(&piece.payload_key)
    }

    /// Returns each tensor's parts. Elements that cannot be read are zero.
    pub(crate) fn parts(&self) -> BTreeMap<String, Vec<FragmentValues>> {
        let mut tensors: BTreeMap<String, Vec<FragmentValues>> = BTreeMap::new();
        for fragment in self.source.iter().cloned() {
            let stored = self
                .payload(&fragment.piece)
                .map_or(&[][..], |array| &array.values);
            let positions = stored_positions(&fragment.piece).into_iter();
            let values = positions
                .map(|at| stored.get(at).copied().unwrap_or(0))
                .collect();
            let parts = tensors.entry(fragment.piece.logical_tensor_id.clone());
            parts.or_default().push(FragmentValues { fragment, values });
        }
        tensors
    }
}

pub(crate) fn write_output(output: &Output, folder: &Path) {
    for (name, arrays) in output {
        let tensors = arrays
            .iter()
            .map(|(key, array)| (&**key, array.dtype, &*array.shape));
        let (header, mut bytes) = Header::plan(tensors).unwrap();
        bytes.resize(header.file_len as usize, 0);
        for (key, array) in arrays {
            let entry = &header.entries[key];
            let stored = &mut bytes[entry.start as usize..][..entry.len as usize];
            for (element, bits) in stored.chunks_mut(array.dtype.width()).zip(&array.values) {
                element.copy_from_slice(&bits.to_le_bytes()[..element.len()]);
            }
        }
        fs::write(folder.join(name), bytes).unwrap();
    }
}
