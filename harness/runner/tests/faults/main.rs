//! Proves the corpus against faulty backends: plausible resharders with one real flaw each.

// The `Stages` are function pointers, so a step must take a `Vec` even where a slice would do.
#![allow(clippy::ptr_arg)]

mod corpus;
mod diagnoses;
mod faults;
mod flaw;
mod fuzzing;
mod hints;
mod leftovers;
mod model;
mod own;
mod reported;
mod running;
mod steps;
mod work;

use faults::fault;
use running::runner;
