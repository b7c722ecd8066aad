//! Looking into a parsed pickle. A question of the wrong type has the answer `None`.

use std::borrow::Cow;

use reshardcheck_support::text::shortened;

use super::heap::{Handle, Heap, HeapObject, UNSET, place_of};

/// The number of an object's attributes that are searched. The bound keeps many objects that share
/// one huge state cheap.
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

/// A reference to an object that leaves out its pickle, and so takes a quarter of the memory.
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

    /// Returns the global's dotted path, shortened for a message.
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

    /// Returns the container that holds the items, which for a subclass such as `OrderedDict` is
    /// another object.
    fn contents(self) -> HeapObject<'p> {
        match self.object() {
            HeapObject::Call { items, .. } => self.at(items).object(),
            object => object,
        }
    }

    /// Returns the length of the whole pickle, in bytes.
    pub(crate) fn pickle_len(self) -> u64 {
        self.pickle.len
    }

    /// Returns a bound on [`Self::identity`] for all objects of the pickle.
    pub(crate) fn identities(self) -> usize {
        self.pickle.heap.places()
    }

    /// Returns Python's `id`, for objects that refer to others.
    pub(crate) fn identity(self) -> Option<usize> {
        self.reference(0).map(|_| place_of(self.handle))
    }

    /// Returns the object that this one refers to at this position.
    pub(crate) fn reference(self, index: usize) -> Option<Self> {
        let references = self.pickle.heap.references(self.handle);
        references.get(index).map(|&handle| self.at(handle))
    }

    pub(crate) fn bookmark(self) -> Bookmark {
        Bookmark(self.handle)
    }

    /// Returns the object of the same pickle that has this bookmark.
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

    /// Returns an integer that is not negative.
    pub(crate) fn count(self) -> Option<u64> {
        self.int()?.try_into().ok()
    }

    /// Returns a float or an integer.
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

    /// Returns a value of bytes. Protocol 2 has none, and writes a call that would encode a string
    /// as Latin-1.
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

    /// Returns the items of a list, a tuple or a set.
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

    /// Returns the keys and values of a dict, in order.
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

    /// Returns a dict's value, unless it is Python's `None`. Takes time in proportion to the dict.
    pub(crate) fn get(self, key: &str) -> Option<Self> {
        let matches = self.entries()?.filter(|(name, _)| name.text() == Some(key));
        let (_, value) = matches.last()?;
        (!value.is_none()).then_some(value)
    }

    /// Follows a path of keys through nested dicts.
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

    /// Returns the class or function that would have made this object.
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

    /// Looks up an attribute in this object, which is another object's state. Python's `None`
    /// counts as absent.
    pub(crate) fn field(self, name: &str) -> Option<Self> {
        let find = |dict: Self| {
            let mut entries = dict.entries()?.take(ATTRIBUTES);
            entries.find_map(|(key, value)| (key.text() == Some(name)).then_some(value))
        };
        // A class with slots has a pair: its dict, and its slots.
        let value = find(self).or_else(|| find(self.item(1)?).or_else(|| find(self.item(0)?)))?;
        (!value.is_none()).then_some(value)
    }

    /// Returns an object's attribute, unless it is Python's `None`.
    pub(crate) fn attribute(self, name: &str) -> Option<Self> {
        self.state()?.field(name)
    }

    pub(crate) fn persistent_id(self) -> Option<Self> {
        match self.object() {
            HeapObject::Persistent(id) => Some(self.at(id)),
            _ => None,
        }
    }

    /// Says what kind of object this is, for a message.
    pub(crate) fn describe(self) -> String {
        self.class()
            .map_or_else(|| "plain value".to_owned(), Global::describe)
    }
}
