//! Defines a faulty backend as the sound resharder with one stage replaced. Each function here is
//! named after the stage that it replaces.

use reshardcheck_core::Piece;

use crate::loaded_job::{Array, Arrays, FragmentValues, LoadedJob, Output};
use crate::resharder::{Resharder, SOUND};

pub(crate) struct Fault {
    pub(crate) name: &'static str,
    pub(crate) resharder: Resharder,
    /// The link to a public description of a bug of this kind.
    pub(crate) report: Option<&'static str>,
    /// A case that catches the fault, if no small case of the default run can. Larger cases are too
    /// slow to run against every fault.
    pub(crate) catching_case: Option<&'static str>,
}

impl Fault {
    const fn new(name: &'static str, resharder: Resharder) -> Self {
        Self {
            name,
            resharder,
            report: None,
            catching_case: None,
        }
    }

    pub(crate) const fn reported(self, link: &'static str) -> Self {
        Self {
            report: Some(link),
            ..self
        }
    }

    pub(crate) const fn caught_by(self, case: &'static str) -> Self {
        Self {
            catching_case: Some(case),
            ..self
        }
    }
}

pub(crate) const fn raises(name: &'static str, raises: fn(&LoadedJob) -> bool) -> Fault {
    Fault::new(name, Resharder { raises, ..SOUND })
}

pub(crate) const fn on_load(name: &'static str, on_load: fn(&mut LoadedJob)) -> Fault {
    Fault::new(name, Resharder { on_load, ..SOUND })
}

pub(crate) const fn payload_is_sound(
    name: &'static str,
    payload_is_sound: fn(&Piece, Option<&Array>) -> bool,
) -> Fault {
    Fault::new(
        name,
        Resharder {
            payload_is_sound,
            ..SOUND
        },
    )
}

pub(crate) const fn replicas_agree(
    name: &'static str,
    replicas_agree: fn(&[&FragmentValues]) -> bool,
) -> Fault {
    Fault::new(
        name,
        Resharder {
            replicas_agree,
            ..SOUND
        },
    )
}

pub(crate) const fn is_tiled(name: &'static str, is_tiled: fn(&[&Piece]) -> bool) -> Fault {
    Fault::new(name, Resharder { is_tiled, ..SOUND })
}

pub(crate) const fn ties_agree(name: &'static str, ties_agree: fn(&[&Array]) -> bool) -> Fault {
    Fault::new(
        name,
        Resharder {
            ties_agree,
            ..SOUND
        },
    )
}

pub(crate) const fn on_plan(name: &'static str, on_plan: fn(&mut LoadedJob)) -> Fault {
    Fault::new(name, Resharder { on_plan, ..SOUND })
}

pub(crate) const fn on_parts(name: &'static str, on_parts: fn(&mut Vec<FragmentValues>)) -> Fault {
    Fault::new(name, Resharder { on_parts, ..SOUND })
}

pub(crate) const fn on_tensors(
    name: &'static str,
    on_tensors: fn(&LoadedJob, &mut Arrays),
) -> Fault {
    Fault::new(
        name,
        Resharder {
            on_tensors,
            ..SOUND
        },
    )
}

pub(crate) const fn on_output(name: &'static str, on_output: fn(&LoadedJob, &mut Output)) -> Fault {
    Fault::new(name, Resharder { on_output, ..SOUND })
}
