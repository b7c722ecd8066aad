//! Parses the header of one GGUF file: its metadata and its table of tensors.

use std::collections::HashSet;
use std::io::{BufReader, ErrorKind, Read};

use reshardcheck_core::{Detail, Error, GgmlType, Hasher, Limits, Refusal, element_count};
use reshardcheck_support::text::quoted;
use serde_json::{Map, Value, json};

use crate::excess::check_bytes;
use crate::folder::NamedFile;

/// ggml's tensors have at most this many axes.
const MOST_AXES: u32 = 4;
/// Real files have some tens of keys.
const MOST_KEYS: u64 = 1 << 16;
/// The fewest bytes that the table of tensors can have for one tensor.
const TENSOR_ENTRY_BYTES: u64 = 24;
/// An array or a string that is longer than this is kept only as its length and its digest.
const LONGEST_KEPT: u64 = 4096;
const DEFAULT_ALIGNMENT: u64 = 32;
const STRING_TYPE: u32 = 8;
const ARRAY_TYPE: u32 = 9;

pub(super) struct Header {
    /// The value of each key. An array is an object with its `length` and its `sha256`.
    pub(super) metadata: Map<String, Value>,
    pub(super) tensors: Vec<TensorEntry>,
    pub(super) alignment: u64,
    /// The byte of the file from which the tensors' offsets count.
    pub(super) data_start: u64,
    pub(super) file_len: u64,
}

pub(super) struct TensorEntry {
    pub(super) name: String,
    /// The shape in values and in row-major order, which is the reverse of the file's order.
    pub(super) shape: Vec<u64>,
    pub(super) stored_type: GgmlType,
    pub(super) offset: u64,
    pub(super) bytes: u64,
}

impl Header {
    pub(super) fn read(file: &NamedFile, limits: Limits) -> Result<Self, Error> {
        let (opened, file_len) = file.open()?;
        let mut parser = Parser {
            input: BufReader::with_capacity(1 << 16, opened),
            file,
            file_len,
            position: 0,
            limits,
        };
        parser.header().map_err(|error| file.blame_error(error))
    }
}

struct Parser<'a> {
    input: BufReader<std::fs::File>,
    file: &'a NamedFile,
    file_len: u64,
    position: u64,
    limits: Limits,
}

fn malformed(why: String) -> Error {
    Detail::ShardMalformed.because(why).into()
}

fn unsupported(what: &str) -> Error {
    Detail::FormatUnsupported
        .because(format!("{what} is not supported"))
        .into()
}

