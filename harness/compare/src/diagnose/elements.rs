//! Converts elements to bit patterns, and hashes them.

/// Returns the bit pattern of each element in `bytes`.
pub(super) fn bit_patterns(bytes: &[u8], width: usize) -> Vec<u64> {
    match width {
        1 => widened::<1>(bytes),
        2 => widened::<2>(bytes),
        4 => widened::<4>(bytes),
        _ => widened::<8>(bytes),
    }
}

fn widened<const WIDTH: usize>(bytes: &[u8]) -> Vec<u64> {
    let widen = |element: &[u8; WIDTH]| {
        let mut wide = [0; 8];
        wide[..WIDTH].copy_from_slice(element);
        u64::from_le_bytes(wide)
    };
    bytes.as_chunks().0.iter().map(widen).collect()
}

/// Adds `word` to `hash`. The hash is quick, but it does not resist data that was chosen to
/// collide.
pub(super) fn add_to_hash(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

pub(super) fn hash_bytes(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks();
    let words = words.iter().map(|word| u64::from_le_bytes(*word));
    let tail = tail.iter().map(|&byte| u64::from(byte));
    words
        .chain(tail)
        .fold(add_to_hash(0, bytes.len() as u64), add_to_hash)
}

/// Returns the length of the common prefix of `a` and `b`.
pub(super) fn common_len<T: PartialEq>(
    a: impl IntoIterator<Item = T>,
    b: impl IntoIterator<Item = T>,
) -> usize {
    a.into_iter().zip(b).take_while(|(a, b)| a == b).count()
}
