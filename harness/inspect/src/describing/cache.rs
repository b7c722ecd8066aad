//! Keeps Python's replies on disk, so that a config is described once for each installed transformers.
//!
//! Asking Python for the version of transformers would take longer than a whole cached answer may. So an entry
//! records the hash of the package's `__init__.py`, which holds the version, and is void once that file changes.

use std::path::{Path, PathBuf};
use std::{env, fs};

use reshardcheck_core::{Digest, Hasher};
use reshardcheck_support::files::{folder_of, write_atomically};
use serde::{Deserialize, Serialize};

use super::interpreter::Interpreter;
use super::request::{Outcome, Reply};

/// The place of one request's reply in the cache.
pub(super) struct CacheSlot(PathBuf);

#[derive(Deserialize, Serialize)]
struct Entry<R> {
    package_hash: String,
    reply: R,
}

impl CacheSlot {
    /// Returns `None` if the user has no cache folder.
    pub(super) fn of(interpreter: &Interpreter, request: &str) -> Option<Self> {
        let mut hasher = Hasher::default();
        for part in interpreter.identity() {
            hasher.update(part.as_encoded_bytes());
            hasher.update(&[0]);
        }
        for source in reshardcheck_python::describer_sources() {
            hasher.update(source);
        }
        hasher.update(request.as_bytes());
        let name = format!("{}.json", hex::encode(hasher.finish().bytes()));
        let folder = user_cache_folder()?.join("reshardcheck/descriptions");
        Some(Self(folder.join(name)))
    }

    /// Returns the reply, unless there is none, it is damaged, or transformers has changed since.
    pub(super) fn read(&self) -> Option<Reply> {
        let entry: Entry<Reply> = serde_json::from_slice(&fs::read(&self.0).ok()?).ok()?;
        let is_current = hash_of(entry.reply.package_file.as_deref()?)? == entry.package_hash;
        is_current.then_some(entry.reply)
    }

    /// Keeps a reply that depends only on the config and on transformers. A cache that cannot be written only
    /// costs time, so that is no error.
    pub(super) fn write(&self, reply: &Reply) {
        let is_lasting = matches!(
            reply.outcome,
            Outcome::Done | Outcome::Unknown | Outcome::NeedsOwnCode
        );
        if is_lasting
            && let Some(package_hash) = reply.package_file.as_deref().and_then(hash_of)
            && let Ok(bytes) = serde_json::to_vec(&Entry {
                package_hash,
                reply,
            })
            && fs::create_dir_all(folder_of(&self.0)).is_ok()
        {
            write_atomically(&self.0, &bytes).ok();
        }
    }
}

fn hash_of(file: &Path) -> Option<String> {
    Some(hex::encode(Digest::of(&fs::read(file).ok()?).bytes()))
}

fn user_cache_folder() -> Option<PathBuf> {
    match env::var_os("XDG_CACHE_HOME").map(PathBuf::from) {
        Some(folder) if folder.is_absolute() => Some(folder),
        _ => Some(env::home_dir()?.join(".cache")),
    }
}
