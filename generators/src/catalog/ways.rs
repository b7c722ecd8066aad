//! One layout, as several cases.

use crate::layout::{Layout, single};
use crate::recipe::{Recipe, case};
use crate::tensor::{Tensor, tensor};

/// The one tensor of most cases.
pub(super) fn w(shape: impl Into<Vec<u64>>) -> [Tensor; 1] {
    [tensor("w", shape)]
}

/// A layout as the source of a merge and as the target of a split.
pub(super) fn both_ways(
    id: &str,
    what: &str,
    tensors: &[Tensor],
    layout: impl Into<Layout>,
) -> Vec<Recipe> {
    let layout = layout.into();
    vec![
        case(
            format!("{id}-merge"),
            format!("Merges {what}."),
            tensors,
            layout.clone(),
        ),
        case(
            format!("{id}-split"),
            format!("Splits one rank into {what}."),
            tensors,
            single(),
        )
        .to(layout),
    ]
}

/// The same, and from that layout to another of its kind.
pub(super) fn three_ways(
    id: &str,
    what: &str,
    tensors: &[Tensor],
    layout: impl Into<Layout>,
    other: impl Into<Layout>,
) -> Vec<Recipe> {
    let layout = layout.into();
    let other = other.into();
    let description = format!(
        "Reshards {what}, from {} ranks to {}.",
        layout.world_size(),
        other.world_size()
    );
    let mut recipes = both_ways(id, what, tensors, layout.clone());
    recipes.push(case(format!("{id}-reshard"), description, tensors, layout).to(other));
    recipes
}

pub(super) fn control<'a>(sound: &'a [Recipe], id: &str) -> &'a Recipe {
    let found = sound.iter().find(|recipe| recipe.id == id);
    found.unwrap_or_else(|| panic!("the catalog has no control {id}"))
}
