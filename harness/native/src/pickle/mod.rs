//! Python pickles as inert data. Nothing is imported or called: a call is kept as a record of its parts.
//!
//! Objects live in one flat list and refer to each other by index, so cycles cost nothing and a deep
//! nest is dropped without recursion.

mod machine;
mod value;
mod write;

pub(crate) use value::Value;
pub(crate) use write::Literal;

use reshardcheck_format::{Limits, Refusal};

type Id = u32;

enum Node<'a> {
    None,
    Bool(bool),
    Int(i64),
    Text(&'a str),
    /// Floats, bytes and huge integers, whose values no layout depends on.
    Opaque,
    Tuple(Vec<Id>),
    List(Vec<Id>),
    Set,
    /// Keys and values in turn.
    Dict(Vec<Id>),
    Global {
        module: Id,
        name: Id,
    },
    /// `callee(*arguments)`, then given `state`, and filled with `items` if it is a container.
    Call {
        callee: Id,
        arguments: Id,
        state: Option<Id>,
        items: Option<Id>,
    },
    Persistent(Id),
}

pub(crate) struct Pickle<'a> {
    nodes: Vec<Node<'a>>,
    root: Id,
}

impl<'a> Pickle<'a> {
    /// Takes time in proportion to `bytes`. Faults of form are `ManifestMalformed`.
    pub(crate) fn parse(bytes: &'a [u8], limits: Limits) -> Result<Self, Refusal> {
        machine::run(bytes, limits)
    }

    pub(crate) fn root(&self) -> Value<'_> {
        Value::new(&self.nodes, self.root)
    }
}
