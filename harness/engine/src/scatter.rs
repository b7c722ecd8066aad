//! Puts what was read of column shards into a window.
//!
//! One narrow shard fills a fraction of each cache line that it touches. So equal shards that lie side by
//! side wait for each other, and go in as one transpose.

use crate::strided::{self, CopyAxis};

/// What waits must stay in a core's cache.
const QUEUE_BYTES: usize = if cfg!(test) { 32 } else { 1 << 18 };

/// Where the packed elements of one chunk go in a window.
pub(crate) struct WindowSpot {
    /// In elements.
    pub(crate) first: u64,
    pub(crate) axes: Vec<CopyAxis>,
    pub(crate) elements: u64,
    pub(crate) width: usize,
}

impl WindowSpot {
    pub(crate) fn bytes(&self) -> usize {
        self.elements as usize * self.width
    }

    /// The elements that it has in a row without a gap.
    fn run(&self) -> u64 {
        let innermost = self.axes.last().filter(|axis| axis.to == 1);
        innermost.map_or(1, |axis| axis.len)
    }
}

#[derive(Default)]
pub(crate) struct ScatterQueue {
    /// The spot of the first chunk that waits. The others follow it, one run apart.
    first: Option<WindowSpot>,
    count: u64,
    packed: Vec<u8>,
}

impl ScatterQueue {
    /// Room for a chunk's elements, which are in `window` after the next flush.
    pub(crate) fn room_for(&mut self, spot: WindowSpot, window: &mut [u8]) -> &mut [u8] {
        let len = spot.bytes();
        let follows = self.first.as_ref().is_some_and(|first| {
            first.axes == spot.axes && first.first + self.count * first.run() == spot.first
        });
        if !follows || self.count as usize * len >= QUEUE_BYTES {
            self.flush(window);
            self.first = Some(spot);
        }
        let start = self.count as usize * len;
        self.count += 1;
        if self.packed.len() < start + len {
            self.packed.resize(start + len, 0);
        }
        &mut self.packed[start..start + len]
    }

    pub(crate) fn flush(&mut self, window: &mut [u8]) {
        let Some(mut spot) = self.first.take() else {
            return;
        };
        spot.axes.push(CopyAxis {
            len: std::mem::take(&mut self.count),
            to: spot.run(),
            from: spot.elements,
        });
        let window = &mut window[spot.first as usize * spot.width..];
        strided::copy(window, &self.packed, &spot.axes, spot.width);
    }
}
