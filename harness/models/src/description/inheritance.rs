//! Builds a description from a file and the built-in files that it extends.

use regex_lite::Regex;
use serde_json::{Map, Value};

use super::file::DescriptionFile;
use super::{Description, built_in};
use crate::model::module::interned;

/// The only version of the format so far.
const FORMAT: u64 = 1;

/// A fault in a description file.
pub(super) struct Mistake {
    pub(super) message: String,
    /// The byte of the file at which it lies.
    pub(super) position: usize,
}

impl Mistake {
    /// A mistake at the first place where the file has `word`.
    pub(super) fn at(text: &str, word: &str, message: String) -> Self {
        let in_quotes = text.find(&format!("\"{word}\""));
        let position = in_quotes.or_else(|| text.find(word)).unwrap_or(0);
        Self { message, position }
    }
}

impl Description {
    /// Lays a file over this description, after the files that it extends.
    pub(super) fn apply(&mut self, text: &str) -> Result<(), Mistake> {
        let file: DescriptionFile = toml::from_str(text).map_err(|error| Mistake {
            message: error.message().to_owned(),
            position: error.span().map_or(0, |span| span.start),
        })?;
        if let Some(format) = file.format.filter(|&format| format != FORMAT) {
            let message = format!("it has format {format}, and this release reads {FORMAT}");
            return Err(Mistake::at(text, "format", message));
        }
        for name in &file.extends {
            let Some(inherited) = built_in::inheritable_text(name) else {
                let message = format!("{name:?} is no built-in architecture or part");
                return Err(Mistake::at(text, name, message));
            };
            self.apply(inherited)?;
        }
        for pattern in &file.extras {
            let regex = Regex::new(pattern).map_err(|error| {
                Mistake::at(text, pattern, format!("{pattern:?} is no pattern: {error}"))
            })?;
            self.extras.push(regex);
        }
        self.take_from(file);
        Ok(())
    }

    fn take_from(&mut self, file: DescriptionFile) {
        if let Some(model_type) = file.model_type {
            self.model_type = interned(&model_type);
            // Another class may register the same modules in another order.
            self.in_memory = None;
        }
        replace(&mut self.in_memory, file.in_memory.map(Some));
        replace(&mut self.class, file.class);
        replace(&mut self.conventions, file.conventions);
        replace(&mut self.text_section, file.text_section.map(Some));
        replace(&mut self.pairs_rotary_rows, file.pairs_rotary_rows);
        replace(&mut self.defaults, file.defaults.map(with_nulls));
        replace(&mut self.example, file.example);
        self.tiny.extend(file.tiny);
        self.dimensions.extend(file.dimensions);
        self.layer_kinds.extend(file.layer_kinds);
        for (role, entry) in file.modules {
            let inherited = self.modules.remove(&role).unwrap_or_default();
            self.modules.insert(role, entry.over(inherited));
        }
        for (convention, table) in file.names {
            self.names.entry(convention).or_default().extend(table);
        }
    }
}

fn replace<T>(inherited: &mut T, own: Option<T>) {
    if let Some(own) = own {
        *inherited = own;
    }
}

/// TOML has no null, so `null` in the defaults lists the paths of the fields that have it.
fn with_nulls(mut defaults: Map<String, Value>) -> Map<String, Value> {
    let paths = defaults.remove("null").unwrap_or_default();
    for path in paths
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
    {
        let (section, field) = match path.split_once('.') {
            Some((name, field)) => (defaults.get_mut(name).and_then(Value::as_object_mut), field),
            None => (Some(&mut defaults), path),
        };
        if let Some(section) = section {
            section.insert(field.to_owned(), Value::Null);
        }
    }
    defaults
}
