//! Writing a `torch.save` zip.

use std::io::{self, Cursor, Write};

use reshardcheck_format::Dtype;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipWriter};

use super::tensor::STORAGE_CLASSES;
use crate::pickle::Literal;

/// As PyTorch aligns storages, so that a memory-mapped load works.
const ALIGNMENT: u16 = 64;

/// Collects the storages of the tensors in one pickle.
#[derive(Default)]
pub(crate) struct Saver {
    storages: Vec<Vec<u8>>,
}

pub(crate) fn size_literal(sizes: &[u64]) -> Literal {
    Literal::Call("torch", "Size", vec![Literal::counts(sizes)])
}

impl Saver {
    /// Keeps `bytes` as a storage, and returns what stands for the tensor in the pickle.
    pub(crate) fn tensor(
        &mut self,
        dtype: Dtype,
        shape: &[u64],
        strides: &[u64],
        bytes: Vec<u8>,
    ) -> Literal {
        let class = STORAGE_CLASSES.iter().find(|&&(_, known)| known == dtype);
        let (storage_class, len) = match class {
            Some((name, _)) => (Literal::Global("torch", name), bytes.len() / dtype.width()),
            None => (
                Literal::Global("torch.storage", "UntypedStorage"),
                bytes.len(),
            ),
        };
        let key = Literal::Text(self.storages.len().to_string());
        let id = vec![
            Literal::text("storage"),
            storage_class,
            key,
            Literal::text("cpu"),
            Literal::Int(len as u64),
        ];
        self.storages.push(bytes);
        let mut arguments = vec![
            Literal::Persistent(Box::new(Literal::Tuple(id))),
            Literal::Int(0),
            Literal::counts(shape),
            Literal::counts(strides),
            Literal::Bool(false),
            Literal::OrderedDict(Vec::new()),
        ];
        if class.is_some() {
            return Literal::Call("torch._utils", "_rebuild_tensor_v2", arguments);
        }
        arguments.push(Literal::Global("torch", dtype.name()));
        Literal::Call("torch._utils", "_rebuild_tensor_v3", arguments)
    }

    pub(crate) fn finish(self, root: &Literal) -> io::Result<Vec<u8>> {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .last_modified_time(DateTime::default())
            .with_alignment(ALIGNMENT);
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        let mut add = |name: &str, bytes: &[u8]| {
            zip.start_file(format!("archive/{name}"), options)?;
            zip.write_all(bytes)
        };
        add("data.pkl", &root.to_pickle())?;
        add("byteorder", b"little")?;
        for (key, storage) in self.storages.iter().enumerate() {
            add(&format!("data/{key}"), storage)?;
        }
        add("version", b"3\n")?;
        Ok(zip.finish()?.into_inner())
    }
}
