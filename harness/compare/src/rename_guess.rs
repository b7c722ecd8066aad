//! Works out which `--rename` rules would make two sets of tensor names agree.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::Rename;

const MOST_RULES: usize = 4;
/// To find a rule, this many lost names are each tried against this many found names.
const TRIES: usize = 4;

/// The tensor names of two sides that do not agree.
pub struct NameMismatch<'a> {
    /// The names that were expected and are absent.
    pub lost: Vec<&'a str>,
    /// The names that are present and were not expected.
    pub found: Vec<&'a str>,
    /// The names that are on both sides, which a rule must leave alone.
    pub kept: Vec<&'a str>,
}

/// The numbers of dotted words that two names share at each end. A word that could count for both
/// ends counts for `end`.
#[derive(Clone, Copy)]
struct SharedWords {
    start: usize,
    end: usize,
}

impl NameMismatch<'_> {
    /// Returns rules that each turn some lost names into found names. `is_pair` decides whether a
    /// lost name and a found name are the same tensor.
    pub fn guess(&self, mut is_pair: impl FnMut(&str, &str) -> bool) -> Vec<Rename> {
        let mut rules = Vec::new();
        let mut lost = self.lost.clone();
        let mut found: BTreeSet<&str> = self.found.iter().copied().collect();
        let mut kept = self.kept.clone();
        while rules.len() < MOST_RULES {
            let rule = lost.iter().take(TRIES).find_map(|&name| {
                let current = Rename::apply_all(&rules, name);
                let other = most_alike(&current, &found).find(|other| is_pair(name, other))?;
                rule_between(&current, other, &kept)
            });
            let Some(rule) = rule else {
                break;
            };
            rules.push(rule);
            lost.retain(|name| {
                let met = found.take(&*Rename::apply_all(&rules, name));
                kept.extend(met);
                met.is_none()
            });
        }
        rules
    }
}

fn shared_words(a: &str, b: &str) -> SharedWords {
    let end = a
        .rsplit('.')
        .zip(b.rsplit('.'))
        .take_while(|(a, b)| a == b)
        .count();
    let start = a
        .split('.')
        .zip(b.split('.'))
        .take_while(|(a, b)| a == b)
        .count();
    let fewest = a.split('.').count().min(b.split('.').count());
    SharedWords {
        start: start.min(fewest - end),
        end,
    }
}

fn most_alike<'n>(
    name: &str,
    others: &BTreeSet<&'n str>,
) -> impl Iterator<Item = &'n str> + use<'n> {
    let scored = others.iter().map(|&other| {
        let shared = shared_words(name, other);
        (Reverse(shared.start + shared.end), other)
    });
    let mut alike: Vec<_> = scored.filter(|(score, _)| score.0 > 0).collect();
    alike.sort_unstable();
    alike.into_iter().take(TRIES).map(|(_, other)| other)
}

/// Returns the shortest rule that turns `from` into `to` and changes no name in `kept`.
fn rule_between(from: &str, to: &str, kept: &[&str]) -> Option<Rename> {
    let shared = shared_words(from, to);
    let narrowed = (0..=shared.end)
        .rev()
        .map(|end| SharedWords { end, ..shared });
    narrowed
        .filter_map(|shared| rule_for_middle(from, to, shared))
        .find(|rule| rule.apply(from) == to && kept.iter().all(|&name| rule.apply(name) == name))
}

fn rule_for_middle(from: &str, to: &str, shared: SharedWords) -> Option<Rename> {
    let middle = |name: &str| {
        let words: Vec<&str> = name.split('.').collect();
        // An empty word at either end adds the dot between the middle and the shared words.
        let mut middle = words[shared.start..words.len() - shared.end].to_vec();
        if shared.start > 0 {
            middle.insert(0, "");
        }
        if shared.end > 0 {
            middle.push("");
        }
        middle.join(".")
    };
    let start = if shared.start == 0 { "^" } else { "" };
    let end = if shared.end == 0 { "$" } else { "" };
    let pattern = regex_lite::escape(&middle(from));
    format!("{start}{pattern}{end}={}", middle(to)).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guessed(lost: &[&str], found: &[&str], kept: &[&str]) -> Vec<String> {
        let mismatch = NameMismatch {
            lost: lost.to_vec(),
            found: found.to_vec(),
            kept: kept.to_vec(),
        };
        mismatch
            .guess(|_, _| true)
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    #[test]
    fn prefixes_middles_and_ends_are_found() {
        assert_eq!(
            guessed(&["model.a.w", "model.b.w"], &["b.w", "a.w"], &[]),
            [r"^model\.="]
        );
        assert_eq!(guessed(&["w"], &["module.w"], &[]), ["^=module."]);
        assert_eq!(
            guessed(&["h.0._wrapped.w"], &["h.0.w"], &[]),
            [r"\._wrapped\.=."]
        );
        assert_eq!(
            guessed(&["norm.gamma"], &["norm.weight"], &[]),
            [r"\.gamma$=.weight"]
        );
        assert!(guessed(&["a"], &["b"], &[]).is_empty());
    }

    #[test]
    fn names_that_already_agree_are_left_alone() {
        let rules = guessed(
            &["h.0.w", "h.1.w"],
            &["model.h.0.w", "model.h.1.w"],
            &["head.w"],
        );
        assert_eq!(rules, [r"^h\.=model.h."]);
    }
}
