//! Reads and writes the header of a safetensors file. Callers read and write the tensors behind it
//! by position, so no tensor has to fit in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use safetensors::tensor::TensorInfo;
use serde_json::json;
use serde_json::value::RawValue;

use crate::{Detail, Dtype, Error, Limits, Refusal, element_count, json_structure};
use reshardcheck_support::files::{open_regular, read_at};
use reshardcheck_support::text::{quoted, shortened};

/// The one key of a header that is not a tensor.
pub const METADATA_KEY: &str = "__metadata__";

/// One tensor in the header of a safetensors file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The dtype as the file gives it, which may be one that we do not support.
    pub stored_dtype: safetensors::Dtype,
    /// The shape in elements of [`Entry::dtype`], so that a pair of 4-bit values counts once.
    pub shape: Vec<u64>,
    /// Whether the file holds packed values that do not fill whole bytes along the last axis.
    has_partial_bytes: bool,
    /// The position of the tensor's data, in bytes from the start of the file.
    pub start: u64,
    pub len: u64,
}

impl Entry {
    pub fn dtype(&self) -> Option<Dtype> {
        Dtype::from_safetensors(self.stored_dtype).filter(|_| !self.has_partial_bytes)
    }

    pub fn dtype_name(&self) -> String {
        self.dtype().map_or_else(
            || self.stored_dtype.to_string(),
            |dtype| dtype.name().to_owned(),
        )
    }
}

/// The parsed header of a safetensors file.
#[derive(Clone, Debug, Default)]
pub struct Header {
    pub entries: BTreeMap<String, Entry>,
    pub metadata: BTreeMap<String, String>,
    /// The length of the whole file that this header describes.
    pub file_len: u64,
}

impl Header {
    /// Reads the header and checks it against the file's length. A refusal names the file without
    /// its folder.
    pub fn read(path: &Path) -> Result<Self, Error> {
        Self::read_from(path, 0)
    }

    /// Works like [`Header::read`] for safetensors data that runs from byte `start` to the end of a
    /// file.
    pub fn read_from(path: &Path, start: u64) -> Result<Self, Error> {
        let name = quoted(&path.file_name().unwrap_or_default().to_string_lossy());
        let file = open_regular(path).map_err(Error::io("open", path))?;
        Self::read_open(&file, path, start).map_err(|error| match error {
            Error::Refused(refusal) => refusal.within(name).in_file(path).into(),
            failed => failed,
        })
    }

    fn read_open(file: &File, path: &Path, start: u64) -> Result<Self, Error> {
        let read = |buffer: &mut [u8], offset| {
            read_at(file, buffer, start + offset).map_err(|cause| match cause.kind() {
                ErrorKind::UnexpectedEof => Detail::TruncatedShard
                    .because("it shrank while it was read")
                    .into(),
                _ => Error::io("read", path)(cause),
            })
        };
        let file_len = file.metadata().map_err(Error::io("read", path))?.len();
        let file_len = file_len.saturating_sub(start);
        let mut prefix = vec![0; file_len.min(9) as usize];
        read(&mut prefix, 0)?;
        let mut json = vec![0; json_len(&prefix, file_len)?];
        read(&mut json, 8)?;
        let mut header = Self::from_json(&json, file_len)?;
        header.file_len += start;
        for entry in header.entries.values_mut() {
            entry.start += start;
        }
        Ok(header)
    }

    /// Parses the header of a file that is in memory.
    pub fn parse(file: &[u8]) -> Result<Self, Refusal> {
        let len = json_len(file, file.len() as u64)?;
        Self::from_json(&file[8..8 + len], file.len() as u64)
    }

