//! Brings a report that an earlier release wrote up to date. No other code knows how such reports differ.

use serde_json::Value;

/// Stands in a rerun command for the flags that a report does not have. A shell reads it as a comment.
const UNKNOWN_BACKEND_FLAGS: &str = "# and the backend's flags, which this report does not have";

/// Fills in the fields that the first release did not write. Anything malformed is left for the parser to name.
pub(crate) fn upgrade(report: &mut Value) {
    let Some(report) = report.as_object_mut() else {
        return;
    };
    report
        .entry("backend_flags")
        .or_insert(UNKNOWN_BACKEND_FLAGS.into());

    let Some(cases) = report.get_mut("cases").and_then(Value::as_array_mut) else {
        return;
    };
    for case in cases {
        // The first release had damaged cases in these two suites only, and so did not mark them.
        if case["suite"] == "refuse" || case["suite"] == "manifest" {
            case["damaged"] = true.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_releases_report_gains_its_missing_fields() {
        let mut report =
            json!({"cases": [{"suite": "exact"}, {"suite": "refuse"}, {"suite": "manifest"}, 7]});
        upgrade(&mut report);
        let expected = json!({
            "backend_flags": UNKNOWN_BACKEND_FLAGS,
            "cases": [
                {"suite": "exact"},
                {"suite": "refuse", "damaged": true},
                {"suite": "manifest", "damaged": true},
                7,
            ],
        });
        assert_eq!(report, expected);
    }

    #[test]
    fn a_current_report_stays_as_it_is() {
        let current = json!({"backend_flags": "", "cases": [{"suite": "models", "damaged": true}]});
        let mut upgraded = current.clone();
        upgrade(&mut upgraded);
        assert_eq!(upgraded, current);
    }
}
