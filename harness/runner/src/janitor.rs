//! Removes finished jobs on a thread of its own: on some disks that takes longer than the job did.

use std::path::PathBuf;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use reshardcheck_support::remove_tree;

/// Dropping it waits for what it was given.
pub(crate) struct Janitor(Option<(SyncSender<PathBuf>, JoinHandle<()>)>);

impl Janitor {
    pub(crate) fn start() -> Self {
        let (sender, folders) = mpsc::sync_channel::<PathBuf>(16);
        let thread = thread::spawn(move || {
            for folder in folders {
                remove_tree(&folder);
            }
        });
        Self(Some((sender, thread)))
    }

    pub(crate) fn remove(&self, folder: PathBuf) {
        if let Some((sender, _)) = &self.0 {
            // What is left over goes with the scratch folder.
            sender.send(folder).ok();
        }
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            thread.join().ok();
        }
    }
}
