//! Reads the TOML of a listing.

use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Spanned;

use super::Listing;
use super::entry::TensorEntry;
use crate::configs::parse_python_json;
use crate::error::ModelError;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListingFile {
    listing: ListingTable,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListingTable {
    model_type: String,
    #[serde(default)]
    base_prefix: String,
    #[serde(default)]
    ignored: Vec<Spanned<String>>,
    /// This and `config` are JSON text, because TOML has no null.
    defaults: Option<Spanned<String>>,
    config: Option<Spanned<String>>,
    tensors: Vec<Spanned<TensorEntry>>,
}

/// Returns whether the text of a description is a listing, and not a family's.
pub(crate) fn is_listing(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim_start);
    lines.any(|line| line.starts_with("[listing]") || line.starts_with("[[listing."))
}

impl Listing {
    /// Reads a listing. `origin` names its file in messages.
    pub fn parse(text: &str, origin: &str) -> Result<Self, ModelError> {
        let fault_at = |offset: usize, message: String| ModelError::BadDescription {
            origin: origin.to_owned(),
            line: 1 + text.bytes().take(offset).filter(|&it| it == b'\n').count(),
            message,
        };
        let file: ListingFile = toml::from_str(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            fault_at(offset, error.message().to_owned())
        })?;
        let table = file.listing;
        let json_of = |field: &Option<Spanned<String>>| match field {
            Some(json) => {
                parse_python_json::<Map<String, Value>>(json.get_ref()).map_err(|cause| {
                    fault_at(
                        json.span().start,
                        format!("this is no JSON object: {cause}"),
                    )
                })
            }
            None => Ok(Map::new()),
        };
        let mut listing = Self {
            defaults: json_of(&table.defaults)?,
            made_for: json_of(&table.config)?,
            model_type: table.model_type,
            base_prefix: table.base_prefix,
            ..Self::default()
        };
        for pattern in &table.ignored {
            let regex = Regex::new(pattern.get_ref()).map_err(|cause| {
                fault_at(pattern.span().start, format!("this is no pattern: {cause}"))
            })?;
            listing.ignored.push(regex);
        }
        let mut room = super::entry::MOST_NAMES;
        for entry in &table.tensors {
            let added = entry.get_ref().add_to(&mut listing, &mut room);
            added.map_err(|fault| fault_at(entry.span().start, fault.to_string()))?;
        }
        Ok(listing)
    }
}
