//! Draws random cases over the whole format.
//!
//! A sketch is the description of a random case in plain numbers. Every value of each number is
//! valid, and 0, `None` and a shorter list are always simpler, which is what lets a failure be
//! shrunk.

mod growth;
mod layout;
mod simpler;
mod tensor;

use growth::Growth;
use layout::LayoutSketch;
use proptest::collection::vec;
use proptest::option::weighted;
use proptest::prelude::*;
use serde::{Deserialize, Serialize};
pub(crate) use simpler::simpler_values;
use tensor::TensorSketch;

use crate::damage::data;
use crate::recipe::{Recipe, case};
use crate::shard::FileStyle;
use crate::variations::{self, Variation, view_source, view_target};
use crate::views;

const VARIATIONS: &[Variation] = &[
    variations::no_digests,
    variations::records_reversed,
    variations::records_shuffled,
    variations::files_in_reverse,
    variations::unpadded_file_numbers,
    variations::opaque_keys,
    variations::misleading_partition_axes,
    variations::misleading_coordinates,
    variations::misleading_shard_ids,
    variations::wrapped_fqns,
    variations::one_storage_id,
    variations::replica_members_reversed,
    variations::poison_differs_by_rank,
    variations::padding_declared_everywhere,
    variations::target_boxes_twice,
    |draft| view_source(draft, views::offset_view),
    |draft| view_source(draft, views::stepped_view),
    |draft| view_source(draft, views::window_view),
    |draft| view_source(draft, views::column_major_view),
    |draft| view_target(draft, views::offset_view),
    |draft| view_target(draft, views::stepped_view),
    |draft| view_target(draft, views::window_view),
    |draft| draft.file_style = FileStyle::Shifted(1),
    |draft| draft.file_style = FileStyle::Shifted(4),
    |draft| draft.file_style = FileStyle::Annotated(3),
];

/// The plain numbers that describe one random case.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sketch {
    tensors: Vec<TensorSketch>,
    source: LayoutSketch,
    target: Option<LayoutSketch>,
    // Shrinking tries the fields in the order of their serialised names.
    #[serde(rename = "quirks")]
    variations: Vec<usize>,
    damage: Option<usize>,
    growth: Option<Growth>,
}

/// Draws small random sketches, of which about the share `damaged` are damaged.
pub fn sketches(damaged: f64) -> impl Strategy<Value = Sketch> {
    let damage = (0.0..1.0, 0..data::ALL.len())
        .prop_map(move |(chance, kind): (f64, _)| (1.0 - chance <= damaged).then_some(kind));
    let fields = (
        vec(tensor::tensors(), 1..=3),
        layout::layouts(),
        weighted(0.6, layout::layouts()),
        weighted(0.4, vec(0..VARIATIONS.len(), 1..3)),
        damage,
    );
    fields.prop_map(|(tensors, source, target, variations, damage)| Sketch {
        tensors,
        source,
        target,
        variations: variations.unwrap_or_default(),
        damage,
        growth: None,
    })
}

/// Works like [`sketches`], but sometimes gives a sketch a long axis, many ranks or many tensors.
pub(crate) fn sketches_of_any_size(damaged: f64) -> impl Strategy<Value = Sketch> {
    let fields = (sketches(damaged), weighted(0.08, growth::growths()));
    fields.prop_map(|(sketch, growth)| Sketch { growth, ..sketch })
}

impl Sketch {
    /// Returns the case's recipe, followed by its control's if it is damaged. The values do not
    /// depend on `id`.
    pub fn recipes(&self, id: &str, description: &str) -> Vec<Recipe> {
        let Some(kind) = self.damage else {
            return vec![self.sound_recipe(id, description)];
        };
        let control = self.sound_recipe(&format!("{id}-control"), description);
        vec![control.damaged(id.to_owned(), &data::ALL[kind]), control]
    }

    fn sound_recipe(&self, id: &str, description: &str) -> Recipe {
        let mut sketches = self.tensors.clone();
        let mut source = self.source.clone();
        let mut target = self.target.clone();
        if let Some(growth) = &self.growth {
            growth.apply(&mut sketches, &mut source, target.as_mut());
        }
        let mut tensors = tensor::made(&sketches);
        source.fit(&mut tensors);
        if let Some(target) = &target {
            target.fit(&mut tensors);
        }
        let source = source.layout(&tensors);
        let target = target.map(|target| target.layout(&tensors));
        let mut recipe = case(id, description, tensors, source).unsalted();
        if let Some(target) = target {
            recipe = recipe.to(target);
        }
        for &variation in &self.variations {
            recipe = recipe.with(VARIATIONS[variation]);
        }
        recipe
    }

    pub fn undamaged(&self) -> Self {
        Self {
            damage: None,
            ..self.clone()
        }
    }

    /// Returns the sketches that are one step simpler. proptest shrinks each field once, and these
    /// let shrinking go on until nothing changes.
    pub(crate) fn simpler(&self) -> impl Iterator<Item = Self> + use<> {
        let variants = simpler_values(&serde_json::json!(self)).into_iter();
        variants
            .filter_map(|value| serde_json::from_value::<Self>(value).ok())
            .filter(|sketch| !sketch.tensors.is_empty())
    }
}
