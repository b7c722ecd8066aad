use serde_json::json;

use super::*;

const HEAD: &str =
    "[listing]\nmodel_type = 'tiny'\nbase_prefix = 'model.'\n\n[[listing.tensors]]\n";

#[test]
fn an_entry_stands_for_each_layer_and_expert() {
    let entry = r#"name = "model.{i}.experts.{j}.up"
        for = { i = "0,2", j = "0-2" }
        shape = [4, 5]
        in_memory = [{ name = "model.{i}.stack", shape = [3, 8, 5], at = ["j", 4, 0], axes = [1, 2] }]"#;
    let listing = Listing::parse(&format!("{HEAD}{entry}"), "file").unwrap();
    assert_eq!(listing.tensors().len(), 6);
    assert!(listing.meanings_of("model.1.stack").is_none());
    let meanings = listing.meanings_of("2.stack").unwrap();
    assert!(meanings.lacks_base_prefix);
    let last = &meanings.in_memory.unwrap().blocks[2];
    assert_eq!(listing.tensors()[last.weight].name, "model.2.experts.2.up");
    assert_eq!(*last.at, [2, 4, 0]);
}

#[test]
fn each_mistake_is_named_with_its_line() {
    for (entry, expected) in [
        ("name = 'a'\nshape = [-1]", "line 7"),
        ("name = 'a'\nshape = [1]\nshap = 2", "line 8: unknown field"),
        (
            "name = 'a.{i}'\nshape = [1]",
            "line 5: \"a.{i}\" uses a variable",
        ),
        (
            "name = 'a'\nshape = [1]\nfor = { i = '0-1' }",
            "listed twice",
        ),
        (
            "name = 'a'\nshape = [1]\nfor = { i = '3-1' }",
            "no list of numbers",
        ),
        (
            "name = '{i}'\nshape = [1]\nfor = { i = '0-4000000000' }",
            "more than",
        ),
        ("name = 'a'\nshape = [4294967296, 4294967296]", "elements"),
        (
            "name = 'a'\nshape = [2]\nin_memory = [{ name = 'b', at = [1] }]",
            "inside",
        ),
        (
            "name = 'a'\nshape = [2]\nin_memory = [{ name = 'b', axes = [1] }]",
            "inside",
        ),
        (
            "name = 'a'\nshape = [2]\nin_memory = [{ name = 'b', steps = [0] }]",
            "inside",
        ),
    ] {
        let error = Listing::parse(&format!("{HEAD}{entry}"), "file").unwrap_err();
        assert!(error.to_string().contains(expected), "{entry}: {error}");
    }
}

#[test]
fn absurd_counts_are_refused_at_any_depth() {
    let refuses = |config: Value| refuse_absurd_sizes(config.as_object().unwrap()).is_err();
    assert!(refuses(
        json!({"text_config": {"num_hidden_layers": 1_000_000}})
    ));
    assert!(refuses(json!({"hidden_size": 1e30})));
    assert!(!refuses(
        json!({"num_hidden_layers": 126, "rope_theta": 1e12})
    ));
}