    fn from_json(json: &[u8], file_len: u64) -> Result<Self, Refusal> {
        let malformed =
            |why: String| Detail::ShardMalformed.because(format!("bad safetensors header: {why}"));
        let text = std::str::from_utf8(json).map_err(|error| malformed(error.to_string()))?;
        // The safetensors crate lets the last of two equal names win.
        json_structure::check_structure(text).map_err(|refusal| malformed(refusal.message))?;
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text)
            .map_err(|error| malformed(shortened(&error.to_string(), 200)))?;
        let data_start = 8 + json.len() as u64;
        let mut header = Self {
            file_len,
            ..Self::default()
        };
        for (key, value) in fields {
            let bad =
                |why: String| malformed(format!("{}: {}", quoted(&key), shortened(&why, 200)));
            if key == METADATA_KEY {
                let metadata: Option<_> =
                    serde_json::from_str(value.get()).map_err(|e| bad(e.to_string()))?;
                header.metadata = metadata.unwrap_or_default();
            } else {
                let info =
                    serde_json::from_str(value.get()).map_err(|error| bad(error.to_string()))?;
                let entry = entry_of(info, data_start).map_err(bad)?;
                header.entries.insert(key, entry);
            }
        }
        let mut by_position: Vec<_> = header.entries.iter().collect();
        by_position.sort_by_key(|(_, entry)| (entry.start, entry.len));
        let mut end = data_start;
        for (key, entry) in by_position {
            if entry.start != end {
                return Err(malformed(format!(
                    "{} does not start where the tensor before it ends",
                    quoted(key)
                )));
            }
            end += entry.len;
        }
        if end != file_len {
            let detail = if end > file_len {
                Detail::TruncatedShard
            } else {
                Detail::ShardMalformed
            };
            return Err(detail.because(format!(
                "the file has {file_len} bytes but its header describes {end}"
            )));
        }
        Ok(header)
    }

    /// Lays tensors out as the safetensors crate would, and returns the header and its bytes.
    /// Returns `None` if safetensors cannot describe the tensors.
    pub fn plan<'a>(
        tensors: impl IntoIterator<Item = (&'a str, Dtype, &'a [u64])>,
    ) -> Option<(Self, Vec<u8>)> {
        Self::plan_with(tensors, BTreeMap::new())
    }

    /// Works like [`Header::plan`], and adds the `format` metadata without which transformers 4
    /// crashes.
    pub fn plan_for_torch<'a>(
        tensors: impl IntoIterator<Item = (&'a str, Dtype, &'a [u64])>,
    ) -> Option<(Self, Vec<u8>)> {
        Self::plan_with(tensors, BTreeMap::from([("format".into(), "pt".into())]))
    }

    /// Works like [`Header::plan`], and adds `metadata`.
    pub fn plan_with<'a>(
        tensors: impl IntoIterator<Item = (&'a str, Dtype, &'a [u64])>,
        metadata: BTreeMap<String, String>,
    ) -> Option<(Self, Vec<u8>)> {
        let mut tensors: Vec<_> = tensors.into_iter().collect();
        tensors.sort_by_key(|&(key, dtype, _)| (std::cmp::Reverse(dtype.to_safetensors()), key));
        let mut fields = Vec::new();
        if !metadata.is_empty() {
            fields.push(format!("{}:{}", json!(METADATA_KEY), json!(metadata)));
        }
        let mut entries = BTreeMap::new();
        let mut end = 0u64;
        for (key, dtype, shape) in tensors {
            let start = end;
            let len = element_count(shape)?.checked_mul(dtype.width() as u64)?;
            end = start.checked_add(len).filter(|&end| end < 1 << 62)?;
            let stored_dtype = dtype.to_safetensors();
            let sizes = json!(dtype.header_shape(shape)?);
            fields.push(format!(
                r#"{}:{{"dtype":"{stored_dtype}","shape":{sizes},"data_offsets":[{start},{end}]}}"#,
                json!(key)
            ));
            let entry = Entry {
                stored_dtype,
                shape: shape.to_vec(),
                has_partial_bytes: false,
                start,
                len,
            };
            entries.insert(key.to_owned(), entry);
        }
        let mut json = format!("{{{}}}", fields.join(",")).into_bytes();
        json.resize(json.len().next_multiple_of(8), b' ');
        let bytes = [&(json.len() as u64).to_le_bytes(), json.as_slice()].concat();
        for entry in entries.values_mut() {
            entry.start += bytes.len() as u64;
        }
        let header = Self {
            entries,
            metadata,
            file_len: bytes.len() as u64 + end,
        };
        Some((header, bytes))
    }
}

