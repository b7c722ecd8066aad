//! Lists the element types of GGUF files. A quantised type stores each row as a sequence of
//! blocks, and each block holds a fixed number of values together with their scale.

use std::fmt;

use crate::Dtype;

/// One of ggml's tensor types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GgmlType {
    /// The number that stands for the type in a file.
    pub id: u32,
    pub name: &'static str,
    pub block_values: u64,
    pub block_bytes: u64,
    /// The dtype of an unquantised type, or `None` for a quantised one.
    pub dtype: Option<Dtype>,
}

#[rustfmt::skip]
const PLAIN: [(u32, &str, Dtype); 8] = [
    (0, "F32", Dtype::Float32), (1, "F16", Dtype::Float16), (24, "I8", Dtype::Int8),
    (25, "I16", Dtype::Int16), (26, "I32", Dtype::Int32), (27, "I64", Dtype::Int64),
    (28, "F64", Dtype::Float64), (30, "BF16", Dtype::Bfloat16),
];

/// Each quantised type has its id, its name, and the values and bytes of one block. Q8_1 and Q8_K
/// are left out, because ggml uses them only for activations and never writes them to a file.
#[rustfmt::skip]
const QUANTISED: [(u32, &str, u64, u64); 24] = [
    (2, "Q4_0", 32, 18), (3, "Q4_1", 32, 20), (6, "Q5_0", 32, 22), (7, "Q5_1", 32, 24),
    (8, "Q8_0", 32, 34), (10, "Q2_K", 256, 84), (11, "Q3_K", 256, 110), (12, "Q4_K", 256, 144),
    (13, "Q5_K", 256, 176), (14, "Q6_K", 256, 210), (16, "IQ2_XXS", 256, 66),
    (17, "IQ2_XS", 256, 74), (18, "IQ3_XXS", 256, 98), (19, "IQ1_S", 256, 50),
    (20, "IQ4_NL", 32, 18), (21, "IQ3_S", 256, 110), (22, "IQ2_S", 256, 82),
    (23, "IQ4_XS", 256, 136), (29, "IQ1_M", 256, 56), (34, "TQ1_0", 256, 54),
    (35, "TQ2_0", 256, 66), (39, "MXFP4", 32, 17), (40, "NVFP4", 64, 36), (41, "Q1_0", 128, 18),
];

impl GgmlType {
    /// Returns the type that a file's number stands for, or `None` if it is unknown.
    pub fn from_id(id: u32) -> Option<Self> {
        if let Some(&(_, name, dtype)) = PLAIN.iter().find(|row| row.0 == id) {
            return Some(Self {
                id,
                name,
                block_values: 1,
                block_bytes: dtype.width() as u64,
                dtype: Some(dtype),
            });
        }
        let &(_, name, block_values, block_bytes) = QUANTISED.iter().find(|row| row.0 == id)?;
        Some(Self {
            id,
            name,
            block_values,
            block_bytes,
            dtype: None,
        })
    }

    /// Returns the byte at which a block has its float16 scale, or `None` if it has no such scale.
    pub fn scale_offset(self) -> Option<u64> {
        match self.name {
            "IQ1_M" | "MXFP4" | "NVFP4" => None,
            "Q2_K" => Some(self.block_bytes - 4),
            "Q3_K" | "Q6_K" | "TQ1_0" | "TQ2_0" => Some(self.block_bytes - 2),
            _ => self.dtype.is_none().then_some(0),
        }
    }
}

impl fmt::Display for GgmlType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}
