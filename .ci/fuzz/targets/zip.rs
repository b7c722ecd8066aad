//! The seeds include files saved without CRCs, in which a changed pickle still reaches the tensor reader.
#![no_main]

use reshardcheck_format::{Limits, element_count};
use reshardcheck_native::fuzzing;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(opened) = fuzzing::torch_save(bytes, Limits::default()) else {
        return;
    };
    // The promises that the validator relies on.
    let (checkpoint, len) = (opened.checkpoint, bytes.len() as u64);
    for (fragment, payload) in checkpoint.fragments.iter().zip(&checkpoint.payloads) {
        let piece = &fragment.piece;
        assert!(
            piece
                .view
                .as_ref()
                .is_none_or(|view| view.fits(&piece.local_shape))
        );
        let stored = element_count(piece.payload_shape()).unwrap() * piece.dtype.width() as u64;
        assert!(payload.start + stored <= len);
    }
    assert!(
        checkpoint
            .checksums
            .iter()
            .all(|checksum| checksum.start + checksum.len <= len)
    );
});
