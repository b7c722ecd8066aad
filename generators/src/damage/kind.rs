//! Defines a kind of damage.

use reshardcheck_case::Expect;
use reshardcheck_core::Detail;

use crate::draft::Draft;

/// One way to damage a valid case, and the refusal that it must cause.
#[derive(Debug)]
pub(crate) struct Damage {
    pub(crate) name: &'static str,
    /// The first refusal that the damage causes.
    pub(crate) detail: Detail,
    /// The words that complete "Must be refused: " in the case's description.
    pub(crate) what: &'static str,
    /// Applies the damage, or returns `None` if the case has nothing for it to act on.
    pub(crate) apply: fn(&mut Draft) -> Option<()>,
}

pub(crate) const fn damage(
    name: &'static str,
    detail: Detail,
    what: &'static str,
    apply: fn(&mut Draft) -> Option<()>,
) -> Damage {
    Damage {
        name,
        detail,
        what,
        apply,
    }
}

impl Damage {
    pub(crate) fn expect(&self, control: &str) -> Expect {
        Expect {
            code: self.detail.code().to_owned(),
            detail: self.detail,
            control: control.to_owned(),
            stage: None,
        }
    }
}
