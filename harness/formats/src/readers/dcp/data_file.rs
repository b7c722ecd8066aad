//! One `.distcp` file: its records must fill it.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use reshardcheck_core::tensor_file::Header;
use reshardcheck_core::{Detail, Error, Limits, Refusal, element_count};
use reshardcheck_support::files::{folder_of, require_space};
use ruzstd::decoding::StreamingDecoder;

use super::metadata::{DcpItemKind, DcpMetadata, DcpRecord};
use crate::folder::{Folder, NamedFile};
use crate::torch::LOCAL_HEADER;
use crate::weights::{SAFETENSORS_SIGN, SafetensorsRegions};
use crate::window::Window;

/// The most bytes that the zip around a compressed chunk may add.
const ZIP_BYTES: u64 = 1 << 16;

pub(super) struct DataFile {
    pub(super) file: NamedFile,
    /// The file's records, in the order in which they are stored.
    pub(super) records: Vec<DcpRecord>,
}

/// What a file turned out to hold beside its records.
#[derive(Default)]
pub(super) struct DataLayout {
    /// The safetensors at the file's end that holds all its chunks, under
    /// `serialization_format=SAFETENSORS`.
    pub(super) safetensors: Option<SafetensorsRegions>,
    /// The bytes of whole zips that the metadata does not list.
    pub(super) unlisted: u64,
}

impl DataFile {
    /// Lists the data files, and moves each one's records out of the metadata.
    pub(super) fn list(folder: &Folder, metadata: &mut DcpMetadata) -> Result<Vec<Self>, Refusal> {
        let mut files = Vec::new();
        for name in &metadata.files {
            let file = folder.listed_file(name)?;
            files.push(Self {
                file,
                records: Vec::new(),
            });
        }
        let mut records = std::mem::take(&mut metadata.records);
        records.sort_unstable_by_key(|record| (record.file, record.start, record.len));
        for of_file in records.chunk_by(|a, b| a.file == b.file) {
            files[of_file[0].file as usize].records = of_file.to_vec();
        }
        files.sort_by(|a, b| a.file.name.cmp(&b.file.name));
        Ok(files)
    }

    pub(super) fn check_extent(&self, manifest: &NamedFile) -> Result<DataLayout, Error> {
        let file = &self.file;
        let (handle, file_len) = file.open()?;
        let mut window = Window::new(&handle, &file.path, 0, file_len);
        let ends = self.records.iter().map(|record| record.start + record.len);
        let needed = ends.max().unwrap_or(0);
        if needed > file_len {
            let why = format!("has {file_len} bytes, but {manifest} needs {needed}");
            return Err(file.fault(Detail::TruncatedShard, why).into());
        }
        // The records of chunks in a safetensors all start where it does. It may also hold none.
        let last_start = self.records.last().map_or(0, |record| record.start);
        let mut layout = DataLayout::default();
        let mut len = file_len;
        for start in [last_start, needed] {
            if file_len - start > 8 && window.read(start + 4, 5)? == SAFETENSORS_SIGN {
                let header = Header::read_from(&file.path, start)?;
                let regions = SafetensorsRegions::of(header).map_err(|fault| file.blame(fault))?;
                layout.safetensors = Some(regions);
                len = start;
                break;
            }
        }
        let records = self
            .records
            .iter()
            .filter(|it| it.start < len || len == file_len);
        let mut end = 0;
        for range in records
            .map(|it| it.start..it.start + it.len)
            .chain(Some(len..len))
        {
            if range.start < end {
                let why = format!("{manifest} puts two entries at byte {}", range.start);
                return Err(file.blame(Detail::ManifestMalformed.because(why)).into());
            }
            // Tools drop entries by editing the metadata alone, which leaves their zips behind.
            let gap = range.start - end;
            if gap > 0 && window.read(end, gap.min(4))? != LOCAL_HEADER {
                let why = format!(
                    "bytes {end}..{} belong to nothing that {manifest} lists",
                    range.start
                );
                return Err(file.blame(Detail::ShardMalformed.because(why)).into());
            }
            layout.unlisted += gap;
            end = range.end;
        }
        Ok(layout)
    }

    pub(super) fn is_compressed(&self) -> bool {
        self.records.iter().any(|record| record.is_compressed)
    }

    /// Writes the records that are used to `path`, as they would be without zstd.
    pub(super) fn decompress(
        &self,
        metadata: &DcpMetadata,
        path: &Path,
        limits: Limits,
    ) -> Result<Self, Error> {
        let (mut input, _) = self.file.open()?;
        let write_failed = Error::io("write", path);
        let mut output = BufWriter::new(File::create_new(path).map_err(write_failed)?);
        let mut records = Vec::new();
        let mut start = 0;
        for record in self.records.iter().filter(|record| record.is_used) {
            let most = match metadata.item(record).kind {
                DcpItemKind::Tensor { dtype, .. } => {
                    let elements = element_count(metadata.extent(record)).unwrap_or(u64::MAX);
                    let bytes = elements.saturating_mul(dtype.width() as u64);
                    require_space(folder_of(path), bytes)?;
                    bytes.saturating_add(ZIP_BYTES)
                }
                _ => limits.manifest_bytes,
            };
            let sought = input.seek(SeekFrom::Start(record.start));
            sought.map_err(Error::io("read", &self.file.path))?;
            let stream = BufReader::new((&input).take(record.len));
            let copied = copy_decoded(stream, record.is_compressed, most, &mut output, path);
            let within = |error: Error| {
                self.file
                    .blame_error(error.within(metadata.describe(record)))
            };
            let mut decoded = *record;
            decoded.start = start;
            decoded.len = copied.map_err(within)?;
            start += decoded.len;
            records.push(decoded);
        }
        output.flush().map_err(write_failed)?;
        let file = NamedFile {
            path: path.to_owned(),
            name: self.file.name.clone(),
        };
        Ok(Self { file, records })
    }
}

/// Copies a stream, decompressing it if asked, and returns the number of bytes written, which may
/// not pass `most`.
fn copy_decoded(
    stream: impl Read,
    is_compressed: bool,
    most: u64,
    output: &mut impl Write,
    output_path: &Path,
) -> Result<u64, Error> {
    let damaged = |why: String| Detail::ShardMalformed.because(format!("bad zstd stream: {why}"));
    let mut decoder: Box<dyn Read + '_> = match is_compressed {
        true => {
            Box::new(StreamingDecoder::new(stream).map_err(|cause| damaged(cause.to_string()))?)
        }
        false => Box::new(stream),
    };
    let mut block = vec![0; 1 << 16];
    let mut written = 0;
    loop {
        let len = decoder
            .read(&mut block)
            .map_err(|cause| damaged(cause.to_string()))?;
        if len == 0 {
            return Ok(written);
        }
        written += len as u64;
        if written > most {
            return Err(damaged(format!("it unfolds past {most} bytes")).into());
        }
        output
            .write_all(&block[..len])
            .map_err(Error::io("write", output_path))?;
    }
}
