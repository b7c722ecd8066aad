//! Python pickles as inert data. Nothing is imported or called: a call is kept as a record of its parts.

mod fault;
mod heap;
mod input;
mod machine;
mod printer;
mod value;
mod write;

pub(crate) use machine::unpickle;
pub(crate) use printer::ValuePrinter;
pub(crate) use value::{Bookmark, Global, Pickle, Pickled};
pub(crate) use write::Literal;
