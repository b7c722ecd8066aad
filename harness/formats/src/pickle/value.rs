//! Looking into a parsed pickle. A question of the wrong type has the answer `None`.

use std::borrow::Cow;

use reshardcheck_support::text::shortened;

use super::heap::{Handle, Heap, HeapObject, UNSET, place_of};

/// An object's attributes are searched no further, so that many objects that share one huge state
/// stay cheap.
const ATTRIBUTES: usize = 64;

pub(crate) struct Pickle {
    heap: Heap,
    root: Handle,
    len: u64,
}

impl Pickle {
    pub(super) fn new(heap: Heap, root: Handle, len: u64) -> Self {
        Self { heap, root, len }
    }

    pub(crate) fn root(&self) -> Pickled<'_> {
        Pickled {
            pickle: self,
            handle: self.root,
        }
    }
}

/// One object of a pickle.
#[derive(Clone, Copy)]
pub(crate) struct Pickled<'p> {
    pickle: &'p Pickle,
    handle: Handle,
}

/// An object without its pickle, in a quarter of the memory.
#[derive(Clone, Copy)]
pub(crate) struct Bookmark(Handle);

/// A class, a function or a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Global<'p> {
    pub(crate) module: &'p str,
    pub(crate) name: &'p str,
}

impl Global<'_> {
    pub(crate) fn is(self, module: &str, name: &str) -> bool {
        self.module == module && self.name == name
    }

    /// For a message.
    pub(crate) fn describe(self) -> String {
        let path = format!(
            "{}.{}",
            shortened(self.module, 80),
            shortened(self.name, 80)
        );
        path.escape_debug().to_string()
    }
}

impl<'p> Pickled<'p> {
    pub(super) fn at(self, handle: Handle) -> Self {
        Self { handle, ..self }
    }

