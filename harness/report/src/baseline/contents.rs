//! Holds what a baseline expects, and works out its text after an update.

use std::collections::{BTreeMap, BTreeSet};

use reshardcheck_core::Digest;

use super::comparison::{BaselineComparison, Deviation};
use super::line::{BaselineLine, LineFault, Statement, spell_entry};
use crate::Verdict;

const INTRODUCTION: &str = "# Known results of a backend: a case id and its verdict on each line. Cases that are not listed must pass.";
const SEEN_NOTE: &str =
    "# Fingerprints of the cases that this file knows of. --update-baseline keeps them current.";

#[derive(Clone, Debug, Default)]
pub struct Baseline {
    /// The file's lines, except those that an update writes anew.
    lines: Vec<BaselineLine>,
    expected: BTreeMap<String, Verdict>,
    seen: BTreeSet<String>,
    uses_crlf: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("line {number}: {fault}")]
pub struct BadBaselineLine {
    number: usize,
    fault: LineFault,
}

fn fingerprint(id: &str) -> String {
    hex::encode(&Digest::of(id.as_bytes()).bytes()[..4])
}

impl Baseline {
    /// Parses a baseline in UTF-8, or in any other encoding that extends ASCII.
    pub fn parse(text: impl AsRef<[u8]>) -> Result<Self, BadBaselineLine> {
        let text = text.as_ref();
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let mut baseline = Self {
            uses_crlf: text.windows(2).any(|pair| pair == b"\r\n"),
            ..Self::default()
        };
        let lines = text
            .split(|&byte| byte == b'\n')
            .map(|line| line.strip_suffix(b"\r").unwrap_or(line))
            .flat_map(|line| line.split(|&byte| byte == b'\r'));
        for (number, line) in (1..).zip(lines) {
            BaselineLine::parse(line)
                .and_then(|line| baseline.add(line))
                .map_err(|fault| BadBaselineLine { number, fault })?;
        }
        while baseline.lines.pop_if(|line| is_blank(line)).is_some() {}
        Ok(baseline)
    }

    fn add(&mut self, line: BaselineLine) -> Result<(), LineFault> {
        match &line.statement {
            Statement::Nothing if line.comment == SEEN_NOTE.as_bytes() => return Ok(()),
            Statement::Nothing => {}
            Statement::Seen(fingerprints) => {
                self.seen.extend(fingerprints.iter().cloned());
                if line.comment.is_empty() {
                    return Ok(());
                }
            }
            Statement::Expects { id, verdict } => {
                let earlier = *self.expected.entry(id.clone()).or_insert(*verdict);
                if earlier != *verdict {
                    return Err(LineFault::Contradiction {
                        id: id.clone(),
                        earlier,
                        later: *verdict,
                    });
                }
            }
        }
        self.lines.push(line);
        Ok(())
    }

    /// Returns the listed ids that name no case and that no update has seen. They were probably mistyped.
    pub fn unknown_ids(&self, exists: impl Fn(&str) -> bool) -> Vec<String> {
        let is_unknown = |id: &&String| !exists(id) && !self.seen.contains(&fingerprint(id));
        self.expected.keys().filter(is_unknown).cloned().collect()
    }

    /// Returns the verdict on a case's line, if it has a line.
    pub fn expected(&self, id: &str) -> Option<Verdict> {
        self.expected.get(id).copied()
    }

    pub fn comparison(&self, id: &str, found: Verdict) -> BaselineComparison {
        let is_known = self.seen.is_empty() || self.seen.contains(&fingerprint(id));
        match self.expected(id).or(is_known.then_some(Verdict::Pass)) {
            Some(expected) if expected == found => BaselineComparison::AsExpected,
            None if !found.fails() => BaselineComparison::New,
            expected => BaselineComparison::Deviates(Deviation { expected, found }),
        }
    }

