//! A file of known failures, which a run is held to.
//!
//! Each line is a case id and its verdict, or a comment. `@seen` lines have a fingerprint of every case
//! that existed when the file was written; that is how an unlisted new case is told from an unlisted pass.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use reshardcheck_format::{Digest, Error};
use reshardcheck_support::files::write_atomically;
use reshardcheck_support::text::{decode, quoted};

use crate::report::{CaseReport, Verdict};

const INTRODUCTION: &str = "# Known results of a backend: a case id and its verdict on each line. Cases that are not listed must pass.";
const SEEN_NOTE: &str =
    "# Fingerprints of the cases that this file knows of. --update-baseline keeps them current.";

#[derive(Clone, Debug)]
enum Line {
    Other(String),
    Entry { id: String, comment: String },
}

#[derive(Clone, Debug, Default)]
pub struct Baseline {
    lines: Vec<Line>,
    verdicts: BTreeMap<String, Verdict>,
    seen: BTreeSet<String>,
    uses_crlf: bool,
}

/// How a case's verdict stands to the baseline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    AsExpected,
    /// The case is newer than the baseline, and does not fail.
    New,
    /// It fails the run, for this reason.
    Deviates(String),
}

/// How a verdict shows to a test runner, with a headline where it is no pass.
pub enum TestResult {
    Passed,
    Unsupported,
    KnownFailure(String),
    Failed(String),
}

impl TestResult {
    /// The failure of an id that the baseline has and the corpus has not.
    pub const UNKNOWN_ID: &str = "unknown id: the baseline names a case that does not exist";

    /// `standing` is `None` without a baseline.
    pub fn of(verdict: Verdict, standing: Option<Standing>) -> Self {
        match (standing, verdict) {
            (Some(Standing::Deviates(how)), _) => Self::Failed(how),
            (_, Verdict::Pass) => Self::Passed,
            (_, Verdict::Unsupported) => Self::Unsupported,
            (Some(_), _) => Self::KnownFailure(format!("known failure: {verdict}")),
            (None, _) => Self::Failed(verdict.to_string()),
        }
    }
}

