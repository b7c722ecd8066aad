//! Checks the headers of a GGUF's files against each other and against the files' lengths.

use reshardcheck_core::{Detail, Dtype, Error, Limits, Refusal};
use reshardcheck_models::Convention;
use reshardcheck_models::settings::GgufSettings;
use reshardcheck_support::files::read_at;
use reshardcheck_support::text::quoted;
use serde_json::Value;

use super::header::{Header, TensorEntry};
use crate::builder::Builder;
use crate::error::{Faults, OpenError};
use crate::folder::NamedFile;
use crate::opened::{FlawKind, GgufContents};
use crate::stored::StoredTensor;

/// The factors of the rotary frequencies are read as settings if there are at most this many.
const MOST_ROTARY_FACTORS: u64 = 1 << 12;

/// Reads the headers of `files`, which are one GGUF file or all the files of a set in order.
pub(super) fn read(files: &[NamedFile], limits: Limits) -> Result<Builder, OpenError> {
    let headers = Faults::default().read_all(files, |file| Header::read(file, limits))?;
    check_set(files, &headers)?;

    let mut builder = Builder::new(limits);
    let mut contents = GgufContents::default();
    for (file, header) in files.iter().zip(&headers) {
        check_offsets(header).map_err(|fault| file.blame(fault))?;
        let index = builder.add_file(file);
        if let Some(tensor) = first_out_of_sequence(header) {
            let message = format!(
                "llama.cpp does not load {file}, because {} does not follow the tensor that is listed before it",
                quoted(&tensor.name)
            );
            builder.add_flaw(FlawKind::NotLoadable, &[&file.name], message);
        }
        for tensor in &header.tensors {
            let start = header.data_start + tensor.offset;
            let number = builder.opened.checkpoint.tensors.len();
            if tensor.stored_type.dtype.is_none() {
                contents.quantised_types.insert(number, tensor.stored_type);
            }
            if contents
                .settings
                .shapes
                .insert(tensor.name.clone(), tensor.shape.clone())
                .is_some()
            {
                let why = format!(
                    "has the tensor {}, which an earlier file has too",
                    quoted(&tensor.name)
                );
                return Err(file.fault(Detail::ShardMalformed, why).into());
            }
            builder.add_whole(&tensor.name, index, &as_stored(tensor, start))?;
            if tensor.name == GgufSettings::ROTARY_FACTORS {
                contents.settings.rotary_factors = Some(read_rotary_factors(file, tensor, start)?);
            }
        }
    }

    contents.settings.metadata = headers[0].metadata.clone();
    for (key, value) in &headers[0].metadata {
        if !key.starts_with("split.") {
            builder.add_plain(key.clone(), Some(value.to_string()));
        }
    }
    builder.opened.convention = Some(Convention::Gguf);
    builder.opened.gguf = Some(contents);
    Ok(builder)
}

/// Checks that the files are those that their `split.` keys describe.
fn check_set(files: &[NamedFile], headers: &[Header]) -> Result<(), Refusal> {
    let tensors: usize = headers.iter().map(|header| header.tensors.len()).sum();
    for (position, (file, header)) in files.iter().zip(headers).enumerate() {
        let number = |key: &str| header.metadata.get(key).and_then(Value::as_u64);
        let count = number("split.count").unwrap_or(1).max(1);
        let own = number("split.no").unwrap_or(0);
        if count != files.len() as u64 || own != position as u64 {
            let why = format!(
                "is file {} of {count} by its metadata, but file {} of {} by its name",
                own.saturating_add(1),
                position + 1,
                files.len()
            );
            let detail = if count > files.len() as u64 {
                Detail::MissingShard
            } else {
                Detail::ShardMalformed
            };
            return Err(file.fault(detail, why));
        }
        if let Some(declared) = number("split.tensors.count")
            .filter(|&declared| count > 1 && declared != tensors as u64)
        {
            let why =
                format!("says that its set has {declared} tensors, but the files have {tensors}");
            return Err(file.fault(Detail::ShardMalformed, why));
        }
    }
    Ok(())
}

/// Checks that every tensor is aligned, lies inside the file, and overlaps no other.
fn check_offsets(header: &Header) -> Result<(), Refusal> {
    let mut by_offset: Vec<&TensorEntry> = header.tensors.iter().collect();
    by_offset.sort_by_key(|tensor| (tensor.offset, tensor.bytes));
    let mut free_from = 0;
    for tensor in by_offset {
        let TensorEntry {
            name,
            offset,
            bytes,
            ..
        } = tensor;
        let refuse = |detail: Detail, why: String| {
            Err(detail
                .because(format!("tensor {} {why}", quoted(name)))
                .of_tensor(name))
        };
        if !offset.is_multiple_of(header.alignment) {
            return refuse(
                Detail::ShardMalformed,
                format!(
                    "has the offset {offset}, which is no multiple of {}",
                    header.alignment
                ),
            );
        }
        if *offset < free_from {
            return refuse(
                Detail::ShardMalformed,
                "overlaps the tensor before it".to_owned(),
            );
        }
        free_from = offset.saturating_add(*bytes);
        let end = free_from.saturating_add(header.data_start);
        if end > header.file_len {
            return refuse(
                Detail::TruncatedShard,
                format!(
                    "ends at byte {end}, but the file has only {} bytes",
                    header.file_len
                ),
            );
        }
    }
    Ok(())
}

/// Returns the first tensor that does not start where the one listed before it ends, with padding.
fn first_out_of_sequence(header: &Header) -> Option<&TensorEntry> {
    let mut expected = 0;
    for tensor in &header.tensors {
        if tensor.offset != expected {
            return Some(tensor);
        }
        expected += tensor.bytes.next_multiple_of(header.alignment);
    }
    None
}

fn as_stored(tensor: &TensorEntry, start: u64) -> StoredTensor {
    let stored_type = tensor.stored_type;
    let mut shape = tensor.shape.clone();
    if let (None, Some(row)) = (stored_type.dtype, shape.last_mut()) {
        *row = *row / stored_type.block_values * stored_type.block_bytes;
    }
    StoredTensor::row_major(start, stored_type.dtype.unwrap_or(Dtype::Uint8), shape)
}

/// Reads the factors by which Llama 3 divides its rotary frequencies. A tensor of any other kind
/// than converters write gives no factors.
fn read_rotary_factors(
    file: &NamedFile,
    tensor: &TensorEntry,
    start: u64,
) -> Result<Vec<f32>, Error> {
    if tensor.stored_type.dtype != Some(Dtype::Float32) || tensor.bytes > 4 * MOST_ROTARY_FACTORS {
        return Ok(Vec::new());
    }
    let mut bytes = vec![0; tensor.bytes as usize];
    read_at(&file.open()?.0, &mut bytes, start).map_err(Error::io("read", &file.path))?;
    Ok(bytes
        .as_chunks()
        .0
        .iter()
        .map(|&factor| f32::from_le_bytes(factor))
        .collect())
}
