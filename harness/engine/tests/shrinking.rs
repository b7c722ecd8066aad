//! Tests that a shard which shrinks after its header was read is refused.

use std::fs;

use reshardcheck_core::{Detail, Error, Limits};
use reshardcheck_engine::Source;
use reshardcheck_generators::catalog;
use reshardcheck_support::Scratch;

#[test]
fn a_shard_that_shrinks_is_refused_and_leaves_no_output() {
    let case = Scratch::private(None).unwrap();
    let parent = Scratch::private(None).unwrap();
    let recipe = catalog()
        .into_iter()
        .find(|recipe| recipe.id == "chunk-even-merge")
        .unwrap();
    recipe.write_streamed(case.path()).unwrap();
    let source = Source::open_case(case.path(), Limits::default()).unwrap();

    let shard = case.path().join("rank-00001.safetensors");
    let bytes = fs::read(&shard).unwrap();
    fs::write(&shard, &bytes[..bytes.len() - 1]).unwrap();
    match source.reshard(&parent.path().join("out"), false, &|_| ()) {
        Err(Error::Refused(refusal)) => {
            assert_eq!(refusal.detail, Detail::TruncatedShard);
            assert!(
                refusal.message.contains("rank-00001.safetensors"),
                "{refusal}"
            );
        }
        other => panic!("{other:?}"),
    }
    assert_eq!(parent.path().read_dir().unwrap().count(), 0);
}
