//! Provides the file access that every crate needs.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use crate::SystemError;
use crate::text::to_text;

/// The name of every temporary file and folder that we make beside a user's files starts with this.
pub const TEMPORARY_PREFIX: &str = ".reshardcheck-tmp-";

/// Returns whether `name` can only mean an entry directly inside a folder, on any system.
pub fn is_plain_name(name: &str) -> bool {
    let has_drive = matches!(name.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
    !matches!(name, "" | "." | "..") && !has_drive && !name.contains(['/', '\\', '\0'])
}

/// Returns the folder that holds `path`, which is `.` for a bare name.
pub fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Returns the absolute path without links of a file or folder that need not exist yet.
pub fn resolve(path: &Path) -> PathBuf {
    let mut real = fs::canonicalize(".").unwrap_or_default();
    for component in path.components() {
        if component == Component::ParentDir {
            real.pop();
        } else {
            real.push(component);
        }
        real = fs::canonicalize(&real).unwrap_or(real);
    }
    real
}

/// Returns the names in `folder` that end in `.safetensors`, in no order. The `._*` files in which
/// macOS keeps attributes are left out.
pub fn shards_in(folder: &Path) -> io::Result<impl Iterator<Item = String> + use<>> {
    let names = fs::read_dir(folder)?
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned());
    Ok(names.filter(|name| name.ends_with(".safetensors") && !name.starts_with("._")))
}

/// Opens a regular file, following links. The type is checked first, because opening a FIFO blocks.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if fs::metadata(path)?.is_file() {
        File::open(path)
    } else {
        Err(io::Error::other("not a regular file"))
    }
}

/// Fills `buffer` with the file's bytes at `offset`. Unlike a memory map, this survives a file that
/// shrinks.
pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset);
    #[cfg(windows)]
    match std::os::windows::fs::FileExt::seek_read(file, buffer, offset)? {
        read if read == buffer.len() => Ok(()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

pub fn write_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::write_all_at(file, bytes, offset);
    #[cfg(windows)]
    match std::os::windows::fs::FileExt::seek_write(file, bytes, offset)? {
        written if written == bytes.len() => Ok(()),
        _ => Err(io::ErrorKind::WriteZero.into()),
    }
}

/// Reads a file or a stream of at most `limit` bytes. The error names `kind`, such as "a baseline".
pub fn read_limited(path: &Path, limit: u64, kind: &'static str) -> Result<Vec<u8>, SystemError> {
    let failed = SystemError::io("read", path);
    let too_large = || SystemError::TooLarge {
        path: path.to_owned(),
        kind,
        limit,
    };
    let file = File::open(path).map_err(failed)?;
    if file.metadata().map_err(failed)?.len() > limit {
        return Err(too_large());
    }
    // A stream has no length, so its size shows only by reading.
    let mut bytes = Vec::new();
    let mut limited = file.take(limit + 1);
    limited.read_to_end(&mut bytes).map_err(failed)?;
    if bytes.len() as u64 > limit {
        return Err(too_large());
    }
    Ok(bytes)
}

/// Works like [`read_limited`], and decodes the bytes with [`to_text`].
pub fn read_text(path: &Path, limit: u64, kind: &'static str) -> Result<String, SystemError> {
    to_text(read_limited(path, limit, kind)?).map_err(|cause| SystemError::Undecodable {
        path: path.to_owned(),
        cause,
    })
}

/// Writes under a temporary name and renames, so that `path` is always either the old file or the
/// new one. A stream or a device is written to directly.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<(), SystemError> {
    let failed = SystemError::io("write", path);
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return fs::write(path, bytes).map_err(failed);
    }
    let real = resolve(path);
    let mut file = tempfile::Builder::new()
        .prefix(TEMPORARY_PREFIX)
        .make_in(folder_of(&real), |temporary| File::create_new(temporary))
        .map_err(failed)?;
    // The permissions are set before the content is written, because the content may be private.
    keep_permissions(file.path(), &real).map_err(failed)?;
    file.write_all(bytes).map_err(failed)?;
    file.as_file().sync_data().map_err(failed)?;
    file.persist(&real).map_err(|error| failed(error.error))?;
    Ok(())
}

