//! Makes minimal changes to a region's bytes, each at a place that some shortcut overlooks.

/// A function that changes a region's bytes, given the width of an element.
pub(crate) type Alteration = fn(&mut [u8], usize);

pub(super) fn flip_first(bytes: &mut [u8], _width: usize) {
    bytes[0] ^= 1;
}

pub(super) fn flip_middle(bytes: &mut [u8], width: usize) {
    bytes[bytes.len() / width / 2 * width] ^= 1;
}

pub(super) fn flip_last(bytes: &mut [u8], width: usize) {
    bytes[bytes.len() - width] ^= 1;
}

pub(super) fn flip_last_byte(bytes: &mut [u8], _width: usize) {
    bytes[bytes.len() - 1] ^= 1;
}

/// Flips a bit about three eighths of the way in. The element's index is prime, so sampling at even
/// steps misses it.
pub(super) fn flip_unsampled(bytes: &mut [u8], width: usize) {
    let is_prime = |n: &usize| (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    let near = bytes.len() / width * 379 / 1000;
    let index = (0..=near).rev().find(is_prime).unwrap_or(0);
    bytes[index * width] ^= 1;
}

/// Returns the largest power of two that is the index of an element, or 0 if there is one element.
fn last_block_start(bytes: &[u8], width: usize) -> usize {
    let last = bytes.len() / width - 1;
    last.checked_ilog2().map_or(0, |power| 1 << power)
}

pub(super) fn flip_block_start(bytes: &mut [u8], width: usize) {
    bytes[last_block_start(bytes, width) * width] ^= 1;
}

pub(super) fn flip_block_end(bytes: &mut [u8], width: usize) {
    bytes[(last_block_start(bytes, width) * width).saturating_sub(1)] ^= 1;
}

pub(super) fn flip_twice(bytes: &mut [u8], width: usize) {
    bytes[0] ^= 1;
    bytes[last_block_start(bytes, width) * width] ^= 1;
}

pub(super) fn flip_all(bytes: &mut [u8], width: usize) {
    for element in bytes.chunks_mut(width) {
        element[width.saturating_sub(2)] ^= 1;
    }
}

pub(super) fn flip_sign(bytes: &mut [u8], width: usize) {
    // A bool has no sign and can only be 0 or 1, so its value is flipped.
    bytes[width - 1] ^= if width == 1 && bytes[0] <= 1 { 1 } else { 0x80 };
}

pub(super) fn swap_ends(bytes: &mut [u8], width: usize) {
    let last = bytes.len() - width;
    for byte in 0..width {
        bytes.swap(byte, last + byte);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed_bytes(change: Alteration, elements: usize) -> Vec<usize> {
        let mut bytes = vec![0; 4 * elements];
        change(&mut bytes, 4);
        (0..bytes.len()).filter(|&at| bytes[at] != 0).collect()
    }

    #[test]
    fn each_change_is_where_its_name_says() {
        assert_eq!(changed_bytes(flip_unsampled, 1000), [4 * 379]);
        assert_eq!(changed_bytes(flip_block_start, 1000), [2048]);
        assert_eq!(changed_bytes(flip_block_end, 1000), [2047]);
        assert_eq!(changed_bytes(flip_twice, 1000), [0, 2048]);
        assert_eq!(changed_bytes(flip_last_byte, 1000), [3999]);
    }

    #[test]
    fn one_element_is_enough() {
        for change in [flip_unsampled, flip_block_start, flip_block_end] {
            assert_eq!(changed_bytes(change, 1), [0]);
        }
    }
}
