//! Shortens many tensor names or layer numbers until they fit into a sentence.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_models::name_guesses::number_in;
use reshardcheck_support::text::quoted;

const MOST_PATTERNS: usize = 10;
const MOST_RANGES: usize = 8;

/// Spells numbers with their runs joined, as in `0, 2-5`.
pub(crate) fn number_ranges(numbers: impl IntoIterator<Item = u64>, separator: &str) -> String {
    let mut runs: Vec<[u64; 2]> = Vec::new();
    for number in BTreeSet::from_iter(numbers) {
        match runs.last_mut() {
            Some([_, last]) if *last + 1 == number => *last = number,
            _ => runs.push([number, number]),
        }
    }
    let spelled = |&[first, last]: &[u64; 2]| match first == last {
        true => first.to_string(),
        false => format!("{first}-{last}"),
    };
    let mut shown: Vec<String> = runs.iter().take(MOST_RANGES).map(spelled).collect();
    if runs.len() > MOST_RANGES {
        shown.push("...".to_owned());
    }
    shown.join(separator)
}

/// Spells names that differ only in their numbers as one pattern, such as `"layers.{0-2}.up"`.
pub(crate) fn name_patterns(names: &[impl AsRef<str>]) -> String {
    let mut groups: BTreeMap<Vec<Option<&str>>, Vec<Vec<u64>>> = BTreeMap::new();
    for name in names {
        let components = name.as_ref().split('.');
        let words = components
            .clone()
            .map(|it| number_in(it).is_none().then_some(it));
        let numbers = components.filter_map(number_in).collect();
        groups.entry(words.collect()).or_default().push(numbers);
    }
    // The embedding and the head say more than one more pattern of the layers.
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(words, _)| words.contains(&None));
    let hidden: usize = groups
        .iter()
        .skip(MOST_PATTERNS)
        .map(|(_, it)| it.len())
        .sum();
    let shown = groups.iter().take(MOST_PATTERNS);
    let shown: Vec<String> = shown
        .map(|(words, numbers)| pattern(words, numbers))
        .collect();
    match hidden {
        0 => shown.join(", "),
        _ => format!("{} and {hidden} more", shown.join(", ")),
    }
}

fn pattern(words: &[Option<&str>], members: &[Vec<u64>]) -> String {
    let mut components = Vec::new();
    let mut position = 0;
    let mut combinations = 1usize;
    for word in words {
        if let Some(word) = word {
            components.push((*word).to_owned());
            continue;
        }
        let numbers: BTreeSet<u64> = members.iter().map(|it| it[position]).collect();
        position += 1;
        combinations = combinations.saturating_mul(numbers.len());
        components.push(match numbers.len() {
            1 => number_ranges(numbers, ","),
            _ => format!("{{{}}}", number_ranges(numbers, ",")),
        });
    }
    let pattern = quoted(&components.join("."));
    match combinations > members.len() {
        true => format!("{} of {pattern}", members.len()),
        false => pattern,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_in_numbers_are_one_pattern() {
        let names = ["l.0.up", "l.1.up", "l.2.up", "l.10.up", "l.1.down", "norm"];
        assert_eq!(
            name_patterns(&names),
            r#""norm", "l.1.down", "l.{0-2,10}.up""#
        );
    }

    #[test]
    fn a_pattern_does_not_claim_names_that_were_not_given() {
        assert_eq!(
            name_patterns(&["l.0.e.1", "l.1.e.0"]),
            r#"2 of "l.{0-1}.e.{0-1}""#
        );
    }
}
