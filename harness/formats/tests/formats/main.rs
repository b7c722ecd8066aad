//! Real formats, from the outside: fixtures that the real libraries wrote, whole and damaged.

mod damage;
mod detection;
mod hostile;
mod libraries;
mod parts;
mod ranks;
mod reading;
mod stacks;
mod support;