/// Prepares the finished file or folder `new` to replace `old`. It gets the permissions of `old`,
/// and its data goes to disk so that a crash after the rename cannot lose both. Nothing is done if
/// `old` does not exist.
pub fn prepare_replacement(new: &Path, old: &Path) -> io::Result<()> {
    if old.symlink_metadata().is_err() {
        return Ok(());
    }
    sync_tree(new)?;
    keep_permissions(new, old)
}

fn sync_tree(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return File::options().write(true).open(path)?.sync_data();
    }
    for entry in fs::read_dir(path)? {
        sync_tree(&entry?.path())?;
    }
    Ok(())
}

fn keep_permissions(new: &Path, old: &Path) -> io::Result<()> {
    match fs::metadata(old) {
        Ok(found) if found.is_dir() == new.is_dir() => {
            fs::set_permissions(new, found.permissions())
        }
        _ => Ok(()),
    }
}

/// Fails with a clear message if the disk that holds `folder` has less than `bytes` free.
pub fn require_space(folder: &Path, bytes: u64) -> Result<(), SystemError> {
    // If the file system cannot report its free space, the write itself will fail instead.
    #[cfg(unix)]
    if let Ok(disk) = rustix::fs::statvfs(folder) {
        let free = disk.f_bavail.saturating_mul(disk.f_frsize);
        if free < bytes {
            return Err(SystemError::NoSpace {
                folder: folder.to_owned(),
                needed: bytes,
                free,
            });
        }
    }
    Ok(())
}

/// Creates a new file of `len` zero bytes.
pub fn create_zeroed(path: &Path, len: u64) -> io::Result<File> {
    let file = File::create_new(path)?;
    #[cfg(target_os = "linux")]
    if len > 1 << 20 && !is_on_ram_disk(&file) {
        // Writing into reserved blocks is a quarter quicker. If reserving fails, the writes will
        // say why.
        rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, len).ok();
    }
    file.set_len(len).map(|()| file)
}

/// Returns whether `file` is on tmpfs, where reserving space clears every page on one core while
/// the others wait.
#[cfg(target_os = "linux")]
fn is_on_ram_disk(file: &File) -> bool {
    const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
    rustix::fs::fstatfs(file).is_ok_and(|found| found.f_type == TMPFS_MAGIC)
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn mode(path: &Path) -> u32 {
        path.metadata().unwrap().permissions().mode() & 0o777
    }

    #[test]
    fn a_replaced_file_stays_private_and_a_link_stays_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("file");
        let link = folder.path().join("link");
        fs::write(&file, "old").unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();

        write_atomically(&link, b"new").unwrap();
        assert_eq!(fs::read(&file).unwrap(), b"new");
        assert_eq!(mode(&file), 0o600);
        assert!(link.is_symlink());
        assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    }

    #[test]
    fn a_replacement_takes_the_mode_of_a_private_folder() {
        let folder = tempfile::tempdir().unwrap();
        let old = folder.path().join("old");
        let new = folder.path().join("new");
        fs::create_dir(&old).unwrap();
        fs::create_dir(&new).unwrap();
        fs::write(new.join("file"), "data").unwrap();
        fs::set_permissions(&old, fs::Permissions::from_mode(0o700)).unwrap();

        prepare_replacement(&new, &old).unwrap();
        assert_eq!(mode(&new), 0o700);
    }

    #[test]
    fn a_huge_file_and_an_endless_stream_are_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(1 << 40).unwrap();
        for path in [file.path(), Path::new("/dev/zero")] {
            let error = read_limited(path, 1 << 20, "a baseline").unwrap_err();
            assert!(
                error.to_string().ends_with("a baseline is 1 MiB"),
                "{error}"
            );
        }
    }
}
