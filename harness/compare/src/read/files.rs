//! Reads a checkpoint's bytes by file and position.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use reshardcheck_support::SystemError;
use reshardcheck_support::files::{open_regular, read_at};

/// At most this many files are open at once, since a checkpoint can have more than a process may
/// open.
const OPEN_AT_ONCE: usize = 16;

pub(super) struct OpenFiles<'a> {
    paths: &'a [PathBuf],
    /// The content of the checkpoint's only file, if that file is not on disk.
    memory: Option<&'a [u8]>,
    open: Mutex<HashMap<usize, Arc<File>>>,
}

impl<'a> OpenFiles<'a> {
    pub(super) fn new(paths: &'a [PathBuf], memory: Option<&'a [u8]>) -> Self {
        Self {
            paths,
            memory,
            open: Mutex::default(),
        }
    }

    pub(super) fn read(&self, file: usize, start: u64, out: &mut [u8]) -> Result<(), SystemError> {
        let read = match self.memory {
            Some(bytes) => {
                let mut rest = bytes.get(start as usize..).unwrap_or_default();
                io::Read::read_exact(&mut rest, out)
            }
            None => self
                .handle(file)
                .and_then(|handle| read_at(&handle, out, start)),
        };
        read.map_err(SystemError::io("read", &self.paths[file]))
    }

    fn handle(&self, file: usize) -> io::Result<Arc<File>> {
        let mut open = self.open.lock().unwrap();
        if let Some(handle) = open.get(&file) {
            return Ok(Arc::clone(handle));
        }
        if open.len() == OPEN_AT_ONCE {
            open.clear();
        }
        let handle = Arc::new(open_regular(&self.paths[file])?);
        open.insert(file, Arc::clone(&handle));
        Ok(handle)
    }
}
