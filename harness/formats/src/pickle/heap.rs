//! The objects of a pickle, packed into 32-bit words.
//!
//! A DCP's `.metadata` has some fifteen objects for each chunk, so no object has an allocation of its
//! own. Objects refer to each other by [`Handle`]: cycles cost nothing, and nothing drops by recursion.

use strum::FromRepr;

const PLACE_BITS: u32 = 28;
const PLACE_MASK: u32 = (1 << PLACE_BITS) - 1;
/// The bit that is set in a container's length once its items have room to grow to the next power
/// of two.
const HAS_ROOM: u32 = 1 << 31;

/// A reference to an object. It has a [`Tag`] in the top bits, and the rest is a small value or the
/// place of the object's words.
pub(super) type Handle = u32;

pub(super) const NONE: Handle = 0;
pub(super) const FALSE: Handle = 1;
pub(super) const TRUE: Handle = 2;
pub(super) const EMPTY_TUPLE: Handle = 3;
/// The handle of no object: an unused memo slot, or a part of a call that was never given.
pub(super) const UNSET: Handle = 4;

/// The kind of an object, which decides what its words mean.
#[derive(Clone, Copy, PartialEq, Eq, FromRepr)]
#[repr(u32)]
pub(super) enum Tag {
    Constant,
    SmallInt,
    /// The words are the low and the high half, as they are for `Float`.
    Int,
    Float,
    /// The words are the start and the length, as they are for `Bytes` and `BigInt`.
    Text,
    Bytes,
    BigInt,
    /// The words are the items of a tuple of one or two.
    Single,
    Pair,
    /// The words are the length and then the items.
    Tuple,
    /// The words are the length and the place of the items, as they are for `Dict` and `Set`.
    List,
    Dict,
    Set,
    /// The words are the module and the name.
    Global,
    /// The words are the callee, the arguments, the state and the items.
    Call,
    Persistent,
}

