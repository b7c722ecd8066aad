//! Step counters, the only tensors whose values a reader needs.

use reshardcheck_core::{Dtype, Error};

use crate::folder::NamedFile;
use crate::stored::StoredTensor;
use crate::window::Window;

/// Reads the value of a tensor of one element, if it has a dtype that optimizers count steps in.
pub(crate) fn read_counter(file: &NamedFile, stored: &StoredTensor) -> Result<Option<f64>, Error> {
    if stored.elements() != 1 {
        return Ok(None);
    }
    let (handle, _) = file.open()?;
    let width = stored.dtype.width() as u64;
    let mut window = Window::new(&handle, &file.path, stored.start, width);
    let bits = Dtype::bits(window.read(0, width)?);
    Ok(match stored.dtype {
        Dtype::Float32 => Some(f64::from(f32::from_bits(bits as u32))),
        Dtype::Float64 => Some(f64::from_bits(bits)),
        Dtype::Int32 | Dtype::Int64 => Some(bits as f64),
        _ => None,
    })
}
