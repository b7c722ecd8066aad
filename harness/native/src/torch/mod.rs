//! `torch.save` files: a zip that holds one pickle and the storages that it names.

mod archive;
mod directory;
mod state_dict;
mod tensor;
mod write;

pub(crate) use archive::Archive;
pub(crate) use directory::{LOCAL_HEADER, looks_like_zip};
pub(crate) use state_dict::{Flattened, flatten, read_state_dict};
pub(crate) use tensor::{dtype_of, sizes_of, tensor_of};
pub(crate) use write::{Saver, size_literal};

use reshardcheck_format::{Detail, Error, Limits, Refusal};

use crate::folder::Shard;
use crate::pickle::{Pickle, Value};
use crate::window::Window;

/// The pickled number that a file began with before PyTorch 1.6.
pub(crate) const LEGACY_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

/// Hands the saved object to `inspect`, and returns its answer with the zip's table of contents.
pub(crate) fn load<T>(
    window: &mut Window,
    limits: Limits,
    inspect: impl FnOnce(Value, &Archive) -> Result<T, Refusal>,
) -> Result<(T, Archive), Error> {
    let mut archive = Archive::read(window, limits)?;
    let bytes = archive.take_pickle(window, limits)?;
    let pickle = Pickle::parse(&bytes, limits).map_err(|refusal| match refusal.detail {
        Detail::ManifestMalformed => Detail::ShardMalformed.because(refusal.message),
        _ => refusal,
    })?;
    let found = inspect(pickle.root(), &archive)?;
    Ok((found, archive))
}

/// [`load`] for a whole file, which refusals then name.
pub(crate) fn load_file<T>(
    shard: &Shard,
    limits: Limits,
    inspect: impl FnOnce(Value, &Archive) -> Result<T, Refusal>,
) -> Result<(T, Archive), Error> {
    let (file, len) = shard.open()?;
    load(
        &mut Window::of_file(&file, &shard.path, 0, len),
        limits,
        inspect,
    )
    .map_err(|error| error.within(shard))
}
