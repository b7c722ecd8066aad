//! Removes the folders of finished jobs on another thread, because on some disks that takes longer than the job did.

use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use reshardcheck_support::remove_tree;

/// Deletes job folders in the background. Dropping it waits for the last deletion.
pub(crate) struct FolderRemover {
    folders: Option<SyncSender<PathBuf>>,
    thread: Option<JoinHandle<()>>,
}

impl FolderRemover {
    pub(crate) fn start() -> Self {
        let (sender, folders) = mpsc::sync_channel::<PathBuf>(16);
        let thread = thread::spawn(move || {
            for folder in folders {
                remove_tree(&folder);
            }
        });
        Self {
            folders: Some(sender),
            thread: Some(thread),
        }
    }

    pub(crate) fn remove(&self, folder: PathBuf) {
        if let Some(folders) = &self.folders {
            // What is left over goes with the scratch folder.
            folders.send(folder).ok();
        }
    }
}

impl Drop for FolderRemover {
    fn drop(&mut self) {
        self.folders = None;
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}