impl Parser<'_> {
    fn header(&mut self) -> Result<Header, Error> {
        match &self.fixed()? {
            b"GGUF" => {}
            b"vers" => {
                return Err(malformed(
                    "it looks like a Git LFS pointer; run `git lfs pull`".to_owned(),
                ));
            }
            _ => return Err(malformed("it does not start with \"GGUF\"".to_owned())),
        }
        match self.u32()? {
            2 | 3 => {}
            version if matches!(version.swap_bytes(), 1..=3) => {
                return Err(unsupported("big-endian GGUF"));
            }
            version @ (1 | 4..=255) => {
                return Err(unsupported(&format!("version {version} of GGUF")));
            }
            version => return Err(malformed(format!("{version} is no version of GGUF"))),
        }
        let tensor_count = self.u64()?;
        let key_count = self.u64()?;
        self.require_room(tensor_count, TENSOR_ENTRY_BYTES, "tensors")?;
        for (count, limit, what) in [
            (key_count, MOST_KEYS, "keys"),
            (tensor_count, self.limits.fragments as u64, "tensors"),
        ] {
            if count > limit {
                let why = format!("it declares {count} {what}, and the limit is {limit}");
                return Err(Detail::ResourceManifestBomb.because(why).into());
            }
        }

        let mut metadata = Map::new();
        for _ in 0..key_count {
            let key = self.name()?;
            let value = self.u32().and_then(|kind| self.value(kind));
            let value =
                value.map_err(|error| error.within(format_args!("key {}", quoted(&key))))?;
            if metadata.insert(key.clone(), value).is_some() {
                return Err(malformed(format!("it has the key {} twice", quoted(&key))));
            }
        }
        let alignment = match metadata.get("general.alignment") {
            None => DEFAULT_ALIGNMENT,
            Some(value) => match value.as_u64() {
                Some(bytes) if bytes.is_power_of_two() && bytes <= u32::MAX.into() => bytes,
                _ => {
                    return Err(malformed(format!(
                        "general.alignment is {value}, not a power of two"
                    )));
                }
            },
        };

        let mut tensors = Vec::new();
        let mut names = HashSet::new();
        for _ in 0..tensor_count {
            let name = self.name()?;
            if !names.insert(name.clone()) {
                return Err(malformed(format!(
                    "it has the tensor {} twice",
                    quoted(&name)
                )));
            }
            let entry = self.tensor_entry(name.clone());
            tensors.push(
                entry.map_err(|error| error.within(format_args!("tensor {}", quoted(&name))))?,
            );
        }
        Ok(Header {
            metadata,
            tensors,
            alignment,
            data_start: self.position.next_multiple_of(alignment),
            file_len: self.file_len,
        })
    }

    fn tensor_entry(&mut self, name: String) -> Result<TensorEntry, Error> {
        let axes = self.u32()?;
        if axes > MOST_AXES {
            return Err(malformed(format!(
                "it has {axes} axes, and GGUF allows {MOST_AXES}"
            )));
        }
        let mut shape = (0..axes)
            .map(|_| self.u64())
            .collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        let id = self.u32()?;
        let stored_type = match GgmlType::from_id(id) {
            Some(known) => known,
            // ggml and its forks add types with small numbers.
            None if id < 1024 => return Err(unsupported(&format!("ggml's type number {id}"))),
            None => return Err(malformed(format!("{id} is not the number of a type"))),
        };
        let block = stored_type.block_values;
        if !shape.last().unwrap_or(&1).is_multiple_of(block) {
            return Err(malformed(format!(
                "its shape is {shape:?}, but {stored_type} needs rows of whole blocks of {block}"
            )));
        }
        // An empty tensor can have huge axes, so each empty axis counts as one here.
        let at_least_one: Vec<u64> = shape.iter().map(|&len| len.max(1)).collect();
        if element_count(&at_least_one).is_none_or(|count| count > 1 << 56) {
            let why = format!("its shape {shape:?} has too many elements");
            return Err(Detail::IntegerOverflow.because(why).into());
        }
        Ok(TensorEntry {
            name,
            bytes: shape.iter().product::<u64>() / block * stored_type.block_bytes,
            shape,
            stored_type,
            offset: self.u64()?,
        })
    }

    fn value(&mut self, kind: u32) -> Result<Value, Error> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.fixed()?).into(),
            1 => i8::from_le_bytes(self.fixed()?).into(),
            2 => u16::from_le_bytes(self.fixed()?).into(),
            3 => i16::from_le_bytes(self.fixed()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.fixed()?).into(),
            // The shortest decimal that gives this float32 is what the converter was given.
            6 => f32::from_le_bytes(self.fixed()?)
                .to_string()
                .parse::<f64>()
                .ok()
                .into(),
            7 => (self.fixed()? != [0]).into(),
            STRING_TYPE => self.string()?,
            ARRAY_TYPE => self.array()?,
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.fixed()?).into(),
            12 => f64::from_le_bytes(self.fixed()?).into(),
            _ => {
                return Err(malformed(format!(
                    "{kind} is not the number of a type of value"
                )));
            }
        })
    }

    fn string(&mut self) -> Result<Value, Error> {
        let len = self.u64()?;
        if len <= LONGEST_KEPT {
            return Ok(self.text(len)?.into());
        }
        let mut hasher = Hasher::default();
        self.hash(len, &mut hasher)?;
        Ok(json!({"length": len, "sha256": hasher.finish()}))
    }

    fn array(&mut self) -> Result<Value, Error> {
        let kind = self.u32()?;
        let len = self.u64()?;
        let item_bytes = match kind {
            0 | 1 | 7 => 1,
            2 | 3 => 2,
            4..=6 => 4,
            STRING_TYPE | 10..=12 => 8,
            ARRAY_TYPE => return Err(unsupported("an array of arrays")),
            _ => {
                return Err(malformed(format!(
                    "{kind} is not the number of a type of value"
                )));
            }
        };
        self.require_room(len, item_bytes, "items")?;
        let mut hasher = Hasher::default();
        if kind == STRING_TYPE {
            for _ in 0..len {
                let bytes = self.u64()?;
                hasher.update(&bytes.to_le_bytes());
                self.hash(bytes, &mut hasher)?;
            }
        } else {
            self.hash(len * item_bytes, &mut hasher)?;
        }
        Ok(json!({"length": len, "sha256": hasher.finish()}))
    }

    fn name(&mut self) -> Result<String, Error> {
        let len = self.u64()?;
        if !(1..=Limits::IDENTIFIER_BYTES as u64).contains(&len) {
            return Err(malformed(format!(
                "the name at byte {} has {len} bytes",
                self.position - 8
            )));
        }
        self.text(len)
    }

    fn text(&mut self, len: u64) -> Result<String, Error> {
        let mut bytes = vec![0; len as usize];
        self.fill(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn hash(&mut self, len: u64, hasher: &mut Hasher) -> Result<(), Error> {
        self.require_room(len, 1, "bytes")?;
        let mut buffer = [0; 256];
        for done in (0..len).step_by(buffer.len()) {
            let part = &mut buffer[..(len - done).min(256) as usize];
            self.fill(part)?;
            hasher.update(part);
        }
        Ok(())
    }

    /// Refuses a count of things that cannot fit in the rest of the file, or in the limit on metadata.
    fn require_room(&self, count: u64, bytes_each: u64, what: &str) -> Result<(), Refusal> {
        let end = count
            .saturating_mul(bytes_each)
            .saturating_add(self.position);
        if end > self.file_len {
            let why = format!(
                "it declares {count} {what}, more than a file of {} bytes holds",
                self.file_len
            );
            return Err(Detail::TruncatedShard.because(why));
        }
        check_bytes("its header", end, self.limits.manifest_bytes)
    }

    fn u32(&mut self) -> Result<u32, Error> {
        self.fixed().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, Error> {
        self.fixed().map(u64::from_le_bytes)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Error> {
        self.position += bytes.len() as u64;
        check_bytes("its header", self.position, self.limits.manifest_bytes)?;
        match self.input.read_exact(bytes) {
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                let why = format!(
                    "the file ends inside its header, after {} bytes",
                    self.file_len
                );
                Err(Detail::TruncatedShard.because(why).into())
            }
            outcome => outcome.map_err(Error::io("read", &self.file.path)),
        }
    }
}
