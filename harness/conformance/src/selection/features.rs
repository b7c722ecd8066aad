//! Selects cases by their features.

use std::collections::BTreeSet;

use reshardcheck_case::FEATURES;
use reshardcheck_core::{Detail, Dtype};
use reshardcheck_support::text::quoted;

#[derive(Clone, Debug, Default)]
pub struct FeatureFilter {
    /// A case must have all of these features.
    pub with: Vec<String>,
    /// Neither a case nor its control may have any of these features.
    pub without: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "no case has the feature {}; the features are dtype_NAME, the details of refusals, and {}",
    quoted(name),
    known.join(", ")
)]
pub struct UnknownFeature {
    name: String,
    known: Vec<String>,
}

impl FeatureFilter {
    pub fn admits(&self, features: &[String], of_control: &[String]) -> bool {
        let is_present = |name| features.contains(name) || of_control.contains(name);
        self.with.iter().all(|name| features.contains(name)) && !self.without.iter().any(is_present)
    }

    /// Refuses an unknown feature, since a mistyped name would silently change nothing. `labels` are the selected
    /// cases' features.
    pub fn check_names<'a>(
        &self,
        labels: impl Iterator<Item = &'a String>,
    ) -> Result<(), UnknownFeature> {
        let mut known: BTreeSet<&str> = labels.map(String::as_str).collect();
        known.extend(FEATURES.iter().map(|feature| feature.0));
        known.retain(|name| !is_dtype_or_detail(name));
        let mut named = self.with.iter().chain(&self.without);
        match named.find(|name| !known.contains(name.as_str()) && !is_dtype_or_detail(name)) {
            None => Ok(()),
            Some(name) => Err(UnknownFeature {
                name: name.clone(),
                known: known.into_iter().map(str::to_owned).collect(),
            }),
        }
    }
}

fn is_dtype_or_detail(name: &str) -> bool {
    name.strip_prefix("dtype_")
        .and_then(Dtype::from_name)
        .is_some()
        || Detail::from_name(name).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn a_case_needs_all_that_is_wanted_and_nothing_that_is_not() {
        let filter = FeatureFilter {
            with: names("flat padding"),
            without: names("replicas scalar"),
        };
        assert!(filter.admits(&names("flat merge padding"), &[]));
        assert!(!filter.admits(&names("flat merge"), &names("padding")));
        assert!(!filter.admits(&names("flat padding scalar"), &[]));
        assert!(!filter.admits(&names("flat padding"), &names("replicas")));
    }

    #[test]
    fn a_label_is_known_only_if_a_case_has_it() {
        let filter = FeatureFilter {
            with: names("ours dtype_int8 coverage_gap"),
            without: Vec::new(),
        };
        assert!(filter.check_names(names("ours").iter()).is_ok());
        assert_eq!(filter.check_names([].iter()).unwrap_err().name, "ours");
    }
}