    pub(super) fn object(self) -> HeapObject<'p> {
        self.pickle.heap.get(self.handle)
    }

    /// The container that holds the items: itself, or those of a subclass such as `OrderedDict`.
    fn contents(self) -> HeapObject<'p> {
        match self.object() {
            HeapObject::Call { items, .. } => self.at(items).object(),
            object => object,
        }
    }

    /// The length of the whole pickle, in bytes.
    pub(crate) fn pickle_len(self) -> u64 {
        self.pickle.len
    }

    /// A bound on [`Self::identity`] for all objects of the pickle.
    pub(crate) fn identities(self) -> usize {
        self.pickle.heap.places()
    }

    /// Python's `id`, for objects that refer to others.
    pub(crate) fn identity(self) -> Option<usize> {
        self.reference(0).map(|_| place_of(self.handle))
    }

    /// Every object that this one refers to, in turn.
    pub(crate) fn reference(self, index: usize) -> Option<Self> {
        let references = self.pickle.heap.references(self.handle);
        references.get(index).map(|&handle| self.at(handle))
    }

    pub(crate) fn bookmark(self) -> Bookmark {
        Bookmark(self.handle)
    }

    /// The object of the same pickle that has this bookmark.
    pub(crate) fn bookmarked(self, bookmark: Bookmark) -> Self {
        self.at(bookmark.0)
    }

    pub(crate) fn is_none(self) -> bool {
        matches!(self.object(), HeapObject::None)
    }

    pub(crate) fn bool(self) -> Option<bool> {
        match self.object() {
            HeapObject::Bool(value) => Some(value),
            _ => None,
        }
    }

    pub(crate) fn int(self) -> Option<i64> {
        match self.object() {
            HeapObject::Int(value) => Some(value),
            _ => None,
        }
    }

    /// An integer that is not negative.
    pub(crate) fn count(self) -> Option<u64> {
        self.int()?.try_into().ok()
    }

    /// A float or an integer.
    pub(crate) fn number(self) -> Option<f64> {
        match self.object() {
            HeapObject::Float(value) => Some(value),
            HeapObject::Int(value) => Some(value as f64),
            _ => None,
        }
    }

    pub(crate) fn text(self) -> Option<&'p str> {
        match self.object() {
            HeapObject::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Protocol 2 has no bytes, and writes a call that would encode a string as Latin-1.
    pub(crate) fn bytes(self) -> Option<Cow<'p, [u8]>> {
        if let HeapObject::Bytes(bytes) = self.object() {
            return Some(Cow::Borrowed(bytes));
        }
        let class = self.class()?;
        if class.name == "bytes" && self.argument(0).is_none() {
            return Some(Cow::Borrowed(&[]));
        }
        if !class.is("_codecs", "encode") || self.argument(1)?.text()? != "latin1" {
            return None;
        }
        let characters = self.argument(0)?.text()?.chars();
        characters
            .map(|character| u8::try_from(character).ok())
            .collect()
    }

    /// The items of a list, a tuple or a set.
    pub(crate) fn items(self) -> Option<impl ExactSizeIterator<Item = Self> + use<'p>> {
        match self.contents() {
            HeapObject::Tuple(items) | HeapObject::List(items) | HeapObject::Set(items) => {
                Some(items.iter().map(move |&handle| self.at(handle)))
            }
            _ => None,
        }
    }

    pub(crate) fn item(self, index: usize) -> Option<Self> {
        match self.contents() {
            HeapObject::Tuple(items) | HeapObject::List(items) => Some(self.at(*items.get(index)?)),
            _ => None,
        }
    }

    /// The keys and values of a dict, in order.
    pub(crate) fn entries(self) -> Option<impl ExactSizeIterator<Item = (Self, Self)> + use<'p>> {
        let items = match self.contents() {
            HeapObject::Dict(items) => items,
            _ if self.is_unfilled_dict() => &[],
            _ => return None,
        };
        let pairs = items.as_chunks().0.iter();
        Some(pairs.map(move |&[key, value]| (self.at(key), self.at(value))))
    }

    fn is_unfilled_dict(self) -> bool {
        self.class().is_some_and(|class| {
            class.is("collections", "defaultdict")
                || class.is("collections", "OrderedDict") && self.argument(0).is_none()
        })
    }

    /// A dict's value, unless it is Python's `None`. Takes time in proportion to the dict.
    pub(crate) fn get(self, key: &str) -> Option<Self> {
        let matches = self.entries()?.filter(|(name, _)| name.text() == Some(key));
        let (_, value) = matches.last()?;
        (!value.is_none()).then_some(value)
    }

    /// [`Self::get`] through a nest of dicts.
    pub(crate) fn get_path(self, path: &[&str]) -> Option<Self> {
        path.iter().try_fold(self, |value, key| value.get(key))
    }

    pub(crate) fn global(self) -> Option<Global<'p>> {
        let HeapObject::Global { module, name } = self.object() else {
            return None;
        };
        Some(Global {
            module: self.at(module).text()?,
            name: self.at(name).text()?,
        })
    }

    /// The class or function that would have made this object.
    pub(crate) fn class(self) -> Option<Global<'p>> {
        match self.object() {
            HeapObject::Call { callee, .. } => self.at(callee).global(),
            _ => None,
        }
    }

    pub(crate) fn arguments(self) -> Option<Self> {
        match self.object() {
            HeapObject::Call { arguments, .. } => Some(self.at(arguments)),
            _ => None,
        }
    }

    pub(crate) fn argument(self, index: usize) -> Option<Self> {
        self.arguments()?.item(index)
    }

    pub(crate) fn state(self) -> Option<Self> {
        match self.object() {
            HeapObject::Call { state, .. } if state != UNSET => Some(self.at(state)),
            _ => None,
        }
    }

    /// Of an object's state: the value of an attribute, unless it is Python's `None`.
    pub(crate) fn field(self, name: &str) -> Option<Self> {
        let find = |dict: Self| {
            let mut entries = dict.entries()?.take(ATTRIBUTES);
            entries.find_map(|(key, value)| (key.text() == Some(name)).then_some(value))
        };
        // A class with slots has a pair: its dict, and its slots.
        let value = find(self).or_else(|| find(self.item(1)?).or_else(|| find(self.item(0)?)))?;
        (!value.is_none()).then_some(value)
    }

    /// An object's attribute, unless it is Python's `None`.
    pub(crate) fn attribute(self, name: &str) -> Option<Self> {
        self.state()?.field(name)
    }

    pub(crate) fn persistent_id(self) -> Option<Self> {
        match self.object() {
            HeapObject::Persistent(id) => Some(self.at(id)),
            _ => None,
        }
    }

    /// What kind of thing this is, for a message.
    pub(crate) fn describe(self) -> String {
        self.class()
            .map_or_else(|| "plain value".to_owned(), Global::describe)
    }
}
