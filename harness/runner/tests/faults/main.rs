//! Tests the corpus against faulty backends, which are plausible resharders with one real flaw
//! each.

// The stages are function pointers, so a step must take a `Vec` even where a slice would do.
#![allow(clippy::ptr_arg)]

mod all_faults;
mod corpus;
mod diagnoses;
mod fault;
mod fuzzing;
mod hints;
mod leftovers;
mod loaded_job;
mod own;
mod reported;
mod resharder;
mod running;
mod steps;

use all_faults::fault;
use running::runner;