    /// Returns the file's new content. Cases without a result keep their lines, whatever corpus they belong to.
    pub(super) fn updated(self, results: &BTreeMap<&str, Verdict>) -> Vec<u8> {
        let listed = self
            .expected
            .iter()
            .map(|(id, &verdict)| (id.as_str(), verdict));
        let mut unwritten: BTreeMap<&str, Verdict> = listed.collect();
        unwritten.extend(results);
        let mut seen = self.seen.clone();
        seen.extend(unwritten.keys().map(|id| fingerprint(id)));
        unwritten.retain(|id, _| results.get(id) != Some(&Verdict::Pass));

        let mut lines: Vec<Vec<u8>> = Vec::new();
        if self.lines.is_empty() {
            lines.push(INTRODUCTION.into());
        }
        for line in &self.lines {
            if let Statement::Expects { id, .. } = &line.statement
                && let Some(verdict) = unwritten.remove(id.as_str())
            {
                lines.push(spell_entry(id, verdict, &line.comment));
            } else if is_blank(line) || !line.comment.is_empty() {
                lines.push(line.comment.clone());
            }
        }
        while lines.pop_if(|line| line.is_empty()).is_some() {}
        lines.extend(
            unwritten
                .iter()
                .map(|(id, &verdict)| spell_entry(id, verdict, &[])),
        );
        lines.extend([Vec::new(), SEEN_NOTE.into()]);
        // One line for each first digit, so that a new case changes one line.
        let seen: Vec<String> = seen.into_iter().collect();
        for group in seen.chunk_by(|a, b| a.chars().next() == b.chars().next()) {
            lines.push(format!("@seen {}", group.join(" ")).into());
        }
        lines.push(Vec::new());
        lines.join(if self.uses_crlf { &b"\r\n"[..] } else { b"\n" })
    }
}

fn is_blank(line: &BaselineLine) -> bool {
    line.statement == Statement::Nothing && line.comment.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn updated(text: &[u8], results: &[(&str, Verdict)]) -> Vec<u8> {
        let results = results.iter().copied().collect();
        Baseline::parse(text).unwrap().updated(&results)
    }

    #[test]
    fn an_update_changes_only_the_lines_of_its_cases() {
        let before =
            b"# caf\xe9\r\n\r\na wrong # \xfc\r\nb crashed # fixed\r\nelsewhere refused\r\n";
        let results = [
            ("a", Verdict::Refused),
            ("b", Verdict::Pass),
            ("c", Verdict::Wrong),
        ];
        let after = updated(before, &results);
        let expected = b"# caf\xe9\r\n\r\na refused  # \xfc\r\n# fixed\r\nelsewhere refused\r\nc wrong\r\n\r\n";
        assert!(after.starts_with(expected), "{}", after.escape_ascii());
        assert_eq!(updated(&after, &results), after);
    }

    #[test]
    fn fingerprints_tell_new_cases_from_passes_and_other_corpora_from_mistakes() {
        let mut text = updated(
            b"",
            &[("old", Verdict::Pass), ("elsewhere", Verdict::Wrong)],
        );
        text.extend(b"mistyped wrong\n");
        let baseline = Baseline::parse(text).unwrap();
        assert_eq!(
            baseline.comparison("old", Verdict::Pass),
            BaselineComparison::AsExpected
        );
        assert_eq!(
            baseline.comparison("new", Verdict::Unsupported),
            BaselineComparison::New
        );
        assert!(matches!(
            baseline.comparison("old", Verdict::Unsupported),
            BaselineComparison::Deviates(_)
        ));
        assert_eq!(baseline.unknown_ids(|_| false), ["mistyped"]);
    }

    #[test]
    fn a_contradiction_names_its_line() {
        let error = Baseline::parse("a wrong\r\n\ra Crashed").unwrap_err();
        assert_eq!(
            error.to_string(),
            "line 3: \"a\" is listed as both wrong and crashed"
        );
    }
}
