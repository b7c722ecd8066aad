//! Random cases over the whole format.
//!
//! A sketch is plain numbers, each of which means something whatever its value, and in which 0, `None` and
//! a shorter list are always simpler. That is what lets a failure be shrunk.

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
use crate::quirks::{self, Quirk, view_source, view_target};
use crate::recipe::{Recipe, case};
use crate::shard::FileStyle;
use crate::views;

const QUIRKS: &[Quirk] = &[
    quirks::no_digests,
    quirks::records_reversed,
    quirks::records_shuffled,
    quirks::files_in_reverse,
    quirks::unpadded_file_numbers,
    quirks::opaque_keys,
    quirks::misleading_partition_axes,
    quirks::misleading_coordinates,
    quirks::misleading_shard_ids,
    quirks::wrapped_fqns,
    quirks::one_storage_id,
    quirks::replica_members_reversed,
    quirks::poison_differs_by_rank,
    quirks::padding_declared_everywhere,
    quirks::target_boxes_twice,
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sketch {
    tensors: Vec<TensorSketch>,
    source: LayoutSketch,
    target: Option<LayoutSketch>,
    quirks: Vec<usize>,
    damage: Option<usize>,
    growth: Option<Growth>,
}

/// Small random sketches, of which about `damaged` in 1 are damaged.
pub fn sketches(damaged: f64) -> impl Strategy<Value = Sketch> {
    let damage = (0.0..1.0, 0..data::ALL.len())
        .prop_map(move |(chance, kind): (f64, _)| (1.0 - chance <= damaged).then_some(kind));
    let fields = (
        vec(tensor::tensors(), 1..=3),
        layout::layouts(),
        weighted(0.6, layout::layouts()),
        weighted(0.4, vec(0..QUIRKS.len(), 1..3)),
        damage,
    );
    fields.prop_map(|(tensors, source, target, quirks, damage)| Sketch {
        tensors,
        source,
        target,
        quirks: quirks.unwrap_or_default(),
        damage,
        growth: None,
    })
}

/// The same, but now and then with a long axis, many ranks or many tensors.
pub(crate) fn sketches_of_any_size(damaged: f64) -> impl Strategy<Value = Sketch> {
    let fields = (sketches(damaged), weighted(0.08, growth::growths()));
    fields.prop_map(|(sketch, growth)| Sketch { growth, ..sketch })
}

impl Sketch {
    /// The case, and after it its control if it is damaged. The values do not depend on `id`.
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
        for &quirk in &self.quirks {
            recipe = recipe.with(QUIRKS[quirk]);
        }
        recipe
    }

    pub fn undamaged(&self) -> Self {
        Self {
            damage: None,
            ..self.clone()
        }
    }

    /// Sketches that are one step simpler. proptest shrinks each field once; these go on to a fixed point.
    pub(crate) fn simpler(&self) -> impl Iterator<Item = Self> + use<> {
        let variants = simpler_values(&serde_json::json!(self)).into_iter();
        variants
            .filter_map(|value| serde_json::from_value::<Self>(value).ok())
            .filter(|sketch| !sketch.tensors.is_empty())
    }
}
