//! Cases whose tensors are a real architecture's, stored as a framework stores them.

mod conversion;
mod damage;
mod dense;
mod experts;
mod families;
mod quantised;
mod settings;
mod shrink;
#[cfg(feature = "sketches")]
mod sketch;
mod specimen;
mod surroundings;

pub use conversion::ModelConversion;
#[cfg(feature = "sketches")]
pub use sketch::{ModelDraw, ModelDraws, ModelSketch};

use crate::recipe::Recipe;

/// The `models` suite: the sound cases, then the damaged ones.
pub fn model_catalog() -> Vec<Recipe> {
    let groups = [
        dense::specimens(),
        experts::specimens(),
        families::specimens(),
        surroundings::specimens(),
        quantised::specimens(),
    ];
    let specimens = groups.into_iter().flatten();
    let mut recipes: Vec<Recipe> = specimens.flat_map(|specimen| specimen.recipes()).collect();
    recipes.extend(damage::recipes(&recipes));
    recipes
}
