//! Holds the listings that Python writes to the models that transformers really saves and loads.

use std::path::Path;

use reshardcheck_core::Limits;
use reshardcheck_inspect::checking::{CheckVerdict, FolderCheck};
use reshardcheck_inspect::describing::{ConfigToDescribe, Describer};
use reshardcheck_inspect::weights::{AsModel, CheckpointDigests, Meter, Reading, Weights};
use reshardcheck_models::configs::read_config;

use crate::{TestFolder, repository};

struct NoMeter;

impl Meter for NoMeter {
    fn begin(&self, _: &str, _: u64) {}
    fn advance(&self, _: u64) {}
}

fn digests_as_model(path: &Path, describer: &Describer) -> serde_json::Value {
    let reading = Reading {
        model: Some(AsModel::default()),
        describer: describer.clone(),
        ..Reading::default()
    };
    let digests = CheckpointDigests::of(&Weights::open(path, &reading).unwrap(), &NoMeter);
    serde_json::to_value(digests.unwrap()).unwrap()["tensors"].take()
}

/// One describer serves all the models, so that transformers is imported once.
#[test]
#[ignore = "needs transformers"]
fn listings_agree_with_transformers() {
    let work = TestFolder::new();
    let script = repository("harness/reshardcheck/tests/cli/check/make_models.py");
    work.sh(&format!("\"$RESHARDCHECK_PYTHON\" '{}'", script.display()))
        .exits(0);
    let describer = Describer::default();
    let verdict = |path: &Path| {
        let check = FolderCheck::new(path, Limits::default(), describer.clone(), None);
        check.unwrap().run(&|_| ()).unwrap().verdict(true)
    };
    let models = work.names("models");
    assert_eq!(models.len(), 6);
    for model in models {
        let folder = work.path("models").join(&model);
        for (name, expected) in [
            ("saved", CheckVerdict::Sound),
            ("in_memory", CheckVerdict::Sound),
            ("respelled", CheckVerdict::Sound),
            ("lost", CheckVerdict::NotSound),
        ] {
            assert_eq!(verdict(&folder.join(name)), expected, "{model}/{name}");
        }
        let digests = |name: &str| digests_as_model(&folder.join(name), &describer);
        let saved = digests("saved");
        assert_eq!(digests("in_memory"), saved, "{model}");
        assert_eq!(digests("respelled"), saved, "{model}");
    }

    assert_eq!(verdict(&work.path("untied")), CheckVerdict::Sound);

    // The script has run a forward pass of each config that it returns.
    for name in work.names("full-sized") {
        let file = work.path("full-sized").join(&name);
        let json = &read_config(&file).unwrap();
        let tiny = describer
            .describe_for_case(ConfigToDescribe { json, file: None })
            .unwrap();
        let elements = tiny
            .weights()
            .iter()
            .map(|it| it.shape.iter().product::<u64>());
        assert!(elements.sum::<u64>() < 2_000_000, "{name}");
    }
}
