//! Model cases for the fuzzer.

mod draws;
mod numbers;

pub use draws::{ModelDraw, ModelDraws};
pub use numbers::ModelSketch;
