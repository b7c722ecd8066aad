//! Boxes in a tensor, and the windows that a sweep moves through.

use std::fmt;

use reshardcheck_format::{Piece, row_major_strides, unravel};
use reshardcheck_support::text::ranges;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub(crate) start: Vec<u64>,
    pub(crate) shape: Vec<u64>,
}

impl Region {
    pub(crate) fn whole(shape: &[u64]) -> Self {
        Self {
            start: vec![0; shape.len()],
            shape: shape.to_vec(),
        }
    }

    pub(crate) fn of(piece: &Piece) -> Self {
        Self {
            start: piece.element_offset.clone(),
            shape: piece.element_extent.clone(),
        }
    }

    pub(crate) fn elements(&self) -> u64 {
        if self.shape.contains(&0) {
            0
        } else {
            self.shape.iter().product()
        }
    }

    pub(crate) fn end(&self, axis: usize) -> u64 {
        self.start[axis] + self.shape[axis]
    }

    /// The length that it shares with a piece's box on one axis.
    pub(crate) fn shared(&self, piece: &Piece, axis: usize) -> u64 {
        let (start, len) = (piece.element_offset[axis], piece.element_extent[axis]);
        self.end(axis)
            .min(start + len)
            .saturating_sub(self.start[axis].max(start))
    }

    /// The elements that it shares with a piece's box, if any.
    pub(crate) fn overlap(&self, piece: &Piece) -> Option<Self> {
        let axes = 0..self.shape.len();
        axes.clone()
            .all(|axis| self.shared(piece, axis) > 0)
            .then(|| Self {
                start: axes
                    .clone()
                    .map(|axis| self.start[axis].max(piece.element_offset[axis]))
                    .collect(),
                shape: axes.map(|axis| self.shared(piece, axis)).collect(),
            })
    }

    /// The two parts on either side of `position`.
    pub(crate) fn split(&self, axis: usize, position: u64) -> [Self; 2] {
        let (mut low, mut high) = (self.clone(), self.clone());
        low.shape[axis] = position - self.start[axis];
        high.start[axis] = position;
        high.shape[axis] = self.end(axis) - position;
        [low, high]
    }

    /// How far its first element is from `origin`, in an array with these strides.
    pub(crate) fn distance_from(&self, origin: &[u64], strides: &[u64]) -> u64 {
        self.start
            .iter()
            .zip(origin)
            .zip(strides)
            .map(|((start, origin), stride)| (start - origin) * stride)
            .sum()
    }

    /// Boxes of at most `limit` elements that tile it, each one unbroken stretch of its row-major order.
    /// The part of any other box that falls in a window is then an unbroken stretch of that box too,
    /// which is what lets a fragment be hashed as the windows go by.
    pub(crate) fn windows(&self, limit: u64) -> impl Iterator<Item = Self> + use<'_> {
        let strides = row_major_strides(&self.shape);
        let cut_axis = strides.iter().position(|&stride| stride <= limit);
        let mut done = 0;
        std::iter::from_fn(move || {
            if done >= self.elements() {
                return None;
            }
            let mut window = self.clone();
            if let Some(axis) = cut_axis {
                let index = unravel(done, &self.shape);
                window
                    .start
                    .iter_mut()
                    .zip(&index)
                    .for_each(|(start, index)| *start += index);
                window.shape[..axis].fill(1);
                window.shape[axis] = (limit / strides[axis]).min(self.shape[axis] - index[axis]);
            }
            done += window.elements();
            Some(window)
        })
    }
}

impl fmt::Display for Region {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&ranges(&self.start, &self.shape))
    }
}

/// The pieces that a window may touch, as windows advance through a tensor.
pub(crate) struct Frontier<T> {
    strides: Vec<u64>,
    /// With the flat positions of their first and last elements; the next to begin is at the end.
    waiting: Vec<(u64, u64, T)>,
    active: Vec<(u64, u64, T)>,
}

impl<T> Frontier<T> {
    pub(crate) fn new<'a>(shape: &[u64], pieces: impl Iterator<Item = (&'a Piece, T)>) -> Self {
        let strides = row_major_strides(shape);
        let mut waiting: Vec<_> = (pieces.filter(|(piece, _)| !piece.is_empty()))
            .map(|(piece, item)| {
                let (first, last) =
                    flat_bounds(&piece.element_offset, &piece.element_extent, &strides);
                (first, last, item)
            })
            .collect();
        waiting.sort_by_key(|&(first, ..)| std::cmp::Reverse(first));
        Self {
            strides,
            waiting,
            active: Vec::new(),
        }
    }

    pub(crate) fn advance(&mut self, window: &Region) -> impl Iterator<Item = &mut T> {
        let (first, last) = flat_bounds(&window.start, &window.shape, &self.strides);
        while let Some(entry) = self.waiting.pop_if(|entry| entry.0 <= last) {
            self.active.push(entry);
        }
        self.active.retain(|entry| entry.1 >= first);
        self.active.iter_mut().map(|entry| &mut entry.2)
    }
}

fn flat_bounds(start: &[u64], shape: &[u64], strides: &[u64]) -> (u64, u64) {
    let first: u64 = start
        .iter()
        .zip(strides)
        .map(|(start, stride)| start * stride)
        .sum();
    (
        first,
        first
            + shape
                .iter()
                .zip(strides)
                .map(|(len, stride)| (len - 1) * stride)
                .sum::<u64>(),
    )
}