/// An object whose words have been decoded.
#[derive(Clone, Copy)]
pub(super) enum HeapObject<'h> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(&'h str),
    Bytes(&'h [u8]),
    /// An integer's bytes, in little-endian two's complement.
    BigInt(&'h [u8]),
    Tuple(&'h [Handle]),
    List(&'h [Handle]),
    /// A dict's keys and values, in turn.
    Dict(&'h [Handle]),
    Set(&'h [Handle]),
    Global {
        module: Handle,
        name: Handle,
    },
    /// The result of `callee(*arguments)`, which was then given `state`, and filled with `items` if
    /// it is a container.
    Call {
        callee: Handle,
        arguments: Handle,
        state: Handle,
        items: Handle,
    },
    Persistent(Handle),
}

/// The objects would take more memory than they may.
#[derive(Debug)]
pub(super) struct HeapFull;

pub(super) struct Heap {
    words: Vec<u32>,
    texts: String,
    bytes: Vec<u8>,
    bytes_left: u64,
}

pub(super) fn tag_of(handle: Handle) -> Tag {
    Tag::from_repr(handle >> PLACE_BITS).expect("all sixteen tags are in use")
}

/// Returns where an object's words start. No two objects that have words start at one place.
pub(super) fn place_of(handle: Handle) -> usize {
    (handle & PLACE_MASK) as usize
}

impl Heap {
    pub(super) fn new(most_bytes: u64) -> Self {
        Self {
            words: Vec::with_capacity(64),
            texts: String::with_capacity(128),
            bytes: Vec::new(),
            bytes_left: most_bytes,
        }
    }

    pub(super) fn places(&self) -> usize {
        self.words.len()
    }

    pub(super) fn spend(&mut self, bytes: usize) -> Result<(), HeapFull> {
        self.bytes_left = self.bytes_left.checked_sub(bytes as u64).ok_or(HeapFull)?;
        Ok(())
    }

    /// Counts `count` more words against the memory limit, and returns where they will start.
    fn reserve(&mut self, count: usize) -> Result<u32, HeapFull> {
        self.spend(count * size_of::<u32>())?;
        if self.words.len() + count > PLACE_MASK as usize {
            return Err(HeapFull);
        }
        Ok(self.words.len() as u32)
    }

    pub(super) fn add(&mut self, tag: Tag, words: &[u32]) -> Result<Handle, HeapFull> {
        let place = self.reserve(words.len())?;
        self.words.extend_from_slice(words);
        Ok((tag as u32) << PLACE_BITS | place)
    }

    pub(super) fn add_int(&mut self, value: i64) -> Result<Handle, HeapFull> {
        if (0..=i64::from(PLACE_MASK)).contains(&value) {
            return Ok((Tag::SmallInt as u32) << PLACE_BITS | value as u32);
        }
        self.add_bits(Tag::Int, value as u64)
    }

    pub(super) fn add_bits(&mut self, tag: Tag, bits: u64) -> Result<Handle, HeapFull> {
        self.add(tag, &[bits as u32, (bits >> 32) as u32])
    }

    /// Adds a string. One with lone surrogates, which Python allows, cannot be a name and is kept
    /// as bytes.
    pub(super) fn add_text(&mut self, bytes: &[u8]) -> Result<Handle, HeapFull> {
        let Ok(text) = std::str::from_utf8(bytes) else {
            return self.add_bytes(Tag::Bytes, bytes);
        };
        let handle = self.add_range(Tag::Text, self.texts.len(), text.len())?;
        self.texts.push_str(text);
        Ok(handle)
    }

    pub(super) fn add_bytes(&mut self, tag: Tag, bytes: &[u8]) -> Result<Handle, HeapFull> {
        let handle = self.add_range(tag, self.bytes.len(), bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        Ok(handle)
    }

    fn add_range(&mut self, tag: Tag, start: usize, len: usize) -> Result<Handle, HeapFull> {
        self.spend(len)?;
        u32::try_from(start + len).map_err(|_| HeapFull)?;
        self.add(tag, &[start as u32, len as u32])
    }

    pub(super) fn add_tuple(&mut self, items: &[Handle]) -> Result<Handle, HeapFull> {
        match items.len() {
            0 => Ok(EMPTY_TUPLE),
            1 => self.add(Tag::Single, items),
            2 => self.add(Tag::Pair, items),
            len => {
                let handle = self.add(Tag::Tuple, &[len as u32])?;
                self.add(Tag::Tuple, items)?;
                Ok(handle)
            }
        }
    }

    /// Adds an empty list, dict or set.
    pub(super) fn add_container(&mut self, tag: Tag) -> Result<Handle, HeapFull> {
        self.add(tag, &[0, 0])
    }

    /// Appends items to a container. Most containers are filled once and get no spare room; one
    /// that grows doubles its room.
    pub(super) fn extend(&mut self, container: Handle, added: &[Handle]) -> Result<(), HeapFull> {
        let place = place_of(container);
        let len = (self.words[place] & !HAS_ROOM) as usize;
        let mut start = self.words[place + 1] as usize;
        let new_len = len + added.len();
        let has_room = self.words[place] & HAS_ROOM != 0 && new_len <= len.next_power_of_two();
        if !has_room {
            let room = if len == 0 {
                new_len
            } else {
                new_len.next_power_of_two()
            };
            let new_start = self.reserve(room)? as usize;
            self.words.extend_from_within(start..start + len);
            self.words.resize(new_start + room, UNSET);
            start = new_start;
        }
        self.words[start + len..start + new_len].copy_from_slice(added);
        self.words[place] = new_len as u32 | if len == 0 { 0 } else { HAS_ROOM };
        self.words[place + 1] = start as u32;
        Ok(())
    }

    pub(super) fn set_state(&mut self, call: Handle, state: Handle) {
        self.words[place_of(call) + 2] = state;
    }

    /// Returns the container of a call's items, which is made with this tag if there is none yet.
    pub(super) fn items_of_call(&mut self, call: Handle, tag: Tag) -> Result<Handle, HeapFull> {
        let slot = place_of(call) + 3;
        if self.words[slot] == UNSET {
            self.words[slot] = self.add_container(tag)?;
        }
        Ok(self.words[slot])
    }

    pub(super) fn get(&self, handle: Handle) -> HeapObject<'_> {
        let place = place_of(handle);
        let word = |index: usize| self.words[place + index];
        let bits = || u64::from(word(0)) | u64::from(word(1)) << 32;
        let range = || word(0) as usize..(word(0) + word(1)) as usize;
        let items = || &self.words[word(1) as usize..][..(word(0) & !HAS_ROOM) as usize];
        match tag_of(handle) {
            Tag::Constant => match handle {
                FALSE | TRUE => HeapObject::Bool(handle == TRUE),
                EMPTY_TUPLE => HeapObject::Tuple(&[]),
                _ => HeapObject::None,
            },
            Tag::SmallInt => HeapObject::Int(place as i64),
            Tag::Int => HeapObject::Int(bits() as i64),
            Tag::Float => HeapObject::Float(f64::from_bits(bits())),
            Tag::Text => HeapObject::Text(&self.texts[range()]),
            Tag::Bytes => HeapObject::Bytes(&self.bytes[range()]),
            Tag::BigInt => HeapObject::BigInt(&self.bytes[range()]),
            Tag::Single => HeapObject::Tuple(&self.words[place..][..1]),
            Tag::Pair => HeapObject::Tuple(&self.words[place..][..2]),
            Tag::Tuple => HeapObject::Tuple(&self.words[place + 1..][..word(0) as usize]),
            Tag::List => HeapObject::List(items()),
            Tag::Dict => HeapObject::Dict(items()),
            Tag::Set => HeapObject::Set(items()),
            Tag::Global => HeapObject::Global {
                module: word(0),
                name: word(1),
            },
            Tag::Call => HeapObject::Call {
                callee: word(0),
                arguments: word(1),
                state: word(2),
                items: word(3),
            },
            Tag::Persistent => HeapObject::Persistent(word(0)),
        }
    }

    /// Returns the objects that this one refers to. Unset parts of a call read as `None`.
    pub(super) fn references(&self, handle: Handle) -> &[Handle] {
        match self.get(handle) {
            HeapObject::Tuple(all)
            | HeapObject::List(all)
            | HeapObject::Dict(all)
            | HeapObject::Set(all) => all,
            HeapObject::Call { .. } => &self.words[place_of(handle)..][..4],
            _ => &[],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containers_that_grow_in_turn_keep_their_items() {
        let mut heap = Heap::new(1 << 20);
        let lists = [Tag::List; 2].map(|tag| heap.add_container(tag).unwrap());
        let mut expected: Vec<Handle> = Vec::new();
        for round in 0..40 {
            let added: Vec<Handle> = (0..round % 5).map(|item| round * 10 + item).collect();
            expected.extend(&added);
            for list in lists {
                heap.extend(list, &added).unwrap();
                assert_eq!(heap.references(list), expected);
            }
        }
        assert!(heap.places() < 2 * 4 * expected.len());
    }

    #[test]
    fn integers_keep_their_value_on_both_sides_of_the_small_range() {
        let mut heap = Heap::new(1 << 10);
        for value in [0, -1, (1 << 28) - 1, 1 << 28, i64::MIN, i64::MAX] {
            let handle = heap.add_int(value).unwrap();
            assert!(matches!(heap.get(handle), HeapObject::Int(found) if found == value));
        }
    }
}
