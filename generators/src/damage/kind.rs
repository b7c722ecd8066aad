//! One kind of damage.

use reshardcheck_case::Expect;
use reshardcheck_core::Detail;

use crate::draft::Draft;

#[derive(Debug)]
pub(crate) struct Damage {
    pub(crate) name: &'static str,
    /// The first refusal that it causes.
    pub(crate) detail: Detail,
    /// Completes "Must be refused: ".
    pub(crate) what: &'static str,
    /// `None` if the case has nothing for it to act on.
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
