//! Whichever path a user gives leads to the same tensors.

use std::fs;
use std::path::Path;

use reshardcheck_core::Detail;
use reshardcheck_formats::OpenError;

use crate::support::*;

const INDEX: &str = "model.safetensors.index.json";

#[track_caller]
fn assert_not_a_checkpoint(path: &Path, mention: &str) {
    let error = digests(path).unwrap_err();
    assert!(!matches!(error, OpenError::Damaged(_)), "{error}");
    assert!(error.to_string().contains(mention), "{error}");
}

#[test]
fn inner_paths_lead_to_the_whole_checkpoint() {
    for (name, inner) in [
        ("dcp-mesh", ".metadata"),
        ("dcp-mesh", "__1_0.distcp"),
        ("hub-safetensors", INDEX),
        ("hub-bin", "pytorch_model.bin.index.json"),
        ("zero3-bf16", "latest"),
        ("zero3-bf16", "global_step2"),
        ("torch-dtypes", "weights"),
    ] {
        assert_eq!(
            digests(&fixture(name).join(inner)).unwrap(),
            expected(name),
            "{name}/{inner}"
        );
    }
}

#[test]
fn a_lone_checkpoint_is_found_below_a_folder() {
    for name in ["dcp-mesh", "torch-dtypes", "zero1-frozen", "hub-bin"] {
        let output = scratch();
        copy_tree(&fixture(name), &output.path().join("déjà vu/out"));
        fs::create_dir(output.path().join("logs")).unwrap();
        fs::write(output.path().join("notes.txt"), "done").unwrap();
        assert_eq!(digests(output.path()).unwrap(), expected(name), "{name}");
    }
}

#[test]
fn files_are_known_by_content() {
    let folder = scratch();
    let part = fixture("hub-safetensors").join("model-00003-of-00003.safetensors");
    fs::copy(&part, folder.path().join("misnamed.pt")).unwrap();
    assert_eq!(opened(folder.path()).format, "safetensors");
    assert_eq!(digests(folder.path()).unwrap(), digests(&part).unwrap());
    assert_caveat(&part, "one of a set");
}

#[test]
fn a_set_needs_no_index() {
    for (name, index) in [
        ("hub-safetensors", INDEX),
        ("hub-bin", "pytorch_model.bin.index.json"),
    ] {
        let copy = copy_of(name);
        fs::remove_file(copy.path().join(index)).unwrap();
        assert_eq!(digests(copy.path()).unwrap(), expected(name));
        assert_caveat(copy.path(), "no index");
    }
}

#[test]
fn safetensors_come_before_pickles_unless_only_their_index_is_there() {
    let both = copy_of("hub-bin");
    fs::copy(
        fixture("hub-safetensors").join(INDEX),
        both.path().join(INDEX),
    )
    .unwrap();
    assert_eq!(opened(both.path()).format, "Hugging Face torch.save");
    copy_tree(&fixture("hub-safetensors"), both.path());
    assert_eq!(opened(both.path()).format, "Hugging Face safetensors");
}

#[test]
fn a_trainers_folder_gives_its_weights_and_mentions_the_rest() {
    let folder = copy_of("hub-safetensors");
    copy_tree(&fixture("zero1-frozen"), folder.path());
    fs::write(folder.path().join("consolidated.safetensors"), "").unwrap();
    assert_eq!(digests(folder.path()).unwrap(), expected("hub-safetensors"));
    let survey = surveyed(folder.path());
    let unread: Vec<_> = survey
        .unread(survey.model().unwrap())
        .iter()
        .map(|part| &part.name)
        .collect();
    assert_eq!(unread, ["consolidated.safetensors", "global_step2"]);
    assert_eq!(
        digests(&folder.path().join("latest")).unwrap(),
        expected("zero1-frozen")
    );
}

#[test]
fn text_files_may_be_saved_by_an_editor() {
    for (name, file) in [("hub-safetensors", INDEX), ("zero1-frozen", "latest")] {
        let copy = copy_of(name);
        edit(&copy.path().join(file), |bytes| {
            *bytes = [b"\xef\xbb\xbf", &bytes[..], b"\r\n"].concat()
        });
        assert_eq!(digests(copy.path()).unwrap(), expected(name));
    }
}

#[cfg(unix)]
#[test]
fn the_hub_cache_is_read_through_its_links() {
    let cache = scratch();
    let model = cache.path().join("models--org--name");
    let snapshot = model.join("snapshots/abc123");
    for folder in [
        &snapshot,
        &model.join("snapshots/older"),
        &model.join("blobs"),
        &model.join("refs"),
    ] {
        fs::create_dir_all(folder).unwrap();
    }
    fs::write(model.join("refs/main"), "abc123").unwrap();
    for (blob, entry) in fs::read_dir(fixture("hub-safetensors"))
        .unwrap()
        .map(Result::unwrap)
        .enumerate()
    {
        fs::copy(entry.path(), model.join(format!("blobs/{blob}"))).unwrap();
        std::os::unix::fs::symlink(
            format!("../../blobs/{blob}"),
            snapshot.join(entry.file_name()),
        )
        .unwrap();
    }
    for path in [&model, &snapshot, &snapshot.join(INDEX)] {
        assert_eq!(digests(path).unwrap(), expected("hub-safetensors"));
    }
    fs::remove_file(
        snapshot
            .join("model-00002-of-00003.safetensors")
            .canonicalize()
            .unwrap(),
    )
    .unwrap();
    assert_refused(
        &model,
        Detail::MissingShard,
        "model-00002-of-00003.safetensors\" is a link",
    );
}

#[test]
fn what_is_no_checkpoint_or_several_is_not_a_finding() {
    let folder = scratch();
    assert_not_a_checkpoint(&folder.path().join("absent"), "cannot read");
    assert_not_a_checkpoint(folder.path(), "not a checkpoint");
    fs::write(folder.path().join("config.json"), "{}").unwrap();
    fs::write(
        folder.path().join("other.zip"),
        zip_of([("a.txt", &b"a"[..])]),
    )
    .unwrap();
    for name in ["", "config.json", "other.zip"] {
        assert_not_a_checkpoint(&folder.path().join(name), "not a checkpoint");
    }
    for name in ["first", "second"] {
        copy_tree(&fixture("dcp-mesh"), &folder.path().join(name));
    }
    assert_not_a_checkpoint(folder.path(), "\"first\", \"second\"");
    for name in ["a.safetensors", "b.safetensors"] {
        fs::copy(
            fixture("hub-safetensors").join("model-00001-of-00003.safetensors"),
            folder.path().join(name),
        )
        .unwrap();
    }
    assert_not_a_checkpoint(folder.path(), "\"a.safetensors\", \"b.safetensors\"");
}
