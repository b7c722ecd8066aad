//! Sorts verdicts by what they mean to someone who must decide whether to trust a backend.

use serde::Serialize;
use strum::VariantArray;

use crate::Verdict;

/// The categories of the results page, with the worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, VariantArray)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Category {
    Silent,
    Loud,
    Unnoticed,
    Unclean,
    Choice,
    Passed,
    NotJudged,
}

/// An entry of the legend.
#[derive(Serialize)]
pub(super) struct Term {
    pub(super) label: &'static str,
    pub(super) meaning: &'static str,
}

/// The legend's definitions of the words that the categories use.
pub(super) const TERMS: [Term; 4] = [
    Term {
        label: "Sound input",
        meaning: "A valid checkpoint. The output must be right, bit for bit.",
    },
    Term {
        label: "Damaged input",
        meaning: "A checkpoint with a gap, a lost file, copies that disagree or the like. It must be rejected.",
    },
    Term {
        label: "Control",
        meaning: "The sound twin of a damaged case. A rejection counts only from a backend that passes it.",
    },
    Term {
        label: "Not seen",
        meaning: "No judged case gave a wrong output. That says nothing of the cases that were not judged.",
    },
];

impl Category {
    /// Returns a verdict's category. It is never [`Self::Choice`], which only the notes on a library can establish.
    pub(super) fn of(verdict: Verdict, is_damaged: bool) -> Self {
        match verdict {
            Verdict::Pass => Self::Passed,
            Verdict::Unsupported | Verdict::Inconclusive => Self::NotJudged,
            Verdict::Wrong => Self::Silent,
            Verdict::Accepted => Self::Unnoticed,
            Verdict::Refused | Verdict::Crashed | Verdict::Timeout if is_damaged => Self::Unclean,
            Verdict::Refused | Verdict::Crashed | Verdict::Timeout => Self::Loud,
        }
    }

    /// Returns the words that follow a count in a narrow cell.
    pub(super) fn short(self) -> &'static str {
        match self {
            Self::Silent => "silently wrong",
            Self::Loud => "failed loudly",
            Self::Unnoticed => "unnoticed",
            Self::Unclean => "unclean",
            Self::Choice => "by choice",
            Self::Passed => "passed",
            Self::NotJudged => "not judged",
        }
    }

    pub(super) fn term(self) -> Term {
        match self {
            Self::Silent => Term {
                label: "Silent wrong output",
                meaning: "It reported success and its output is wrong, or it changed its source.",
            },
            Self::Loud => Term {
                label: "Loud failure on sound input",
                meaning: "It refused a sound checkpoint, crashed or hung. You would know.",
            },
            Self::Unnoticed => Term {
                label: "Damage not noticed",
                meaning: "It reported success on a damaged checkpoint, so the damage travels on.",
            },
            Self::Unclean => Term {
                label: "Unclean stop on damage",
                meaning: "A damaged checkpoint made it crash, hang or name the wrong fault.",
            },
            Self::Choice => Term {
                label: "Documented choice",
                meaning: "It fails the case by doing what its documentation says. Not a bug.",
            },
            Self::Passed => Term {
                label: "Passed",
                meaning: "Sound input came out right, or damaged input was rejected.",
            },
            Self::NotJudged => Term {
                label: "Not judged",
                meaning: "The backend cannot take the case, or does not pass its control. Never a pass.",
            },
        }
    }
}
