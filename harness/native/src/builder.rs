//! Turns what a reader finds into fragments, and keeps the promises that a `Checkpoint` makes.

use reshardcheck_format::{
    Checkpoint, Chunk, Detail, Dtype, Error, Limits, LogicalTensor, Refusal, Region, element_count,
};
use reshardcheck_support::text::{quoted, ranges};

use crate::Opened;
use crate::excess::{check_fragments, too_many_bytes};
use crate::folder::{Shard, some_of};
use crate::stored::Stored;
use crate::torch::Archive;

pub(crate) struct Builder {
    pub(crate) limits: Limits,
    pub(crate) skipped: Vec<String>,
    pub(crate) caveats: Vec<String>,
    pub(crate) checkpoint: Checkpoint,
    indices: std::collections::HashMap<String, usize>,
    /// The name and the rank of each file.
    files: Vec<(String, u64)>,
    files_without_crcs: Vec<String>,
    /// How far the tensors outgrow what is stored, by strides of zero.
    repeated_bytes: u64,
}

/// A logical tensor.
#[derive(Clone, Copy)]
pub(crate) struct Tensor<'a> {
    pub(crate) name: &'a str,
    pub(crate) shape: &'a [u64],
}

impl Builder {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            skipped: Vec::new(),
            caveats: Vec::new(),
            checkpoint: Checkpoint::default(),
            indices: Default::default(),
            files: Vec::new(),
            files_without_crcs: Vec::new(),
            repeated_bytes: 0,
        }
    }

    pub(crate) fn add_file(&mut self, shard: &Shard, rank: u64) -> usize {
        self.checkpoint.files.push(shard.path.clone());
        self.files.push((shard.name.clone(), rank));
        self.files.len() - 1
    }

    pub(crate) fn add_checksums(&mut self, file: usize, archive: &Archive) {
        self.checkpoint.checksums.extend(archive.checksums(file));
        if !archive.has_crcs {
            self.files_without_crcs.push(self.files[file].0.clone());
        }
    }

    /// Refuses early if `more` fragments would pass the limit.
    pub(crate) fn make_room(&self, more: usize) -> Result<(), Refusal> {
        check_fragments(
            self.checkpoint.chunks.len().saturating_add(more),
            self.limits,
        )
    }

    pub(crate) fn add_whole(
        &mut self,
        name: &str,
        file: usize,
        stored: &Stored,
    ) -> Result<(), Refusal> {
        self.add_box(
            Tensor {
                name,
                shape: &stored.shape,
            },
            &vec![0; stored.shape.len()],
            file,
            stored,
        )
    }

    /// Declares a tensor and covers none of it: right if it has no elements, and else a gap.
    pub(crate) fn add_nothing(
        &mut self,
        tensor: Tensor,
        dtype: Dtype,
        file: usize,
    ) -> Result<(), Refusal> {
        if tensor.shape.is_empty() {
            let why = format!(
                "{}: no data is stored for {}",
                quoted(&self.files[file].0),
                quoted(tensor.name)
            );
            return Err(Detail::CoverageGap.because(why));
        }
        let origin = vec![0; tensor.shape.len()];
        let extent = if tensor.shape.contains(&0) {
            tensor.shape
        } else {
            &origin
        };
        self.add_box(
            tensor,
            &origin,
            file,
            &Stored::row_major(0, dtype, extent.to_vec()),
        )
    }

    pub(crate) fn add_box(
        &mut self,
        tensor: Tensor,
        offset: &[u64],
        file: usize,
        stored: &Stored,
    ) -> Result<(), Refusal> {
        (self
            .make_room(1)
            .and_then(|()| check_box(tensor, offset, stored)))
        .and_then(|()| self.count_repeats(stored))
        .map_err(|fault| {
            fault
                .within(quoted(tensor.name))
                .within(quoted(&self.files[file].0))
        })?;
        let tensors = &mut self.checkpoint.tensors;
        let logical = LogicalTensor::new(tensor.name, stored.dtype, tensor.shape);
        let index = match self.indices.get(tensor.name) {
            Some(&index)
                if tensors[index].dtype == logical.dtype
                    && tensors[index].shape == logical.shape =>
            {
                index
            }
            _ => {
                tensors.push(logical);
                self.indices
                    .insert(tensor.name.to_owned(), tensors.len() - 1);
                tensors.len() - 1
            }
        };
        // The stride of an axis of one element is arbitrary, and may be huge.
        let axes = stored.shape.iter().zip(&stored.strides);
        self.checkpoint.chunks.push(Chunk {
            tensor: index,
            file,
            region: Region::new(offset, &stored.shape),
            start: stored.start,
            strides: axes
                .map(|(&len, &stride)| if len == 1 { 0 } else { stride })
                .collect(),
            lazy: stored.lazy,
            replica_group: None,
        });
        Ok(())
    }

    /// A few stored bytes can be expanded to a tensor that would take years to read.
    fn count_repeats(&mut self, stored: &Stored) -> Result<(), Refusal> {
        let repeats = stored.elements().saturating_sub(stored.span());
        let bytes = repeats.saturating_mul(stored.dtype.width() as u64);
        self.repeated_bytes = self.repeated_bytes.saturating_add(bytes);
        if self.repeated_bytes > self.limits.manifest_bytes {
            let why = format!(
                "its strides repeat stored values past {} bytes",
                self.limits.manifest_bytes
            );
            return Err(too_many_bytes(why));
        }
        Ok(())
    }

    pub(crate) fn finish(mut self, format: &'static str) -> Result<Opened, Error> {
        if self.checkpoint.chunks.is_empty() {
            let names: Vec<&String> = self.files.iter().map(|(name, _)| name).collect();
            return Err(Detail::FragmentSetEmpty
                .because(format!("no tensor is in {}", some_of(&names)))
                .into());
        }
        self.files_without_crcs.dedup();
        if !self.files_without_crcs.is_empty() {
            let names = some_of(&self.files_without_crcs);
            self.caveats.push(format!(
                "CRCs were switched off for {names}, so altered bytes would not show."
            ));
        }
        self.skipped.sort();
        self.skipped.dedup();
        Ok(Opened {
            format,
            checkpoint: self.checkpoint,
            skipped: self.skipped,
            caveats: self.caveats,
        })
    }
}

