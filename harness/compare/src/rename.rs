//! Parses and applies `--rename REGEX=TEXT`.

use std::fmt;
use std::str::FromStr;

use regex_lite::Regex;

/// A rule that replaces every match of a pattern in a tensor's name.
#[derive(Clone, Debug)]
pub struct Rename {
    pattern: Regex,
    /// The replacement as the user wrote it.
    text: String,
    /// The replacement in the syntax of the regex crate.
    replacement: String,
}

#[derive(Debug, thiserror::Error)]
pub enum RenameError {
    #[error("write it as REGEX=TEXT, such as '^model\\.='")]
    NoEqualsSign,
    #[error("the pattern before = is empty; '^=TEXT' puts TEXT before each name")]
    EmptyPattern,
    #[error("{0}")]
    BadPattern(#[from] regex_lite::Error),
    #[error("the pattern has no group {0}")]
    NoSuchGroup(String),
}

impl Rename {
    /// Returns `name` after each of `renames` has been applied in turn.
    pub fn apply_all(renames: &[Self], name: &str) -> String {
        let mut name = name.to_owned();
        for rename in renames {
            name = rename.apply(&name);
        }
        name
    }

    pub fn apply(&self, name: &str) -> String {
        self.pattern
            .replace_all(name, &self.replacement)
            .into_owned()
    }

    /// Returns the flag that asks for this rule, quoted for a shell.
    pub fn as_flag(&self) -> String {
        format!("--rename '{}'", self.to_string().replace('\'', "'\\''"))
    }
}

impl FromStr for Rename {
    type Err = RenameError;

    fn from_str(rule: &str) -> Result<Self, RenameError> {
        let (pattern, text) = rule.rsplit_once('=').ok_or(RenameError::NoEqualsSign)?;
        if pattern.is_empty() {
            return Err(RenameError::EmptyPattern);
        }
        let pattern = Regex::new(pattern)?;
        Ok(Self {
            replacement: replacement_of(text, &pattern)?,
            text: text.to_owned(),
            pattern,
        })
    }
}

/// Translates a replacement for the regex crate. Groups may be written as in Python and sed (`\1`)
/// or as in Rust (`$1`, `${name}`). Left to itself, the crate would insert nothing for a group that
/// does not exist, and would read `$1_a` as one name.
fn replacement_of(text: &str, pattern: &Regex) -> Result<String, RenameError> {
    let special = Regex::new(r"[\\$](\d+)|\$\{(\w+)\}|\\g<(\w+)>|\\(\W)|\$\$?")?;
    let mut replacement = String::new();
    let mut copied = 0;
    for found in special.captures_iter(text) {
        let whole = found.get(0).expect("a match has a whole");
        replacement += &text[copied..whole.start()];
        copied = whole.end();
        match (1..=3).find_map(|number| found.get(number)) {
            Some(group) if has_group(pattern, group.as_str()) => {
                replacement += &format!("${{{}}}", group.as_str());
            }
            Some(group) => return Err(RenameError::NoSuchGroup(group.as_str().to_owned())),
            None => {
                let literal = found.get(4).map_or("$", |escaped| escaped.as_str());
                replacement += &literal.replace('$', "$$");
            }
        }
    }
    Ok(replacement + &text[copied..])
}

fn has_group(pattern: &Regex, group: &str) -> bool {
    match group.parse::<usize>() {
        Ok(number) => number < pattern.captures_len(),
        Err(_) => pattern.capture_names().any(|name| name == Some(group)),
    }
}

impl fmt::Display for Rename {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", self.pattern, self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn renamed(rule: &str, name: &str) -> String {
        rule.parse::<Rename>().unwrap().apply(name)
    }

    #[test]
    fn every_match_is_replaced() {
        assert_eq!(renamed(r"^model\.=", "model.model.w"), "model.w");
        assert_eq!(renamed(r"_wrapped\.=", "_wrapped.a._wrapped.b"), "a.b");
        assert_eq!(renamed("^=module.", "w"), "module.w");
    }

    #[test]
    fn groups_are_written_as_in_python_or_in_rust() {
        for text in [r"\1_x", "$1_x", "${1}_x", "${n}_x", r"\g<n>_x"] {
            assert_eq!(renamed(&format!(r"h\.(?<n>\d+)={text}"), "h.12"), "12_x");
        }
        assert_eq!(renamed(r"a=b\.$c", "a"), "b.$c");
    }

    #[test]
    fn a_bad_rule_says_what_is_wrong() {
        let why = |rule: &str| rule.parse::<Rename>().unwrap_err().to_string();
        assert!(why("model.").contains("REGEX=TEXT"));
        assert!(why("=x").contains("empty"));
        assert!(why("(=x").contains("group"));
        assert!(why(r"(a)=\2").contains("no group 2"));
    }
}
