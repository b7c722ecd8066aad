//! Describes a random case of any suite before it is made.

use reshardcheck_core::Digest;
use reshardcheck_generators::models::{ModelDraw, ModelSketch};
use reshardcheck_generators::{Recipe, ShrinkableSketch, Sketch};

const DESCRIPTION: &str =
    "The smallest case that fuzzing found a backend to fail, or one that it needs.";

#[derive(Clone, Debug)]
pub(super) enum AnySketch {
    Plain(Box<Sketch>),
    Model(Box<ModelSketch>),
}

/// A sketch that can be shrunk.
pub(super) enum AnyDraw {
    Plain(ShrinkableSketch),
    Model(Box<ModelDraw>),
}

impl AnySketch {
    /// Returns the case's recipe, followed by its control's if the case is damaged.
    pub(super) fn recipes(&self) -> Vec<Recipe> {
        match self {
            Self::Plain(sketch) => sketch.recipes(&self.id(), DESCRIPTION),
            Self::Model(sketch) => sketch.recipes(&self.id(), DESCRIPTION),
        }
    }

    pub(super) fn undamaged(&self) -> Self {
        match self {
            Self::Plain(sketch) => Self::Plain(sketch.undamaged().into()),
            Self::Model(sketch) => Self::Model(sketch.undamaged().into()),
        }
    }

    /// Derives the id from the content, so that an existing folder of this name is known to hold this same case.
    fn id(&self) -> String {
        let content = format!("{} {self:?}", env!("CARGO_PKG_VERSION"));
        let digest = Digest::of(content.as_bytes());
        format!("fuzz-{}", hex::encode(&digest.bytes()[..6]))
    }
}

impl AnyDraw {
    pub(super) fn sketch(&self) -> AnySketch {
        match self {
            Self::Plain(draw) => AnySketch::Plain(draw.sketch().into()),
            Self::Model(draw) => AnySketch::Model(draw.sketch().into()),
        }
    }

    /// Calls `fails` with simpler and simpler sketches. The last for which it returns true is the simplest failure.
    pub(super) fn shrink(self, attempts: usize, fails: impl Fn(AnySketch) -> bool) {
        match self {
            Self::Plain(draw) => {
                draw.shrink(attempts, |sketch| {
                    fails(AnySketch::Plain(sketch.clone().into()))
                });
            }
            Self::Model(draw) => {
                draw.shrink(attempts, |sketch| {
                    fails(AnySketch::Model(sketch.clone().into()))
                });
            }
        }
    }
}