fn check_box(tensor: Tensor, offset: &[u64], stored: &Stored) -> Result<(), Refusal> {
    let (shape, extent) = (tensor.shape, &stored.shape);
    if tensor.name.is_empty() || tensor.name.len() > Limits::IDENTIFIER_BYTES {
        let why = format!("a name must have 1 to {} bytes", Limits::IDENTIFIER_BYTES);
        return Err(Detail::IdentifierInvalid.because(why));
    }
    if shape.len() > Limits::DIMENSIONS {
        let why = format!(
            "it has {} dimensions; the limit is {}",
            shape.len(),
            Limits::DIMENSIONS
        );
        return Err(Detail::MaxDimensions.because(why));
    }
    if offset.len() != shape.len() || extent.len() != shape.len() {
        let why =
            format!("a box of shape {extent:?} at {offset:?} cannot be part of shape {shape:?}");
        return Err(Detail::DimensionMismatch.because(why));
    }
    let bytes =
        element_count(shape).and_then(|count| count.checked_mul(stored.dtype.width() as u64));
    if bytes
        .iter()
        .chain(shape)
        .any(|&size| size > i64::MAX as u64)
        || bytes.is_none()
    {
        return Err(Detail::IntegerOverflow.because(format!("shape {shape:?} is too large")));
    }
    if (0..shape.len()).any(|axis| offset[axis].saturating_add(extent[axis]) > shape[axis]) {
        let why = format!(
            "the box {} lies outside shape {shape:?}",
            ranges(offset, extent)
        );
        return Err(Detail::FragmentOutOfBounds.because(why));
    }
    Ok(())
}
