//! A seeded stream of model sketches, and how a failing one is shrunk.

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use reshardcheck_core::Digest;
use reshardcheck_models::{Convention, model_types};

use super::numbers::{ModelSketch, SideSketch};
use crate::models::damage::KINDS;

const CONVENTIONS: [Convention; 5] = [
    Convention::Hf,
    Convention::Megatron,
    Convention::Vllm,
    Convention::Torchtitan,
    Convention::Meta,
];

/// The number of draws in a row that may fail before the conventions count as having no model in common.
const BLANKS: usize = 1000;

pub struct ModelDraws {
    strategy: BoxedStrategy<ModelSketch>,
    runner: TestRunner,
}

pub struct ModelDraw(ModelSketch);

fn sides(convention: Option<Convention>) -> impl Strategy<Value = SideSketch> {
    let conventions = match convention {
        Some(convention) => vec![convention],
        None => [&CONVENTIONS[..], &CONVENTIONS[..2]].concat(),
    };
    let ranks = [0..4u64, 0..3, 0..2, 0..3, 0..8];
    (
        proptest::sample::select(conventions),
        ranks,
        [0..2u64, 0..2, 0..2],
        prop_oneof![2 => Just(0), 1 => 1..3u64],
    )
        .prop_map(|(convention, ranks, options, zero)| SideSketch {
            convention,
            ranks,
            options,
            zero,
        })
}

impl ModelDraws {
    /// Starts a stream. `damaged` is the share of sketches, from 0 to 1, that get damage. A given `hf` target
    /// is whole.
    pub fn new(
        seed: u64,
        damaged: f64,
        source: Option<Convention>,
        target: Option<Convention>,
    ) -> Self {
        let count = || prop_oneof![9 => 0..4u64, 1 => 10..13u64].boxed();
        let up_to = |limit: u64| (0..limit).boxed();
        let sizes = [
            up_to(4),
            up_to(3),
            up_to(4),
            up_to(8),
            up_to(24),
            up_to(70),
            count(),
            count(),
            up_to(12),
        ];
        let damage = (0.0..1.0, 0..KINDS.len())
            .prop_map(move |(chance, kind): (f64, _)| (chance < damaged).then_some(kind));
        let parts = (
            0..model_types().len(),
            sides(source),
            sides(target),
            sizes,
            [0..2u64, 0..2, 0..2],
            damage,
        );
        let strategy =
            parts.prop_map(
                |(architecture, source, target, sizes, options, damage)| ModelSketch {
                    architecture,
                    source,
                    target,
                    sizes,
                    options,
                    damage,
                },
            );
        let seed = Digest::of(&seed.to_le_bytes());
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, seed.bytes());
        Self {
            strategy: strategy.boxed(),
            runner: TestRunner::new_with_rng(Config::default(), random),
        }
    }
}

impl Iterator for ModelDraws {
    type Item = ModelDraw;

    fn next(&mut self) -> Option<ModelDraw> {
        let draws = (0..BLANKS).filter_map(|_| self.strategy.new_tree(&mut self.runner).ok());
        let mut sketches = draws.map(|tree| tree.current());
        sketches
            .find(|sketch| sketch.conversion().is_some())
            .map(ModelDraw)
    }
}

impl ModelDraw {
    pub fn sketch(&self) -> ModelSketch {
        self.0.clone()
    }

    /// Returns the simplest sketch that still fails, within so many attempts.
    pub fn shrink(self, attempts: usize, fails: impl Fn(&ModelSketch) -> bool) -> ModelSketch {
        let mut smallest = self.0;
        let mut left = attempts;
        loop {
            let simpler = smallest.simpler().take(left);
            match simpler.inspect(|_| left -= 1).find(&fails) {
                Some(simpler) => smallest = simpler,
                None => return smallest,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use reshardcheck_models::Size;

    use super::*;

    #[test]
    fn a_failure_shrinks_to_what_it_needs() {
        let has_kv_copies = |sketch: &ModelSketch| {
            let conversion = sketch.conversion().unwrap();
            conversion.source.tp > conversion.config.size(Size::KvHeads) && conversion.source.pp > 1
        };
        let mut draws = ModelDraws::new(1, 0.0, Some(Convention::Megatron), Some(Convention::Hf));
        let draw = draws.find(|draw| has_kv_copies(&draw.0)).unwrap();
        let smallest = draw.shrink(1000, has_kv_copies).conversion().unwrap();
        assert_eq!(smallest.id(), "llama-megatron-tp2-pp2-to-hf");
        assert_eq!(smallest.config.size(Size::Layers), 2);
        assert_eq!(smallest.config.size(Size::Heads), 2);
    }
}
