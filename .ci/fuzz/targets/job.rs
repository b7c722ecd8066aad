#![no_main]

use reshardcheck_case::JobFile;
use reshardcheck_core::Limits;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(JobFile { job, .. }) = JobFile::parse(text, Limits::default()) else {
        return;
    };
    for piece in job
        .fragments
        .iter()
        .map(|fragment| &fragment.piece)
        .chain(&job.target.fragments)
    {
        assert!(
            piece
                .view
                .as_ref()
                .is_none_or(|view| view.fits(&piece.local_shape))
        );
    }
});
