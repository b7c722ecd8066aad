//! Gathers the tensors that differ in one way, so that a report can say so once.

use std::collections::HashMap;
use std::hash::Hash;
use std::mem::discriminant;

use super::report::{DiffReport, DiffSide, Difference, TracedTensor};
use crate::wording::name_patterns;

/// Up to this many tensors that differ alike are still listed one by one.
const MOST_LISTED: usize = 30;

/// One tensor, or many that differ as it does.
pub struct Group<T> {
    pub first: T,
    /// How many there are and their names as patterns, if there is more than the first.
    pub all: Option<(usize, String)>,
}

impl DiffReport {
    pub fn grouped_differences(&self) -> Vec<Group<&Difference>> {
        let way = |it: &&Difference| {
            (
                discriminant(&it.kind),
                it.a.dtype.name(),
                it.b.dtype.name(),
                without_numbers(&it.diagnosis().join("\n")),
            )
        };
        group(self.different.iter().collect(), way, |it| &it.name)
    }

    /// The tensors that only one side has, each with where its values are on the other.
    pub fn grouped_unmatched(
        &self,
        side: DiffSide,
    ) -> Vec<Group<(&String, Option<&TracedTensor>)>> {
        let traced = self.traced.iter().filter(|traced| traced.side == side);
        let traced: HashMap<_, _> = traced.map(|traced| (&traced.name, traced)).collect();
        let names = if side == DiffSide::A {
            &self.only_in_a
        } else {
            &self.only_in_b
        };
        let tensors = names
            .iter()
            .map(|name| (name, traced.get(name).copied()))
            .collect();
        group(
            tensors,
            |(_, traced)| traced.map(|it| without_numbers(&it.diagnosis())),
            |(name, _)| name,
        )
    }
}

/// Two diagnoses are of one kind if they differ only in their layers, rows and other numbers.
fn without_numbers(diagnosis: &str) -> String {
    diagnosis.replace(|character: char| character.is_ascii_digit(), "")
}

fn group<T: Copy, K: Eq + Hash>(
    items: Vec<T>,
    way: impl Fn(&T) -> K,
    name: impl Fn(&T) -> &str,
) -> Vec<Group<T>> {
    let ways: Vec<K> = items.iter().map(way).collect();
    let mut members: HashMap<&K, Vec<&str>> = HashMap::new();
    for (item, way) in items.iter().zip(&ways) {
        members.entry(way).or_default().push(name(item));
    }
    let mut groups = Vec::new();
    for (&first, way) in items.iter().zip(&ways) {
        match members.get(way) {
            Some(names) if names.len() > MOST_LISTED => {
                groups.push(Group {
                    first,
                    all: Some((names.len(), name_patterns(names))),
                });
                members.remove(way);
            }
            Some(_) => groups.push(Group { first, all: None }),
            None => {}
        }
    }
    groups
}