fn fingerprint(id: &str) -> String {
    Digest::of(id.as_bytes()).bytes()[..4]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

impl Baseline {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let bytes = fs::read(path).map_err(Error::io("read the baseline", path))?;
        // What is not Unicode was most likely saved by a Western European editor, and is in a comment.
        let text = decode(bytes.clone())
            .unwrap_or_else(|_| bytes.iter().copied().map(char::from).collect());
        Self::parse(&text)
            .map_err(|why| Error::Failed(format!("baseline {}: {why}", path.display())))
    }

    /// An empty baseline if there is no such file.
    pub fn read_or_new(path: &Path) -> Result<Self, Error> {
        if path.exists() {
            Self::read(path)
        } else {
            Ok(Self::default())
        }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let mut baseline = Self {
            uses_crlf: text.contains("\r\n"),
            ..Self::default()
        };
        let text = text
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            .replace(['\u{feff}', '\u{200b}'], "");
        for (number, line) in (1..).zip(text.trim_end_matches('\u{1a}').lines()) {
            baseline
                .parse_line(line)
                .map_err(|why| format!("line {number}: {why}"))?;
        }
        Ok(baseline)
    }

    fn parse_line(&mut self, line: &str) -> Result<(), String> {
        let text = line.trim();
        if text.is_empty() || text.starts_with('#') {
            self.lines
                .extend((text != SEEN_NOTE).then(|| Line::Other(line.trim_end().to_owned())));
            return Ok(());
        }
        let (id, rest) = split_id(text)?;
        let (words, comment) = rest.find('#').map_or((rest, ""), |at| rest.split_at(at));
        if text.starts_with("@seen") && id == "@seen" {
            self.seen
                .extend(words.split_whitespace().map(str::to_lowercase));
            self.lines
                .extend((!comment.is_empty()).then(|| Line::Other(comment.to_owned())));
            return Ok(());
        }
        let name = words.trim().to_lowercase();
        let Some(&verdict) = Verdict::ALL.iter().find(|verdict| verdict.name() == name) else {
            let known = Verdict::ALL.map(Verdict::name).join(", ");
            return Err(format!(
                "{} is followed by {}, not by one of the verdicts {known}",
                quoted(&id),
                quoted(words.trim())
            ));
        };
        match self.verdicts.insert(id.clone(), verdict) {
            Some(earlier) if earlier != verdict => Err(format!(
                "{} is listed as both {earlier} and {verdict}",
                quoted(&id)
            )),
            _ => {
                self.lines.push(Line::Entry {
                    id,
                    comment: comment.to_owned(),
                });
                Ok(())
            }
        }
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.verdicts.keys().map(String::as_str)
    }

    pub fn standing(&self, id: &str, verdict: Verdict) -> Standing {
        let listed = self.verdicts.get(id).copied();
        let is_new =
            listed.is_none() && !self.seen.is_empty() && !self.seen.contains(&fingerprint(id));
        Standing::Deviates(match (listed.unwrap_or(Verdict::Pass), verdict) {
            _ if is_new && !verdict.fails() => return Standing::New,
            _ if is_new => format!("new case, not in the baseline yet: {verdict}"),
            (expected, _) if expected == verdict => return Standing::AsExpected,
            (expected, Verdict::Pass) => format!("unexpected pass: the baseline says {expected}"),
            (Verdict::Pass, Verdict::Unsupported) => "a pass became unsupported".to_owned(),
            (Verdict::Pass, _) => format!("new failure: {verdict}"),
            (expected, _) => format!("changed verdict: {expected} became {verdict}"),
        })
    }

    /// Rewrites the file with these results. Cases that were not run keep their lines if they still exist.
    pub fn update(
        self,
        path: &Path,
        results: &[CaseReport],
        exists: impl Fn(&str) -> bool,
    ) -> Result<(), Error> {
        Ok(write_atomically(
            path,
            self.updated(results, exists).as_bytes(),
        )?)
    }

    fn updated(mut self, results: &[CaseReport], exists: impl Fn(&str) -> bool) -> String {
        self.verdicts.retain(|id, _| exists(id));
        for result in results {
            self.seen.insert(fingerprint(&result.id));
            match result.verdict {
                Verdict::Pass => self.verdicts.remove(&result.id),
                verdict => self.verdicts.insert(result.id.clone(), verdict),
            };
        }
        let mut lines = if self.lines.is_empty() {
            vec![INTRODUCTION.to_owned()]
        } else {
            Vec::new()
        };
        for line in self.lines {
            lines.extend(match line {
                Line::Other(text) => Some(text),
                Line::Entry { id, comment } => match self.verdicts.remove(&id) {
                    Some(verdict) => Some(
                        format!("{} {verdict}  {comment}", spelled(&id))
                            .trim_end()
                            .to_owned(),
                    ),
                    None => Some(comment).filter(|comment| !comment.is_empty()),
                },
            });
        }
        while lines.pop_if(|line| line.is_empty()).is_some() {}
        lines.extend(
            self.verdicts
                .iter()
                .map(|(id, verdict)| format!("{} {verdict}", spelled(id))),
        );
        lines.extend([String::new(), SEEN_NOTE.to_owned()]);
        // One line for each first digit, so that a new case changes one line.
        let seen: Vec<&str> = self.seen.iter().map(String::as_str).collect();
        lines.extend(
            seen.chunk_by(|a, b| a.chars().next() == b.chars().next())
                .map(|line| format!("@seen {}", line.join(" "))),
        );
        lines
            .iter()
            .flat_map(|line| [line.as_str(), if self.uses_crlf { "\r\n" } else { "\n" }])
            .collect()
    }
}

/// An id is a bare word, or a JSON string.
fn split_id(text: &str) -> Result<(String, &str), String> {
    if !text.starts_with('"') {
        let (id, rest) = text.split_at(text.find(char::is_whitespace).unwrap_or(text.len()));
        return Ok((id.to_owned(), rest));
    }
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    match strings.next() {
        Some(Ok(id)) => Ok((id, &text[strings.byte_offset()..])),
        _ => Err("a quoted id is not a valid JSON string".to_owned()),
    }
}

fn spelled(id: &str) -> String {
    match id
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_./".contains(&byte))
    {
        true => id.to_owned(),
        false => String::from_utf8_lossy(&reshardcheck_format::to_compact_json(&id)).into_owned(),
    }
}
