//! Holds a shard in memory, and writes it as a safetensors file in several valid ways.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use reshardcheck_core::{Dtype, element_count};
use safetensors::SafeTensorError;
use safetensors::tensor::TensorView;
use serde_json::json;

/// The dtype, shape and bytes of one tensor in a file.
#[derive(Clone, Debug)]
pub(crate) struct StoredTensor {
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<u64>,
    pub(crate) bytes: Vec<u8>,
}

impl StoredTensor {
    pub(crate) fn filled(dtype: Dtype, shape: &[u64], byte: u8) -> Self {
        let len = element_count(shape).unwrap_or(0) as usize * dtype.width();
        let mut bytes = tensor_buffer(len);
        bytes.resize(len, byte);
        Self {
            dtype,
            shape: shape.to_vec(),
            bytes,
        }
    }
}

/// Returns an empty buffer for `len` bytes, whose memory goes back to the system when it is dropped.
///
/// glibc keeps freed blocks of up to 32 MiB, and the gaps between them would double the peak of a run. So a buffer
/// of megabytes asks for more than that. What it does not touch costs nothing.
pub(crate) fn tensor_buffer(len: usize) -> Vec<u8> {
    Vec::with_capacity(if len < 4 << 20 {
        len
    } else {
        len.max(33 << 20)
    })
}

pub(crate) type Shard = BTreeMap<String, StoredTensor>;

#[derive(Clone, Copy)]
pub(crate) enum FileStyle {
    /// The file is as the safetensors library writes it, with every payload aligned to its element
    /// width.
    Library,
    /// The data starts this many bytes past a multiple of 8, and is in the order of the keys.
    Shifted(usize),
    /// The header lists the payloads in the opposite order to the data, around a `__metadata__` with
    /// this many bytes of text.
    Annotated(usize),
}

impl FileStyle {
    /// Writes the same bytes as [`Self::write`] to a file. The usual style needs no second copy of them in memory.
    pub(crate) fn write_to(self, shard: &Shard, path: &Path) -> io::Result<()> {
        match self {
            Self::Library => {
                safetensors::serialize_to_file(views_of(shard), None, path).map_err(|error| {
                    match error {
                        SafeTensorError::IoError(cause) => cause,
                        other => io::Error::other(other),
                    }
                })
            }
            _ => fs::write(path, self.write(shard)),
        }
    }

    pub(crate) fn write(self, shard: &Shard) -> Vec<u8> {
        let mut entries = header_entries(shard);
        let mut shift = 0;
        match self {
            Self::Library => {
                return safetensors::serialize(views_of(shard), None)
                    .expect("a generated shard has a small header");
            }
            Self::Shifted(bytes) => shift = bytes,
            Self::Annotated(bytes) => {
                let metadata = json!({"format": "pt", "note": "}".repeat(bytes)});
                entries.reverse();
                entries.insert(entries.len() / 2, format!("\"__metadata__\": {metadata}"));
            }
        }
        let mut header = format!("{{{}}}", entries.join(", "));
        while header.len() % 8 != shift {
            header.push(' ');
        }
        let mut file = (header.len() as u64).to_le_bytes().to_vec();
        file.extend_from_slice(header.as_bytes());
        for stored in shard.values() {
            file.extend_from_slice(&stored.bytes);
        }
        file
    }
}

fn header_shape(stored: &StoredTensor) -> Vec<u64> {
    let shape = stored.dtype.header_shape(&stored.shape);
    shape.expect("no recipe stores packed values as a scalar")
}

/// Returns the header's `"KEY": {...}` for each payload, with the data in the order of the keys.
fn header_entries(shard: &Shard) -> Vec<String> {
    let mut entries = Vec::new();
    let mut start = 0;
    for (key, stored) in shard {
        let end = start + stored.bytes.len();
        let entry = json!({
            "data_offsets": [start, end],
            "dtype": stored.dtype.to_safetensors(),
            "shape": header_shape(stored),
        });
        entries.push(format!("{}: {entry}", json!(key)));
        start = end;
    }
    entries
}

fn views_of(shard: &Shard) -> Vec<(&String, TensorView<'_>)> {
    let mut views = Vec::new();
    for (key, stored) in shard {
        let shape = header_shape(stored).into_iter().map(|size| size as usize);
        let view = TensorView::new(
            stored.dtype.to_safetensors(),
            shape.collect(),
            &stored.bytes,
        );
        views.push((key, view.expect("a payload's bytes fit its shape")));
    }
    views
}

#[cfg(test)]
mod tests {
    use safetensors::SafeTensors;

    use super::*;

    #[test]
    fn the_library_reads_every_style_and_a_shifted_file_is_unaligned() {
        let shard = Shard::from([
            ("a".to_owned(), StoredTensor::filled(Dtype::Uint8, &[3], 1)),
            (
                "b".to_owned(),
                StoredTensor::filled(Dtype::Float64, &[2], 2),
            ),
            (
                "c".to_owned(),
                StoredTensor::filled(Dtype::Float4E2m1fnX2, &[1, 3], 3),
            ),
        ]);
        for style in [
            FileStyle::Library,
            FileStyle::Shifted(3),
            FileStyle::Annotated(9),
        ] {
            let file = style.write(&shard);
            let read = SafeTensors::deserialize(&file).unwrap();
            for (key, stored) in &shard {
                assert_eq!(read.tensor(key).unwrap().data(), stored.bytes);
            }
            assert_eq!(read.tensor("c").unwrap().shape(), [1, 6]);
        }
        assert_eq!(FileStyle::Shifted(3).write(&shard)[0] % 8, 3);
    }
}
