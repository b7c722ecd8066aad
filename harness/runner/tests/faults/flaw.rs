//! A faulty backend: the sound model with one stage replaced. Each function here is named after that stage.

use reshardcheck_core::Piece;

use crate::model::{SOUND, Stages};
use crate::work::{Array, Arrays, Output, Portion, Work};

pub(crate) struct Fault {
    pub(crate) name: &'static str,
    pub(crate) model: Stages,
    /// Where a bug of this kind is described in public.
    pub(crate) report: Option<&'static str>,
    /// A case that catches it, for a fault that no small case of the default run can. Every fault meets all of
    /// those, but the others are too slow for that.
    pub(crate) witness: Option<&'static str>,
}

impl Fault {
    const fn new(name: &'static str, model: Stages) -> Self {
        Self {
            name,
            model,
            report: None,
            witness: None,
        }
    }

    pub(crate) const fn reported(self, link: &'static str) -> Self {
        Self {
            report: Some(link),
            ..self
        }
    }

    pub(crate) const fn shown_by(self, case: &'static str) -> Self {
        Self {
            witness: Some(case),
            ..self
        }
    }
}

pub(crate) const fn raises(name: &'static str, raises: fn(&Work) -> bool) -> Fault {
    Fault::new(name, Stages { raises, ..SOUND })
}

pub(crate) const fn on_load(name: &'static str, on_load: fn(&mut Work)) -> Fault {
    Fault::new(name, Stages { on_load, ..SOUND })
}

pub(crate) const fn payload_is_sound(
    name: &'static str,
    payload_is_sound: fn(&Piece, Option<&Array>) -> bool,
) -> Fault {
    Fault::new(
        name,
        Stages {
            payload_is_sound,
            ..SOUND
        },
    )
}

pub(crate) const fn replicas_agree(
    name: &'static str,
    replicas_agree: fn(&[&Portion]) -> bool,
) -> Fault {
    Fault::new(
        name,
        Stages {
            replicas_agree,
            ..SOUND
        },
    )
}

pub(crate) const fn is_tiled(name: &'static str, is_tiled: fn(&[&Piece]) -> bool) -> Fault {
    Fault::new(name, Stages { is_tiled, ..SOUND })
}

pub(crate) const fn ties_agree(name: &'static str, ties_agree: fn(&[&Array]) -> bool) -> Fault {
    Fault::new(
        name,
        Stages {
            ties_agree,
            ..SOUND
        },
    )
}

pub(crate) const fn on_plan(name: &'static str, on_plan: fn(&mut Work)) -> Fault {
    Fault::new(name, Stages { on_plan, ..SOUND })
}

pub(crate) const fn on_parts(name: &'static str, on_parts: fn(&mut Vec<Portion>)) -> Fault {
    Fault::new(name, Stages { on_parts, ..SOUND })
}

pub(crate) const fn on_tensors(name: &'static str, on_tensors: fn(&Work, &mut Arrays)) -> Fault {
    Fault::new(
        name,
        Stages {
            on_tensors,
            ..SOUND
        },
    )
}

pub(crate) const fn on_output(name: &'static str, on_output: fn(&Work, &mut Output)) -> Fault {
    Fault::new(name, Stages { on_output, ..SOUND })
}
