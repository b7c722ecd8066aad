//! Helpers that the recipes share. They make a merge, a split and a reshard from one layout.

use crate::layout::{Layout, single};
use crate::recipe::{Recipe, case};
use crate::tensor::{Tensor, tensor};

/// Returns a list of one float32 tensor called `w`, which is all that most cases have.
pub(super) fn w(shape: impl Into<Vec<u64>>) -> [Tensor; 1] {
    [tensor("w", shape)]
}

/// Returns two recipes: a merge from `layout`, and a split into it.
pub(super) fn merge_and_split(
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

/// Returns the recipes of [`merge_and_split`], and one that reshards from `layout` to `other`.
pub(super) fn merge_split_and_reshard(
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
    let mut recipes = merge_and_split(id, what, tensors, layout.clone());
    recipes.push(case(format!("{id}-reshard"), description, tensors, layout).to(other));
    recipes
}

pub(super) fn control<'a>(sound: &'a [Recipe], id: &str) -> &'a Recipe {
    let found = sound.iter().find(|recipe| recipe.id == id);
    found.unwrap_or_else(|| panic!("the catalog has no control {id}"))
}
