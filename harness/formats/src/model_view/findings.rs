//! Where a checkpoint is not the model that its config describes, or not stored as asked.

use std::fmt;

use reshardcheck_core::Dtype;
use reshardcheck_models::{Arrangement, Convention, ModelError, spread_layers};
use reshardcheck_support::text::quoted;

use crate::opened::Opened;

/// Why a checkpoint cannot be seen as a model at all.
#[derive(Debug, thiserror::Error)]
pub enum ViewError {
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error("its args have {flag} set, so its weights are no rearrangement of Hugging Face's")]
    OtherMeaning { flag: &'static str },
}

/// A stored tensor that is no part of the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unaccounted {
    pub name: String,
    pub reason: UnaccountedReason,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum UnaccountedReason {
    NoRule(Convention),
    /// Its key is known, but the config has no such layer, expert or bias.
    NotInConfig,
    OtherShape {
        shape: Vec<u64>,
        expected: Vec<u64>,
    },
    /// Another tensor holds the same weight in this dtype.
    OtherDtype(Dtype),
}

/// A weight that is stored whole, in another shape than the config implies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Misshapen {
    pub name: String,
    pub shape: Vec<u64>,
    pub expected: Vec<u64>,
}

impl fmt::Display for Unaccounted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = quoted(&self.name);
        match &self.reason {
            UnaccountedReason::NoRule(convention) => {
                write!(formatter, "no rule of {convention} accounts for {name}")
            }
            UnaccountedReason::NotInConfig => {
                write!(formatter, "the config has no place for {name}")
            }
            UnaccountedReason::OtherShape { shape, expected } => {
                write!(
                    formatter,
                    "{name} is {shape:?}, but the config implies {expected:?}"
                )
            }
            UnaccountedReason::OtherDtype(dtype) => {
                write!(formatter, "{name} holds a weight that is {dtype} elsewhere")
            }
        }
    }
}

impl fmt::Display for Misshapen {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            shape,
            expected,
        } = self;
        write!(
            formatter,
            "{} is {shape:?}, but the config implies {expected:?}",
            quoted(name)
        )
    }
}

/// A parallel size of an output that is not the target's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WrongSize {
    pub name: &'static str,
    /// One number, but for `layers`, which has one for each stage.
    pub found: Vec<u64>,
    pub expected: Vec<u64>,
}

impl fmt::Display for WrongSize {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name;
        let [found, expected] = [&self.found, &self.expected].map(|counts| {
            let counts: Vec<String> = counts.iter().map(u64::to_string).collect();
            counts.join("+")
        });
        write!(
            formatter,
            "the output has {name} {found}, but the target has {name} {expected}"
        )
    }
}

/// Of `tp`, `pp` and `ep`, which are the sizes that a command is told, and of the stages that `pp` implies.
pub fn wrong_sizes(opened: &Opened, target: &Arrangement) -> Vec<WrongSize> {
    let whole = Arrangement::whole(target.convention);
    let found = match (&opened.sizes, target.convention) {
        (Some(sizes), _) => sizes,
        // transformers cuts as it loads, and a DCP such as torch_dist loads at any sizes.
        (None, Convention::Hf | Convention::Torchtitan) => return Vec::new(),
        (None, Convention::Megatron) if opened.loads_at_any_sizes => return Vec::new(),
        (None, _) => &whole,
    };
    let mut sizes = vec![
        ("tp", vec![found.tp], vec![target.tp]),
        ("pp", vec![found.pp], vec![target.pp]),
        ("ep", vec![found.ep], vec![target.ep]),
    ];
    if found.pp == target.pp && !found.layers.is_empty() && target.layers.is_empty() {
        let usual = spread_layers(found.layers.iter().sum(), target.pp);
        sizes.push(("layers", found.layers.clone(), usual));
    }
    let all = sizes.into_iter().map(|(name, found, expected)| WrongSize {
        name,
        found,
        expected,
    });
    all.filter(|size| size.found != size.expected).collect()
}
