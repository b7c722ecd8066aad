//! Works through a list in order, on a fixed number of threads.

use std::ops::ControlFlow;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::{ThreadPoolBuildError, ThreadPoolBuilder};

/// Calls `work` on each item. Once `work` breaks, no further item is started.
///
/// Each thread takes the next item itself. A parallel iterator would let a thread that waits inside one item start
/// another, and so put more jobs in flight than there are threads.
pub(super) fn work_through<T: Sync>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> ControlFlow<()> + Sync,
) -> Result<(), ThreadPoolBuildError> {
    let next = AtomicUsize::new(0);
    let drain = || {
        while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
            if work(item).is_break() {
                next.store(items.len(), Ordering::Relaxed);
            }
        }
    };
    match threads.min(items.len()) {
        // Outside a pool of its own, the work can spread over all cores.
        0 | 1 => drain(),
        threads => {
            let pool = ThreadPoolBuilder::new().num_threads(threads).build()?;
            // No thread may start before the others, which could else take on its work ahead of their own.
            let all_ready = Barrier::new(pool.current_num_threads());
            pool.broadcast(|_| {
                all_ready.wait();
                drain();
            });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    fn done_of_100(threads: usize, last: u32) -> Vec<u32> {
        let done = Mutex::new(Vec::new());
        let work = |&item: &u32| {
            done.lock().push(item);
            if item == last {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        work_through(&Vec::from_iter(0..100), threads, work).unwrap();
        done.into_inner()
    }

    #[test]
    fn each_item_is_done_once_and_a_break_ends_the_list() {
        let mut all = done_of_100(4, 100);
        all.sort_unstable();
        assert_eq!(all, Vec::from_iter(0..100));
        assert_eq!(done_of_100(1, 2), [0, 1, 2]);
    }
}
