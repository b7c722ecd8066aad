//! Looking into a parsed pickle. A question of the wrong type has the answer `None`.

use reshardcheck_support::text::shortened;

use super::{Id, Node};

/// An object's attributes are searched no further, so that many objects sharing one huge state stay cheap.
const ATTRIBUTES: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Value<'p> {
    nodes: &'p [Node<'p>],
    id: Id,
}

impl<'p> Value<'p> {
    pub(super) fn new(nodes: &'p [Node<'p>], id: Id) -> Self {
        Self { nodes, id }
    }

    fn at(self, id: Id) -> Self {
        Self { id, ..self }
    }

    fn node(self) -> &'p Node<'p> {
        &self.nodes[self.id as usize]
    }

    /// The container that holds the items: itself, or those of a subclass such as `OrderedDict`.
    fn contents(self) -> &'p Node<'p> {
        match self.node() {
            Node::Call {
                items: Some(items), ..
            } => self.at(*items).node(),
            node => node,
        }
    }

    /// The number of objects and of references to them in the whole pickle. Takes time in proportion.
    pub(crate) fn pickle_size(self) -> u64 {
        let size = |node: &Node| match node {
            Node::Tuple(items) | Node::List(items) | Node::Dict(items) => 1 + items.len() as u64,
            _ => 1,
        };
        self.nodes.iter().map(size).sum()
    }

    /// Python's `is`.
    pub(crate) fn is(self, other: Self) -> bool {
        self.id == other.id
    }

    pub(crate) fn is_none(self) -> bool {
        matches!(self.node(), Node::None)
    }

    pub(crate) fn bool(self) -> Option<bool> {
        if let Node::Bool(value) = self.node() {
            Some(*value)
        } else {
            None
        }
    }

    pub(crate) fn int(self) -> Option<i64> {
        if let Node::Int(value) = self.node() {
            Some(*value)
        } else {
            None
        }
    }

    /// An integer that is not negative.
    pub(crate) fn count(self) -> Option<u64> {
        self.int()?.try_into().ok()
    }

    pub(crate) fn text(self) -> Option<&'p str> {
        if let Node::Text(text) = self.node() {
            Some(text)
        } else {
            None
        }
    }

    /// The items of a list or a tuple.
    pub(crate) fn items(self) -> Option<impl ExactSizeIterator<Item = Self> + use<'p>> {
        match self.contents() {
            Node::Tuple(items) | Node::List(items) => {
                Some(items.iter().map(move |&id| self.at(id)))
            }
            _ => None,
        }
    }

    pub(crate) fn item(self, index: usize) -> Option<Self> {
        match self.contents() {
            Node::Tuple(items) | Node::List(items) => items.get(index).map(|&id| self.at(id)),
            _ => None,
        }
    }

    /// The keys and values of a dict, in order.
    pub(crate) fn entries(self) -> Option<impl ExactSizeIterator<Item = (Self, Self)> + use<'p>> {
        let items = match self.contents() {
            Node::Dict(items) => items.as_slice(),
            _ if self.is_unfilled_dict() => &[],
            _ => return None,
        };
        Some(
            items
                .as_chunks()
                .0
                .iter()
                .map(move |&[key, value]| (self.at(key), self.at(value))),
        )
    }

    fn is_unfilled_dict(self) -> bool {
        match self.class() {
            Some(("collections", "OrderedDict")) => self.argument(0).is_none(),
            Some(("collections", "defaultdict")) => true,
            _ => false,
        }
    }

    /// A dict's value, unless it is Python's `None`. Takes time in proportion to the dict.
    pub(crate) fn get(self, key: &str) -> Option<Self> {
        let (_, value) = self
            .entries()?
            .filter(|(name, _)| name.text() == Some(key))
            .last()?;
        (!value.is_none()).then_some(value)
    }

    /// The module and name of a class, a function or a constant.
    pub(crate) fn global(self) -> Option<(&'p str, &'p str)> {
        let Node::Global { module, name } = self.node() else {
            return None;
        };
        Some((self.at(*module).text()?, self.at(*name).text()?))
    }

    /// The class or function that would have made this object.
    pub(crate) fn class(self) -> Option<(&'p str, &'p str)> {
        if let Node::Call { callee, .. } = self.node() {
            self.at(*callee).global()
        } else {
            None
        }
    }

    pub(crate) fn arguments(self) -> Option<Self> {
        if let Node::Call { arguments, .. } = self.node() {
            Some(self.at(*arguments))
        } else {
            None
        }
    }

    pub(crate) fn argument(self, index: usize) -> Option<Self> {
        self.arguments()?.item(index)
    }

    pub(crate) fn state(self) -> Option<Self> {
        if let Node::Call { state, .. } = self.node() {
            state.map(|id| self.at(id))
        } else {
            None
        }
    }

    /// An object's attribute, unless it is Python's `None`.
    pub(crate) fn attribute(self, name: &str) -> Option<Self> {
        let state = self.state()?;
        // A class with slots keeps them in the second half of a pair.
        let mut attributes = state
            .entries()
            .or_else(|| state.item(1)?.entries())?
            .take(ATTRIBUTES);
        let (_, value) = attributes.find(|(key, _)| key.text() == Some(name))?;
        (!value.is_none()).then_some(value)
    }

    pub(crate) fn persistent_id(self) -> Option<Self> {
        if let Node::Persistent(id) = self.node() {
            Some(self.at(*id))
        } else {
            None
        }
    }

    /// What kind of thing this is, for a message.
    pub(crate) fn describe(self) -> String {
        match self.class() {
            Some((module, name)) => format!("{}.{}", shortened(module, 80), shortened(name, 80))
                .escape_debug()
                .to_string(),
            None => "plain value".to_owned(),
        }
    }
}
