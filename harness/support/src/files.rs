//! File access that every crate needs, with the platform differences in one place.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::SystemError;

/// Every temporary file and folder that we make beside a user's files starts with this.
pub const TEMPORARY_PREFIX: &str = ".reshardcheck-tmp-";

/// Whether `name` can only mean an entry directly inside a folder, on any system.
pub fn is_plain_name(name: &str) -> bool {
    let has_drive = matches!(name.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
    !matches!(name, "" | "." | "..") && !has_drive && !name.contains(['/', '\\', '\0'])
}

/// Opens a regular file, through links. Looks first, because opening a FIFO blocks.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if fs::metadata(path)?.is_file() {
        File::open(path)
    } else {
        Err(io::Error::other("not a regular file"))
    }
}

/// The names in a folder that end in `.safetensors`, in no order.
pub fn shards_in(folder: &Path) -> io::Result<impl Iterator<Item = String> + use<>> {
    let names = fs::read_dir(folder)?
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned());
    Ok(names.filter(|name| name.ends_with(".safetensors")))
}

/// Fills `buffer` from `offset`. Unlike a memory map, this survives a file that shrinks.
pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset);
    #[cfg(not(unix))]
    return at_offset(file, offset, |mut file| {
        io::Read::read_exact(&mut file, buffer)
    });
}

pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::write_all_at(file, bytes, offset);
    #[cfg(not(unix))]
    return at_offset(file, offset, |mut file| file.write_all(bytes));
}

#[cfg(not(unix))]
fn at_offset(
    mut file: &File,
    offset: u64,
    access: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    // Threads share files, and with them the position.
    static POSITION: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _held = POSITION
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner);
    io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
    access(file)
}

/// The folder that holds `path`, also when `path` is a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Writes under a temporary name and renames, so that `path` is always either the old file or the new.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), SystemError> {
    let failed = SystemError::io("write", path);
    let existing = fs::metadata(path).ok();
    if existing.as_ref().is_some_and(|found| !found.is_file()) {
        // A pipe or a device, such as standard output, must not be renamed over.
        return fs::write(path, bytes).map_err(failed);
    }
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let mut file = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .make_in(folder_of(&real), |temporary| File::create_new(temporary))
        .map_err(failed)?;
    file.as_file_mut().write_all(bytes).map_err(failed)?;
    if let Some(existing) = existing {
        file.as_file()
            .set_permissions(existing.permissions())
            .map_err(failed)?;
    }
    file.persist(&real)
        .map(drop)
        .map_err(|error| failed(error.error))
}

/// Fails early, and in plain words, if the disk that holds `folder` has less than `bytes` free.
pub fn require_space(folder: &Path, bytes: u64) -> Result<(), SystemError> {
    match fs4::available_space(folder) {
        Ok(free) if free < bytes => Err(SystemError::NoSpace {
            folder: folder.to_owned(),
            needed: bytes,
            free,
        }),
        // A file system that cannot say will still fail the write itself.
        _ => Ok(()),
    }
}

/// A new file of `len` zero bytes.
pub fn create_zeroed(path: &Path, len: u64) -> io::Result<File> {
    let file = File::create_new(path)?;
    if len > 1 << 20 {
        // Writing into reserved blocks is a quarter quicker. Where that fails, the writes will say why.
        fs4::FileExt::allocate(&file, len).ok();
    }
    file.set_len(len).map(|()| file)
}
