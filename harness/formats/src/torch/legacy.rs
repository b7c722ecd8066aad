//! The format of `torch.save` from before PyTorch 1.6, which DeepSpeed can still write: five pickles,
//! and then each storage after its number of elements.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

use reshardcheck_core::{Detail, Error, Limits, Refusal};
use reshardcheck_support::text::quoted;

use crate::pickle::{Pickle, Pickled, unpickle};
use crate::window::Window;

/// The saved object, and the bytes of each storage by its key.
pub(super) struct LegacyFile {
    pub(super) pickle: Pickle,
    pub(super) storages: BTreeMap<String, Range<u64>>,
}

/// `width_of` gives the size of an element of a storage class.
pub(super) fn read(
    file: &File,
    path: &Path,
    len: u64,
    limits: Limits,
    width_of: impl Fn(Pickled) -> Option<u64>,
) -> Result<LegacyFile, Error> {
    let mut reader = BufReader::new(file);
    reader
        .seek(SeekFrom::Start(0))
        .map_err(Error::io("read", path))?;
    let mut position = 0;
    let mut next_pickle = || -> Result<Pickle, Error> {
        let most = (len - position).min(limits.manifest_bytes);
        let pickle = unpickle(&mut reader, most, path, Detail::ShardMalformed, limits)?;
        position += pickle.root().pickle_len();
        Ok(pickle)
    };
    let (_magic, _version, system) = (next_pickle()?, next_pickle()?, next_pickle()?);
    if system.root().get("little_endian").and_then(Pickled::bool) != Some(true) {
        return Err(Detail::FormatUnsupported
            .because("big-endian checkpoints are not read")
            .into());
    }
    let (pickle, keys) = (next_pickle()?, next_pickle()?);
    let classes = storage_classes(pickle.root())?;
    let mut window = Window::new(file, path, 0, len);
    let mut storages = BTreeMap::new();
    for key in keys.root().items().into_iter().flatten() {
        let Some((key, &class)) = key.text().and_then(|key| classes.get_key_value(key)) else {
            return Err(Detail::ShardMalformed
                .because("it lists a storage that no tensor has")
                .into());
        };
        let unknown =
            || Detail::FormatUnsupported.because("a storage of this dtype is not supported");
        let width = width_of(class).ok_or_else(unknown)?;
        let cut_short = || {
            Detail::TruncatedShard.because(format!("it ends inside the storage {}", quoted(key)))
        };
        if len - position < 8 {
            return Err(cut_short().into());
        }
        let count = u64::from_le_bytes(
            window
                .read(position, 8)?
                .try_into()
                .expect("8 bytes were read"),
        );
        let start = position + 8;
        let end = count
            .checked_mul(width)
            .and_then(|bytes| bytes.checked_add(start));
        position = end.filter(|&end| end <= len).ok_or_else(cut_short)?;
        storages.insert((*key).to_owned(), start..position);
    }
    if position < len {
        let why = format!("it has {} bytes after its last storage", len - position);
        return Err(Detail::ShardMalformed.because(why).into());
    }
    Ok(LegacyFile { pickle, storages })
}

/// Finds the class of every storage that the pickle names, by the storage's key.
fn storage_classes(root: Pickled<'_>) -> Result<HashMap<&str, Pickled<'_>>, Refusal> {
    let mut classes = HashMap::new();
    let mut is_seen = vec![false; root.identities()];
    let mut pending = vec![root.bookmark()];
    while let Some(bookmark) = pending.pop() {
        let value = root.bookmarked(bookmark);
        let is_python_2_dict = value
            .class()
            .is_some_and(|it| it.is("collections", "OrderedDict"))
            && value
                .argument(0)
                .is_some_and(|pairs| pairs.item(0).is_some());
        let id = value.persistent_id();
        if is_python_2_dict
            || id
                .and_then(|id| id.item(5))
                .is_some_and(|view| !view.is_none())
        {
            let why = "files from Python 2 or from before PyTorch 0.4 are not read; load it and save it again";
            return Err(Detail::FormatUnsupported.because(why));
        }
        if let Some(entry) = id.and_then(|id| Some((id.item(2)?.text()?, id.item(1)?))) {
            classes.extend([entry]);
        }
        if let Some(identity) = value.identity()
            && !std::mem::replace(&mut is_seen[identity], true)
        {
            pending.extend(
                (0..)
                    .map_while(|index| value.reference(index))
                    .map(Pickled::bookmark),
            );
        }
    }
    Ok(classes)
}
