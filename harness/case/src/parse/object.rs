//! Splits JSON objects and lists one level deep, leaving their members as text.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use reshardcheck_core::json_structure::unescape;
use reshardcheck_core::{Detail, Refusal};
use reshardcheck_support::text::{TextPosition, quoted, shortened};
use serde::Deserializer as _;
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

/// One JSON value, as a slice of its document.
#[derive(Clone, Copy)]
pub(super) struct Json<'a> {
    pub(super) text: &'a str,
    document: &'a str,
}

pub(super) struct JsonFields<'a> {
    whole: Json<'a>,
    fields: Vec<(Cow<'a, str>, Json<'a>)>,
    missing: Vec<String>,
}

pub(super) struct JsonList<'a> {
    /// The first items of the list, up to the limit that was asked for.
    pub(super) items: Vec<Json<'a>>,
    pub(super) len: usize,
}

pub(super) type ParseWarnings = BTreeSet<String>;

impl<'a> Json<'a> {
    pub(super) fn document(document: &'a str) -> Self {
        Self {
            text: document,
            document,
        }
    }

    pub(super) fn is_null(self) -> bool {
        self.text == "null"
    }

    pub(super) fn non_null(self) -> Option<Self> {
        Some(self).filter(|value| !value.is_null())
    }

    pub(super) fn string(self) -> Option<Cow<'a, str>> {
        unescape(self.text)
    }

    pub(super) fn malformed(self, what: impl fmt::Display) -> Refusal {
        let offset = self.text.as_ptr() as usize - self.document.as_ptr() as usize;
        let TextPosition { line, column } = TextPosition::of(self.document.as_bytes(), offset);
        Detail::ManifestMalformed.because(format!("{what} at line {line} column {column}"))
    }

    /// Deserialises a field that has no refusal of its own.
    pub(super) fn typed<T: DeserializeOwned>(self, field: &str) -> Result<T, Refusal> {
        // Going through a `Value` drops the error's position, which would count from this field and
        // not from the document.
        let value = serde_json::from_str::<Value>(self.text);
        value.and_then(serde_json::from_value).map_err(|error| {
            let cause = shortened(&error.to_string(), 160);
            self.malformed(format!("{cause}, in {field}"))
        })
    }

    /// Splits a list, keeping at most `limit` items. Returns `None` if the value is not a list.
    pub(super) fn list(self, limit: usize) -> Option<JsonList<'a>> {
        serde_json::Deserializer::from_str(self.text)
            .deserialize_seq(ItemVisitor { list: self, limit })
            .ok()
    }

    pub(super) fn object(self, what: &str) -> Result<JsonFields<'a>, Refusal> {
        let is_document = std::ptr::eq(self.text, self.document);
        let mut parser = serde_json::Deserializer::from_str(self.text);
        match parser
            .deserialize_map(FieldVisitor(self))
            .and_then(|fields| parser.end().map(|()| fields))
        {
            Ok(fields) => Ok(JsonFields {
                whole: self,
                fields,
                missing: Vec::new(),
            }),
            Err(error) if is_document => Err(Detail::ManifestMalformed.because(format!(
                "not a JSON object: {}",
                shortened(&error.to_string(), 200)
            ))),
            Err(_) => Err(self.malformed(format!("{what} is {self}, not an object,"))),
        }
    }
}

impl fmt::Display for Json<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start: String = self.text.chars().take(400).collect();
        let compact = start.split_ascii_whitespace().collect::<Vec<_>>().join(" ");
        formatter.write_str(&shortened(&compact, 80))
    }
}

impl<'a> JsonFields<'a> {
    pub(super) fn has_non_null(&self, name: &str) -> bool {
        let mut fields = self.fields.iter();
        fields.any(|(key, value)| key == name && !value.is_null())
    }

    /// Takes the field `name`. Returns `None` if it is absent or `null`.
    pub(super) fn optional(&mut self, name: &str) -> Option<Json<'a>> {
        self.take(name)?.non_null()
    }

    /// Takes the field `name`. If it is missing, the result is meaningless and
    /// [`JsonFields::finish`] refuses the object.
    pub(super) fn required(&mut self, name: &str) -> Json<'a> {
        self.take(name).unwrap_or_else(|| {
            self.missing.push(name.to_owned());
            self.whole
        })
    }

    /// Takes the required `fields` of the required object `name`.
    pub(super) fn nested<const N: usize>(
        &mut self,
        name: &str,
        fields: [&str; N],
        warnings: &mut ParseWarnings,
    ) -> Result<[Json<'a>; N], Refusal> {
        let Some(value) = self.take(name) else {
            self.missing
                .extend(fields.map(|field| format!("{name}.{field}")));
            return Ok([self.whole; N]);
        };
        let mut inner = value.object(name)?;
        let values = fields.map(|field| inner.required(field));
        self.missing
            .extend(inner.missing.iter().map(|field| format!("{name}.{field}")));
        inner.warn_of_unknown(name, warnings);
        Ok(values)
    }

    fn take(&mut self, name: &str) -> Option<Json<'a>> {
        let position = self.fields.iter().position(|(key, _)| key == name)?;
        Some(self.fields.swap_remove(position).1)
    }

    /// Refuses the object if it lacks required fields, and warns about fields that were not taken.
    pub(super) fn finish(self, place: &str, warnings: &mut ParseWarnings) -> Result<(), Refusal> {
        self.warn_of_unknown(place, warnings);
        let names: Vec<String> = self.missing.iter().map(|name| quoted(name)).collect();
        let what = match names.len() {
            0 => return Ok(()),
            1 => "missing field",
            _ => "missing fields",
        };
        Err(self
            .whole
            .malformed(format!("{what} {} in the object", names.join(", "))))
    }

    fn warn_of_unknown(&self, place: &str, warnings: &mut ParseWarnings) {
        for (key, _) in self.fields.iter().take(8) {
            warnings.insert(format!(
                "unknown field {} in {place} is ignored",
                quoted(key)
            ));
        }
    }
}

struct FieldVisitor<'a>(Json<'a>);

impl<'a> Visitor<'a> for FieldVisitor<'a> {
    type Value = Vec<(Cow<'a, str>, Json<'a>)>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut fields = Vec::with_capacity(map.size_hint().unwrap_or(8));
        while let Some((key, value)) = map.next_entry::<&RawValue, &RawValue>()? {
            let name = unescape(key.get()).unwrap_or(key.get().into());
            fields.push((
                name,
                Json {
                    text: value.get(),
                    ..self.0
                },
            ));
        }
        Ok(fields)
    }
}

struct ItemVisitor<'a> {
    list: Json<'a>,
    limit: usize,
}

impl<'a> Visitor<'a> for ItemVisitor<'a> {
    type Value = JsonList<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut list: S) -> Result<Self::Value, S::Error> {
        let mut items = Vec::new();
        let mut len = 0;
        while let Some(item) = list.next_element::<&RawValue>()? {
            len += 1;
            if len <= self.limit {
                items.push(Json {
                    text: item.get(),
                    ..self.list
                });
            }
        }
        Ok(JsonList { items, len })
    }
}
