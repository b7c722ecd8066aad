//! Ways to damage a valid case so that it must be refused.

pub(crate) mod data;
mod edit;
pub(crate) mod manifest;

use reshardcheck_format::{Detail, Expect};

use crate::draft::Draft;

#[derive(Debug)]
pub(crate) struct Damage {
    pub(crate) name: &'static str,
    /// The first refusal that it causes.
    pub(crate) detail: Detail,
    /// Completes "Must be refused: ".
    pub(crate) what: &'static str,
    /// `None` if the case has nothing for it to act on.
    apply: fn(&mut Draft) -> Option<()>,
}

const fn damage(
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
    pub(crate) fn named(name: &str) -> &'static Self {
        data::ALL
            .iter()
            .find(|damage| damage.name == name)
            .unwrap_or_else(|| panic!("the catalog names no damage {name}"))
    }

    pub(crate) fn inflict(&self, draft: &mut Draft, control: &str) -> Option<()> {
        let (code, control) = (self.detail.code().to_owned(), control.to_owned());
        draft.case.expect = Some(Expect {
            code,
            detail: self.detail,
            control,
            stage: None,
        });
        (self.apply)(draft)
    }
}
