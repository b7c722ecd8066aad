//! The few tensor operations that a converter is written in.

use std::collections::BTreeMap;

use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

/// The result of a step. A converter gives up with a message, as a script would with an exception.
pub(crate) type Attempt<T> = Result<T, String>;

pub(crate) type StateDict = BTreeMap<String, NdArray>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NdArray {
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<usize>,
    pub(crate) bytes: Vec<u8>,
}

pub(crate) fn load(bytes: &[u8]) -> StateDict {
    let entry = |(key, view): (String, TensorView<'_>)| {
        let array = NdArray {
            dtype: view.dtype(),
            shape: view.shape().to_vec(),
            bytes: view.data().to_vec(),
        };
        (key, array)
    };
    let file = SafeTensors::deserialize(bytes).unwrap();
    file.tensors().into_iter().map(entry).collect()
}

pub(crate) fn save(state: &StateDict) -> Vec<u8> {
    let views = state.iter().map(|(key, array)| {
        let view = TensorView::new(array.dtype, array.shape.clone(), &array.bytes);
        (key, view.unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

pub(crate) fn get<'a>(state: &'a StateDict, key: &str) -> Attempt<&'a NdArray> {
    state.get(key).ok_or_else(|| format!("no tensor {key}"))
}

impl NdArray {
    pub(crate) fn rows(&self) -> usize {
        self.shape[0]
    }

    /// The bytes of one index along an axis.
    fn step(&self, axis: usize) -> usize {
        self.shape[axis + 1..].iter().product::<usize>() * self.dtype.bitsize() / 8
    }

    fn remade(&self, shape: Vec<usize>, bytes: Vec<u8>) -> Self {
        Self {
            dtype: self.dtype,
            shape,
            bytes,
        }
    }

    /// Returns `len` indices of an axis from `start`. Like a Python slice, it stops at the end of the axis.
    pub(crate) fn slice(&self, axis: usize, start: usize, len: usize) -> Self {
        let all = self.shape[axis];
        let start = start.min(all);
        let mut shape = self.shape.clone();
        shape[axis] = len.min(all - start);
        let step = self.step(axis);
        let mut bytes = Vec::new();
        for line in self.bytes.chunks((all * step).max(1)) {
            bytes.extend_from_slice(&line[start * step..][..shape[axis] * step]);
        }
        self.remade(shape, bytes)
    }

    pub(crate) fn chunk(&self, axis: usize, index: usize, of: usize) -> Self {
        let len = self.shape[axis].div_ceil(of);
        self.slice(axis, index * len, len)
    }

    /// Returns the array cut short, or filled up with rows of zeros.
    pub(crate) fn with_rows(&self, rows: usize) -> Self {
        let mut resized = self.clone();
        resized.shape[0] = rows;
        resized.bytes.resize(rows * self.step(0), 0);
        resized
    }

    pub(crate) fn set_rows(&mut self, start: usize, rows: &Self) {
        let at = start * self.step(0);
        self.bytes[at..][..rows.bytes.len()].copy_from_slice(&rows.bytes);
    }

    /// Reorders the rows. Row `i` of the result is row `from(i)`.
    pub(crate) fn gather(&self, from: impl Fn(usize) -> usize) -> Self {
        let step = self.step(0);
        let mut bytes = Vec::new();
        for row in 0..self.rows() {
            bytes.extend_from_slice(&self.bytes[from(row) * step..][..step]);
        }
        self.remade(self.shape.clone(), bytes)
    }

    pub(crate) fn transposed(&self) -> Self {
        let [rows, columns] = self.shape[..] else {
            return self.clone();
        };
        let flat = self.remade(vec![rows * columns], self.bytes.clone());
        let turned = flat.gather(|index| index % rows * columns + index / rows);
        self.remade(vec![columns, rows], turned.bytes)
    }

    /// Returns one index of the first axis, without that axis.
    pub(crate) fn at(&self, index: usize) -> Self {
        self.remade(self.shape[1..].to_vec(), self.slice(0, index, 1).bytes)
    }

    pub(crate) fn cat(parts: &[Self], axis: usize) -> Attempt<Self> {
        let first = parts.first().ok_or("nothing to join")?;
        let mut shape = first.shape.clone();
        *shape.get_mut(axis).ok_or("no such axis")? =
            parts.iter().map(|part| part.shape[axis]).sum();
        let fits = |part: &Self| {
            (0..shape.len()).all(|other| other == axis || part.shape[other] == shape[other])
        };
        if !parts.iter().all(fits) {
            return Err("sizes of tensors must match".to_owned());
        }
        let mut bytes = Vec::new();
        for line in 0..shape[..axis].iter().product() {
            for part in parts {
                let len = part.shape[axis] * part.step(axis);
                bytes.extend_from_slice(&part.bytes[line * len..][..len]);
            }
        }
        Ok(first.remade(shape, bytes))
    }

    pub(crate) fn stack(parts: &[Self]) -> Attempt<Self> {
        let mut stacked = Self::cat(parts, 0)?;
        stacked.shape = [&[parts.len()], &parts[0].shape[..]].concat();
        Ok(stacked)
    }

    /// Multiplies each element of a float32 array.
    pub(crate) fn times(mut self, factor: f32) -> Self {
        for element in self.bytes.as_chunks_mut().0 {
            *element = (f32::from_le_bytes(*element) * factor).to_le_bytes();
        }
        self
    }

    /// Clears the bits of float32 elements that bfloat16 lacks.
    pub(crate) fn through_bfloat16(mut self) -> Self {
        if self.dtype == Dtype::F32 {
            for element in self.bytes.chunks_mut(4) {
                element[..2].fill(0);
            }
        }
        self
    }
}
