//! The files under `data/`, which are embedded in the binary and parsed when they are first needed.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, OnceLock};

use super::{Description, ModuleEntry, NameTable, validation};
use crate::Convention;
use crate::error::ModelError;

// `ARCHITECTURES`, `PARTS` and `CONVENTIONS` have the name and the text of each file in their folder.
include!(concat!(env!("OUT_DIR"), "/data.rs"));

const IS_VALID: &str = "the built-in descriptions are valid";

/// The `model_type` of every built-in architecture, in alphabetical order.
pub fn model_types() -> Vec<&'static str> {
    ARCHITECTURES.iter().map(|&(name, _)| name).collect()
}

fn text_in(files: &[(&str, &'static str)], wanted: &str) -> Option<&'static str> {
    let found = files.iter().find(|&&(name, _)| name == wanted);
    found.map(|&(_, text)| text)
}

pub(super) fn architecture_text(model_type: &str) -> Option<&'static str> {
    text_in(ARCHITECTURES, model_type)
}

/// The file that a name in `extends` stands for.
pub(super) fn inheritable_text(name: &str) -> Option<&'static str> {
    text_in(PARTS, name).or_else(|| architecture_text(name))
}

pub(super) fn architecture(model_type: &str) -> Result<Arc<Description>, ModelError> {
    static PARSED: [OnceLock<Arc<Description>>; ARCHITECTURES.len()] =
        [const { OnceLock::new() }; ARCHITECTURES.len()];
    let mut files = ARCHITECTURES.iter().zip(&PARSED);
    let Some((&(name, text), parsed)) = files.find(|((name, _), _)| *name == model_type) else {
        return Err(ModelError::UnknownModelType {
            model_type: model_type.to_owned(),
            supported: model_types(),
        });
    };
    let parse = || Arc::new(validation::checked(text, name).expect(IS_VALID));
    Ok(Arc::clone(parsed.get_or_init(parse)))
}

/// The modules that every description starts with, by role.
pub(crate) fn standard_modules() -> &'static BTreeMap<String, ModuleEntry> {
    static MODULES: LazyLock<BTreeMap<String, ModuleEntry>> =
        LazyLock::new(|| toml::from_str(include_str!("../../data/modules.toml")).expect(IS_VALID));
    &MODULES
}

/// The names that a convention gives the standard modules of every architecture.
pub(crate) fn convention_names(convention: Convention) -> &'static NameTable {
    static TABLES: LazyLock<BTreeMap<&str, NameTable>> = LazyLock::new(|| {
        let parse = |&(name, text)| (name, toml::from_str(text).expect(IS_VALID));
        CONVENTIONS.iter().map(parse).collect()
    });
    &TABLES[<&str>::from(convention)]
}
