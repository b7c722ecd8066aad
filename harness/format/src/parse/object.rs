//! JSON objects and lists, split one level deep.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use serde::Deserializer as _;
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::structure::unescape;
use crate::{Detail, Refusal};
use reshardcheck_support::text::{TextPosition, quoted, shortened};

/// One JSON value, as a slice of its document.
#[derive(Clone, Copy)]
pub(super) struct Json<'a> {
    pub(super) text: &'a str,
    document: &'a str,
}

pub(super) struct Object<'a> {
    whole: Json<'a>,
    fields: Vec<(Cow<'a, str>, Json<'a>)>,
}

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

    /// For fields that have no refusal of their own.
    pub(super) fn typed<T: DeserializeOwned>(self, field: &str) -> Result<T, Refusal> {
        serde_json::from_str(self.text).map_err(|error| {
            let message = error.to_string();
            let cause = message
                .rsplit_once(" at line ")
                .map_or(&*message, |(cause, _)| cause);
            self.malformed(format!("{}, in {field}", shortened(cause, 160)))
        })
    }

    /// The first `limit` items of a list and the count of all; `None` for any other JSON.
    pub(super) fn list(self, limit: usize) -> Option<(Vec<Self>, usize)> {
        serde_json::Deserializer::from_str(self.text)
            .deserialize_seq(Items(self, limit))
            .ok()
    }

    pub(super) fn object(self, what: &str) -> Result<Object<'a>, Refusal> {
        let is_document = std::ptr::eq(self.text, self.document);
        let mut parser = serde_json::Deserializer::from_str(self.text);
        match parser
            .deserialize_map(Fields(self))
            .and_then(|fields| parser.end().map(|()| fields))
        {
            Ok(fields) => Ok(Object {
                whole: self,
                fields,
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

impl<'a> Object<'a> {
    pub(super) fn optional(&mut self, name: &str) -> Option<Json<'a>> {
        let position = self.fields.iter().position(|(key, _)| key == name)?;
        Some(self.fields.swap_remove(position).1)
    }

    pub(super) fn required<const N: usize>(
        &mut self,
        names: [&str; N],
    ) -> Result<[Json<'a>; N], Refusal> {
        let mut values = [self.whole; N];
        for (value, name) in values.iter_mut().zip(names) {
            *value = (self.optional(name)).ok_or_else(|| {
                self.whole
                    .malformed(format!("missing field \"{name}\" in the object"))
            })?;
        }
        Ok(values)
    }

    /// Notes the fields that nobody asked for.
    pub(super) fn finish(self, place: &str, warnings: &mut BTreeSet<String>) {
        let unknown = self.fields.iter().take(8);
        warnings.extend(
            unknown.map(|(key, _)| format!("unknown field {} in {place} is ignored", quoted(key))),
        );
    }
}

struct Fields<'a>(Json<'a>);

impl<'a> Visitor<'a> for Fields<'a> {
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

struct Items<'a>(Json<'a>, usize);

impl<'a> Visitor<'a> for Items<'a> {
    type Value = (Vec<Json<'a>>, usize);

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut list: S) -> Result<Self::Value, S::Error> {
        let (mut items, mut count) = (Vec::new(), 0);
        while let Some(item) = list.next_element::<&RawValue>()? {
            count += 1;
            if count <= self.1 {
                items.push(Json {
                    text: item.get(),
                    ..self.0
                });
            }
        }
        Ok((items, count))
    }
}
