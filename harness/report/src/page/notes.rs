//! Reads what is known about the real libraries: what each adapter drives, and why its cases fail.

use std::collections::BTreeMap;

use globset::{Glob, GlobSet};
use serde::{Deserialize, Serialize};

use super::category::Category;

/// The content of the adapters' `findings.json`.
#[derive(Debug, Default)]
pub struct LibraryNotes {
    adapters: BTreeMap<String, AdapterNotes>,
}

#[derive(Debug, thiserror::Error)]
pub enum NotesError {
    #[error("the adapters' findings are malformed: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("the adapters' findings have a bad pattern: {0}")]
    BadGlob(#[from] globset::Error),
    #[error("the adapters' findings do not describe the cause {0}")]
    UnknownCause(String),
}

#[derive(Debug)]
struct AdapterNotes {
    drives: String,
    causes: Vec<KnownCause>,
    unshown_bugs: Vec<UnshownBug>,
}

/// A bug that has been reproduced in an adapter's library, but that no case can show.
#[derive(Debug, Serialize)]
pub(super) struct UnshownBug {
    pub(super) title: String,
    pub(super) link: String,
    pub(super) category: Category,
}

/// An entry of `library-bugs.md`, and the cases that one adapter fails for it.
#[derive(Debug)]
pub(super) struct KnownCause {
    pub(super) title: String,
    pub(super) link: String,
    pub(super) category: Category,
    cases: GlobSet,
}

#[derive(Deserialize)]
struct FindingsFile {
    adapters: BTreeMap<String, AdapterRecord>,
    causes: BTreeMap<String, CauseRecord>,
}

#[derive(Deserialize)]
struct AdapterRecord {
    drives: String,
    /// Maps each cause to the patterns of the case ids that fail for it.
    #[serde(default)]
    failures: BTreeMap<String, Vec<String>>,
    /// The causes that are known in the library, and that no case shows.
    #[serde(default)]
    without_cases: Vec<String>,
}

#[derive(Deserialize)]
struct CauseRecord {
    title: String,
    anchor: String,
    kind: CauseKind,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum CauseKind {
    Silent,
    Loud,
    Unnoticed,
    Accident,
    Choice,
}

impl LibraryNotes {
    /// Parses the findings. `bugs_page` is the address that links to `library-bugs.md` should have.
    pub fn parse(findings: &str, bugs_page: &str) -> Result<Self, NotesError> {
        let file: FindingsFile = serde_json::from_str(findings)?;
        let mut adapters = BTreeMap::new();
        for (
            name,
            AdapterRecord {
                drives,
                failures,
                without_cases,
            },
        ) in file.adapters
        {
            let mut causes = Vec::new();
            for (id, globs) in failures {
                let record = file.causes.get(&id).ok_or(NotesError::UnknownCause(id))?;
                causes.push(KnownCause::new(record, &globs, bugs_page)?);
            }
            let mut unshown_bugs = Vec::new();
            for id in without_cases {
                let record = file.causes.get(&id).ok_or(NotesError::UnknownCause(id))?;
                let KnownCause {
                    title,
                    link,
                    category,
                    ..
                } = KnownCause::new(record, &[], bugs_page)?;
                unshown_bugs.push(UnshownBug {
                    title,
                    link,
                    category,
                });
            }
            adapters.insert(
                name,
                AdapterNotes {
                    drives,
                    causes,
                    unshown_bugs,
                },
            );
        }
        Ok(Self { adapters })
    }

    pub(super) fn unshown_bugs(&self, backend: &str) -> &[UnshownBug] {
        self.adapters
            .get(backend)
            .map_or(&[], |adapter| &adapter.unshown_bugs)
    }

    pub(super) fn drives(&self, backend: &str) -> Option<&str> {
        Some(&self.adapters.get(backend)?.drives)
    }

    /// Returns the known cause of a failure. The category must fit, since another version may fail the case in another
    /// way.
    pub(super) fn cause(&self, backend: &str, case: &str, found: Category) -> Option<&KnownCause> {
        let fits = |cause: &&KnownCause| match (cause.category, found) {
            // What crashes on a sound case crashes on its damaged twin too.
            (Category::Choice, _) | (Category::Loud, Category::Unclean) => true,
            (known, found) => known == found,
        };
        let causes = &self.adapters.get(backend)?.causes;
        causes
            .iter()
            .filter(fits)
            .find(|cause| cause.cases.is_match(case))
    }
}

impl KnownCause {
    fn new(record: &CauseRecord, globs: &[String], bugs_page: &str) -> Result<Self, NotesError> {
        let mut cases = GlobSet::builder();
        for glob in globs {
            cases.add(Glob::new(glob)?);
        }
        Ok(Self {
            title: record.title.clone(),
            link: format!("{bugs_page}#{}", record.anchor),
            category: match record.kind {
                CauseKind::Silent => Category::Silent,
                CauseKind::Loud => Category::Loud,
                CauseKind::Unnoticed => Category::Unnoticed,
                CauseKind::Accident => Category::Unclean,
                CauseKind::Choice => Category::Choice,
            },
            cases: cases.build()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FINDINGS: &str = r#"{
        "adapters": {"lib": {"drives": "Its loader.", "failures": {"a": ["scalar*"], "b": ["bad-x"]}}},
        "causes": {
            "a": {"title": "Scalars fail", "anchor": "scalars-fail", "kind": "loud"},
            "b": {"title": "The last wins", "anchor": "choices", "kind": "choice"}
        }
    }"#;

    #[test]
    fn a_cause_takes_only_its_own_backend_cases_and_kind_of_failure() {
        let notes = LibraryNotes::parse(FINDINGS, "bugs.md").unwrap();
        let link = |backend, case, found| Some(notes.cause(backend, case, found)?.link.as_str());
        assert_eq!(
            link("lib", "scalar-2", Category::Loud),
            Some("bugs.md#scalars-fail")
        );
        assert_eq!(
            link("lib", "bad-x", Category::Unnoticed),
            Some("bugs.md#choices")
        );
        assert_eq!(
            link("lib", "scalar-damaged", Category::Unclean),
            Some("bugs.md#scalars-fail")
        );
        assert_eq!(link("lib", "scalar-2", Category::Silent), None);
        assert_eq!(link("lib", "vector", Category::Loud), None);
        assert_eq!(link("other", "scalar-2", Category::Loud), None);
    }

    #[test]
    fn a_cause_without_a_description_is_an_error() {
        let findings = FINDINGS.replace(r#""b": ["#, r#""c": ["#);
        let error = LibraryNotes::parse(&findings, "").unwrap_err();
        assert!(matches!(error, NotesError::UnknownCause(id) if id == "c"));
    }
}
