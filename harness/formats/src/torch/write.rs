//! Writing a `torch.save` zip, front to back.

use std::io::{self, Write};

use reshardcheck_core::{Dtype, element_count};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, DateTime, ZipWriter};

use super::storage_class::STORAGE_CLASSES;
use crate::pickle::Literal;

/// The alignment that PyTorch gives storages, so that a memory-mapped load works.
const ALIGNMENT: u16 = 64;

/// Collects the storages of the tensors in one pickle. Their bytes are fetched only as the zip is written.
#[derive(Default)]
pub(crate) struct Saver<'a> {
    storages: Vec<PendingStorage<'a>>,
}

type WriteBytes<'a> = Box<dyn Fn(&mut dyn Write) -> io::Result<()> + 'a>;

struct PendingStorage<'a> {
    len: u64,
    write: WriteBytes<'a>,
}

pub(crate) fn size_literal(sizes: &[u64]) -> Literal {
    Literal::Call("torch", "Size", vec![Literal::counts(sizes)])
}

impl<'a> Saver<'a> {
    /// Returns what stands in the pickle for a tensor that fills a storage of its own.
    pub(crate) fn tensor(
        &mut self,
        dtype: Dtype,
        shape: &[u64],
        strides: &[u64],
        write: impl Fn(&mut dyn Write) -> io::Result<()> + 'a,
    ) -> Literal {
        let elements = element_count(shape).unwrap_or(u64::MAX);
        let len = elements.saturating_mul(dtype.width() as u64);
        let class = STORAGE_CLASSES.iter().find(|&&(_, known)| known == dtype);
        let id = vec![
            Literal::text("storage"),
            match class {
                Some((name, _)) => Literal::Global("torch", name),
                None => Literal::Global("torch.storage", "UntypedStorage"),
            },
            Literal::Text(self.storages.len().to_string()),
            Literal::text("cpu"),
            Literal::Int(if class.is_some() { elements } else { len }),
        ];
        let write = Box::new(write);
        self.storages.push(PendingStorage { len, write });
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

    pub(crate) fn finish(self, root: &Literal, out: &mut dyn Write) -> io::Result<()> {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .last_modified_time(DateTime::default());
        let mut zip = ZipWriter::new_stream(out);
        zip.start_file("archive/data.pkl", options)?;
        zip.write_all(&root.to_pickle())?;
        zip.start_file("archive/byteorder", options)?;
        zip.write_all(b"little")?;
        for (key, storage) in self.storages.iter().enumerate() {
            let is_large = storage.len >= u64::from(u32::MAX);
            let options = options.with_alignment(ALIGNMENT).large_file(is_large);
            zip.start_file(format!("archive/data/{key}"), options)?;
            (storage.write)(&mut zip)?;
        }
        zip.start_file("archive/version", options)?;
        zip.write_all(b"3\n")?;
        zip.finish()?;
        Ok(())
    }
}
