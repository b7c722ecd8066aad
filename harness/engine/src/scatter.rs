//! Copies the elements that were read from column shards into a window.
//!
//! One narrow shard fills only a fraction of each cache line that it touches. Equal shards that lie
//! side by side are therefore queued, and then copied as one transpose.

use crate::strided::{self, CopyAxis};

/// The queue holds about this many bytes at most, so that it stays in a core's cache.
const QUEUE_BYTES: usize = if cfg!(test) { 32 } else { 1 << 18 };

/// The place in a window where the packed elements of one chunk go.
pub(crate) struct WindowPlace {
    /// The position of the first element in the window, in elements.
    pub(crate) first: u64,
    pub(crate) axes: Vec<CopyAxis>,
    pub(crate) elements: u64,
    pub(crate) width: usize,
}

impl WindowPlace {
    pub(crate) fn bytes(&self) -> usize {
        self.elements as usize * self.width
    }

    /// Returns how many of the elements lie side by side in the window.
    fn run(&self) -> u64 {
        let innermost = self.axes.last().filter(|axis| axis.to == 1);
        innermost.map_or(1, |axis| axis.len)
    }
}

/// The elements of column shards that are waiting to be copied into a window together.
#[derive(Default)]
pub(crate) struct ScatterQueue {
    /// The place of the first queued chunk. Each later chunk is one run further on.
    first: Option<WindowPlace>,
    count: u64,
    packed: Vec<u8>,
}

impl ScatterQueue {
    /// Returns a buffer for a chunk's elements, which the next flush copies into `window`.
    pub(crate) fn buffer_for(&mut self, place: WindowPlace, window: &mut [u8]) -> &mut [u8] {
        let len = place.bytes();
        let follows = self.first.as_ref().is_some_and(|first| {
            first.axes == place.axes && first.first + self.count * first.run() == place.first
        });
        if !follows || self.count as usize * len >= QUEUE_BYTES {
            self.flush(window);
            self.first = Some(place);
        }
        let start = self.count as usize * len;
        self.count += 1;
        if self.packed.len() < start + len {
            self.packed.resize(start + len, 0);
        }
        &mut self.packed[start..start + len]
    }

    pub(crate) fn flush(&mut self, window: &mut [u8]) {
        let Some(mut place) = self.first.take() else {
            return;
        };
        place.axes.push(CopyAxis {
            len: std::mem::take(&mut self.count),
            to: place.run(),
            from: place.elements,
        });
        let window = &mut window[place.first as usize * place.width..];
        strided::copy(window, &self.packed, &place.axes, place.width);
    }
}
