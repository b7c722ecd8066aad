//! Draws random sketches from a seed, and shrinks one that fails.

use proptest::strategy::{BoxedStrategy, Strategy, ValueTree};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use reshardcheck_core::Digest;

use crate::sketch::{Sketch, sketches_of_any_size};

/// An endless, seeded stream of random sketches.
pub struct SketchStream {
    strategy: BoxedStrategy<Sketch>,
    runner: TestRunner,
}

/// A sketch together with the simpler sketches that proptest can derive from it.
pub struct ShrinkableSketch(Box<dyn ValueTree<Value = Sketch>>);

impl SketchStream {
    /// Starts a stream. `damaged` is the share of sketches that get damage, from 0 to 1.
    pub fn new(seed: u64, damaged: f64) -> Self {
        let random = TestRng::from_seed(
            RngAlgorithm::ChaCha,
            Digest::of(&seed.to_le_bytes()).bytes(),
        );
        Self {
            strategy: sketches_of_any_size(damaged).boxed(),
            runner: TestRunner::new_with_rng(Config::default(), random),
        }
    }
}

impl Iterator for SketchStream {
    type Item = ShrinkableSketch;

    fn next(&mut self) -> Option<ShrinkableSketch> {
        self.strategy
            .new_tree(&mut self.runner)
            .ok()
            .map(ShrinkableSketch)
    }
}

impl ShrinkableSketch {
    pub fn sketch(&self) -> Sketch {
        self.0.current()
    }

    /// Returns the simplest sketch found that still fails, trying at most `attempts` of them.
    pub fn shrink(mut self, attempts: usize, fails: impl Fn(&Sketch) -> bool) -> Sketch {
        let mut smallest = self.sketch();
        let mut used = 0;
        let mut has_moved = self.0.simplify();
        while has_moved && used < attempts / 4 {
            used += 1;
            let sketch = self.sketch();
            if fails(&sketch) {
                smallest = sketch;
                has_moved = self.0.simplify();
            } else {
                has_moved = self.0.complicate();
            }
        }
        let mut candidates = smallest.simpler();
        for _ in used..attempts {
            let Some(sketch) = candidates.next() else {
                break;
            };
            if fails(&sketch) {
                candidates = sketch.simpler();
                smallest = sketch;
            }
        }
        smallest
    }
}
