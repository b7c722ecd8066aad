//! The indices that a rank holds along an axis.

use std::ops::Range;

/// A stretch of a rank's axis: indices of the tensor from `start`, or padding.
#[derive(Clone, Copy, Debug)]
pub(super) struct Segment {
    pub(super) start: Option<u64>,
    pub(super) len: u64,
}

const BEYOND_THE_END: Segment = Segment {
    start: None,
    len: u64::MAX / 2,
};

/// What a rank holds of one axis of a tensor, in stored order.
#[derive(Clone, Debug)]
pub(super) struct HeldAxis {
    pub(super) segments: Vec<Segment>,
    /// Where it would start, for when it holds no data.
    pub(super) anchor: u64,
}

impl HeldAxis {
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

    /// These local ranges, joined. Whatever lies past the end is padding.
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

pub(super) fn shape_of(share: &[HeldAxis]) -> Vec<u64> {
    share.iter().map(HeldAxis::len).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_cut_takes_from_what_the_first_left_and_pads_past_its_end() {
        let first = HeldAxis::whole(12).take(&[3..6, 9..12]);
        let second = first.take(&[2..4, 5..8]);
        let segments: Vec<_> = second.segments.iter().map(|s| (s.start, s.len)).collect();
        assert_eq!(
            segments,
            [(Some(5), 1), (Some(9), 1), (Some(11), 1), (None, 2)]
        );
    }
}
