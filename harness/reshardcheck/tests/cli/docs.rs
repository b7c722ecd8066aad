//! The README's counts and the docs' links, held to their sources.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use regex_lite::Regex;
use reshardcheck_case::Suite;
use reshardcheck_generators::catalog;

use crate::repository;

/// The numbers that a pattern captures in a file, wherever its lines are broken.
#[track_caller]
fn numbers(file: &str, pattern: &str) -> Vec<usize> {
    let text = fs::read_to_string(repository(file)).unwrap();
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    let pattern = Regex::new(&pattern.replace('#', "([0-9,]+)")).unwrap();
    let Some(found) = pattern.captures(&text) else {
        panic!("{file} does not say {pattern}");
    };
    let groups = found.iter().skip(1).flatten();
    groups
        .map(|group| group.as_str().replace(',', "").parse().unwrap())
        .collect()
}

#[test]
fn the_readme_counts_the_cases_and_the_adapters() {
    let suites: Vec<Suite> = catalog().iter().map(|recipe| recipe.suite()).collect();
    let count = |wanted: &[Suite]| suites.iter().filter(|suite| wanted.contains(suite)).count();
    assert_eq!(
        numbers(
            "README.md",
            "your resharder # cases .* your converter # cases"
        ),
        [
            count(&[Suite::Exact, Suite::Refuse]),
            count(&[Suite::Models])
        ]
    );
    assert_eq!(
        numbers("README.md", "# adapters run"),
        [reshardcheck_python::adapters().len()]
    );
}

#[test]
fn the_readme_counts_the_bugs_and_the_faults() {
    let bugs = "# distinct bugs on sound input, # of them silent";
    assert_eq!(
        numbers("README.md", bugs),
        numbers("docs/library-bugs.md", bugs)
    );
    assert_eq!(
        numbers(
            "README.md",
            "Of the # .faulty resharders.* the default run catches #"
        ),
        numbers(
            "reports/faulty-backends.snap",
            "# faulty backends: the default run catches #, "
        )
    );
    assert_eq!(
        numbers(
            "README.md",
            "all # faulty converters with wrong tensors, and all # whose tensors are right"
        ),
        numbers(
            "reports/faulty-converters.snap",
            "# converters with wrong tensors.* # converters with right tensors"
        )
    );
}

/// As GitHub makes them from headings.
fn anchors(page: &Path) -> BTreeSet<String> {
    let text = fs::read_to_string(page).unwrap();
    let headings = text.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let title = heading.trim_start_matches('#').trim().to_lowercase();
        let kept = title.replace(
            |letter: char| !letter.is_alphanumeric() && !" -_".contains(letter),
            "",
        );
        kept.replace(' ', "-")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_between_the_docs_leads_somewhere() {
    let docs = repository("docs").read_dir().unwrap();
    let pages = docs
        .map(|entry| entry.unwrap().path())
        .chain([repository("README.md")]);
    let link = Regex::new(r"\]\(([\w./-]*)(?:#([\w-]+))?\)").unwrap();
    let mut broken = Vec::new();
    for page in pages.filter(|page| page.extension().is_some_and(|end| end == "md")) {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = match &found[1] {
                "" => page.clone(),
                path => page.with_file_name(path),
            };
            let has_anchor = |anchor: regex_lite::Match| anchors(&target).contains(anchor.as_str());
            if !target.exists() || !found.get(2).is_none_or(has_anchor) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
