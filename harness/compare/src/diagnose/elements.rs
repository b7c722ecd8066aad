//! Elements as numbers, and their hashes.

/// The bit pattern of each element.
pub(super) fn patterns(bytes: &[u8], width: usize) -> Vec<u64> {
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

/// One step of a hash that is quick, and good enough for data that nobody has chosen against it.
pub(super) fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}

pub(super) fn hash_bytes(bytes: &[u8]) -> u64 {
    let (words, tail) = bytes.as_chunks();
    let words = words.iter().map(|word| u64::from_le_bytes(*word));
    let tail = tail.iter().map(|&byte| u64::from(byte));
    words.chain(tail).fold(mix(0, bytes.len() as u64), mix)
}

/// How many items the two have in common before they first differ.
pub(super) fn common_len<T: PartialEq>(
    a: impl IntoIterator<Item = T>,
    b: impl IntoIterator<Item = T>,
) -> usize {
    a.into_iter().zip(b).take_while(|(a, b)| a == b).count()
}
