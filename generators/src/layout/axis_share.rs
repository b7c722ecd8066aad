//! Tracks the indices that a rank holds along one axis of a tensor.

use std::ops::Range;

/// A run along a rank's axis. It is either the tensor's indices from `start`, or padding.
#[derive(Clone, Copy, Debug)]
pub(super) struct Segment {
    pub(super) start: Option<u64>,
    pub(super) len: u64,
}

const BEYOND_THE_END: Segment = Segment {
    start: None,
    len: u64::MAX / 2,
};

/// The segments that a rank holds of one axis of a tensor, in stored order.
#[derive(Clone, Debug)]
pub(super) struct AxisShare {
    pub(super) segments: Vec<Segment>,
    /// The index at which the share would start, which is used when it holds no data.
    pub(super) anchor: u64,
}

impl AxisShare {
    pub(super) fn whole(len: u64) -> Self {
        Self {
            segments: vec![Segment {
                start: Some(0),
                len,
            }],
            anchor: 0,
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.segments.iter().map(|segment| segment.len).sum()
    }

    pub(super) fn pad(&mut self, before: u64, after: u64) {
        let padding = |len| Segment { start: None, len };
        self.segments.insert(0, padding(before));
        self.segments.push(padding(after));
    }

    /// Returns the local `ranges` of this share, joined. Anything past its end is padding.
    pub(super) fn take(&self, ranges: &[Range<u64>]) -> Self {
        let mut taken = Self {
            segments: Vec::new(),
            anchor: self.anchor,
        };
        for (number, range) in ranges.iter().enumerate() {
            let mut position = 0;
            for segment in self.segments.iter().chain([&BEYOND_THE_END]) {
                let within = |bound: u64| bound.clamp(position, position + segment.len) - position;
                let from = within(range.start);
                let to = within(range.end);
                if let Some(start) = segment.start
                    && number == 0
                    && position <= range.start
                {
                    taken.anchor = start + from;
                }
                if from < to {
                    taken.segments.push(Segment {
                        start: segment.start.map(|start| start + from),
                        len: to - from,
                    });
                }
                position += segment.len;
            }
        }
        taken
    }
}

pub(super) fn shape_of(share: &[AxisShare]) -> Vec<u64> {
    share.iter().map(AxisShare::len).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_cut_takes_from_what_the_first_left_and_pads_past_its_end() {
        let first = AxisShare::whole(12).take(&[3..6, 9..12]);
        let second = first.take(&[2..4, 5..8]);
        let segments: Vec<_> = second.segments.iter().map(|s| (s.start, s.len)).collect();
        assert_eq!(
            segments,
            [(Some(5), 1), (Some(9), 1), (Some(11), 1), (None, 2)]
        );
    }
}