/// Returns the length of the header's JSON, which the file's first bytes declare.
fn json_len(prefix: &[u8], file_len: u64) -> Result<usize, Refusal> {
    let Some(len) = prefix.first_chunk().map(|&bytes| u64::from_le_bytes(bytes)) else {
        return Err(
            Detail::TruncatedShard.because(format!("{file_len} bytes are too few for safetensors"))
        );
    };
    if prefix.starts_with(b"version h") {
        return Err(
            Detail::ShardMalformed.because("it looks like a Git LFS pointer; run `git lfs pull`")
        );
    }
    if len > Limits::HEADER_BYTES {
        let limit = Limits::HEADER_BYTES;
        let why = format!(
            "not a safetensors file: it declares a header of {len} bytes, and the limit is {limit}"
        );
        return Err(Detail::ShardMalformed.because(why));
    }
    if 8 + len > file_len {
        let why = format!(
            "the file has {file_len} bytes but its header alone needs {}",
            8 + len
        );
        return Err(Detail::TruncatedShard.because(why));
    }
    Ok(len as usize)
}

fn entry_of(info: TensorInfo, data_start: u64) -> Result<Entry, String> {
    let shape: Vec<u64> = info.shape.iter().map(|&size| size as u64).collect();
    let start = info.data_offsets.0 as u64;
    let end = info.data_offsets.1 as u64;
    let bits =
        element_count(&shape).and_then(|count| count.checked_mul(info.dtype.bitsize() as u64));
    match bits {
        Some(bits)
            if bits % 8 == 0 && end < 1 << 62 && end.checked_sub(start) == Some(bits / 8) =>
        {
            let in_elements = Dtype::from_safetensors(info.dtype)
                .and_then(|dtype| dtype.shape_from_header(&shape));
            let has_partial_bytes = in_elements.is_none();
            let shape = in_elements.unwrap_or(shape);
            Ok(Entry {
                stored_dtype: info.dtype,
                shape,
                has_partial_bytes,
                start: data_start + start,
                len: bits / 8,
            })
        }
        _ => Err(format!(
            "bytes {start}..{end} cannot hold {} of shape {shape:?}",
            info.dtype
        )),
    }
}

#[cfg(test)]
mod tests {
    use safetensors::tensor::TensorView;
    use strum::VariantArray;

    use super::*;

    fn file(json: &str, data: usize) -> Vec<u8> {
        [
            &(json.len() as u64).to_le_bytes(),
            json.as_bytes(),
            &vec![0; data],
        ]
        .concat()
    }

    #[test]
    fn a_planned_header_is_the_one_that_the_crate_writes() {
        let names: Vec<String> = Dtype::VARIANTS
            .iter()
            .map(|dtype| format!("é\"{dtype}"))
            .collect();
        let tensors = || {
            names
                .iter()
                .zip(Dtype::VARIANTS)
                .map(|(name, &dtype)| (name.as_str(), dtype, &[1u64, 3][..]))
        };
        let views = tensors().map(|(name, dtype, _)| {
            (
                name,
                TensorView::new(
                    dtype.to_safetensors(),
                    vec![1, 24 * dtype.width() / dtype.to_safetensors().bitsize()],
                    &[0; 24][..3 * dtype.width()],
                )
                .unwrap(),
            )
        });
        let metadata = [("format".to_owned(), "pt".to_owned())];
        let theirs = safetensors::serialize(views, Some(metadata.into())).unwrap();
        let (header, mut ours) = Header::plan_for_torch(tensors()).unwrap();
        ours.resize(header.file_len as usize, 0);
        assert_eq!(ours, theirs);
        assert_eq!(Header::parse(&theirs).unwrap().entries, header.entries);
    }

    #[test]
    fn short_files_are_truncated_and_other_faults_malformed() {
        let one = r#""a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]}"#;
        let whole = file(&format!("{{{one}}}"), 2);
        for len in 0..whole.len() {
            assert_eq!(
                Header::parse(&whole[..len]).unwrap_err().detail,
                Detail::TruncatedShard,
                "{len}"
            );
        }
        for bad in [
            file(&format!("{{{one}}}"), 3),
            file(&format!("{{{one},{one}}}"), 2),
            file(&format!("{{{one},{}}}", one.replace("\"a\"", "\"b\"")), 2),
            file(
                &format!("{{{}}}", one.replace("[2]", "[4294967296,4294967296]")),
                2,
            ),
            file("[]", 0),
            vec![0xff; 64],
        ] {
            assert_eq!(
                Header::parse(&bad).unwrap_err().detail,
                Detail::ShardMalformed
            );
        }
    }
}
