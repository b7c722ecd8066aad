//! A nest of dicts, lists and objects as flat names, joined with "." as DCP joins them.

use std::collections::HashSet;

use reshardcheck_core::{Detail, Limits, Refusal};
use reshardcheck_support::text::quoted;

use super::archive::Archive;
use super::entry::{EntryContent, StateEntry, is_tensor_like};
use super::holders::TensorHolders;
use crate::pickle::{Pickled, ValuePrinter};

/// The name of a tensor or another value that was saved by itself.
const BARE_NAME: &str = "tensor";
/// The most items of a container without tensors that are listed one by one. A larger container is
/// one value.
const LISTED_VALUES: usize = 2048;
/// The attributes of a module whose items its `state_dict` names without them.
const MODULE_TABLES: [&str; 3] = ["_parameters", "_buffers", "_modules"];

/// The memory that entries may take for each byte of the pickle. Shared references let a small
/// pickle describe a huge tree, so each entry is charged about what it takes here and in a
/// checkpoint.
const BYTES_PER_PICKLE_BYTE: u64 = 44;
const LEAST_BYTES: u64 = 64 << 10;
const PLAIN_BYTES: usize = 320;
const TENSOR_BYTES: usize = 500;
const COPIES_OF_A_NAME: usize = 2;

/// Lists the entries of the values of one pickle.
pub(crate) struct Flattener<'p> {
    archive: &'p Archive,
    holders: TensorHolders,
    printer: ValuePrinter,
    entries: Vec<StateEntry>,
    ancestors: Vec<usize>,
    /// The objects that have been unfolded. Objects other than modules refer to each other in all
    /// directions, so each is unfolded once.
    unfolded: HashSet<usize>,
    bytes_left: u64,
    /// What is left of the half of the allowance that may go to listing containers without tensors.
    listing_bytes_left: u64,
}

/// Lists every entry of a saved object.
pub(crate) fn read_state(root: Pickled, archive: &Archive) -> Result<Vec<StateEntry>, Refusal> {
    Flattener::new(root, archive).flatten(root, "")
}

fn joined(prefix: &str, key: &str) -> String {
    match prefix {
        "" => key.to_owned(),
        _ => format!("{prefix}.{key}"),
    }
}

impl<'p> Flattener<'p> {
    pub(crate) fn new(root: Pickled<'p>, archive: &'p Archive) -> Self {
        let allowance = LEAST_BYTES + root.pickle_len() * BYTES_PER_PICKLE_BYTE;
        Self {
            archive,
            holders: TensorHolders::find(root),
            printer: ValuePrinter::new(root),
            entries: Vec::new(),
            ancestors: Vec::new(),
            unfolded: HashSet::new(),
            bytes_left: allowance,
            listing_bytes_left: allowance / 2,
        }
    }

    /// Lists the entries of a value, with names that start with `prefix` unless it is empty.
    pub(crate) fn flatten(
        &mut self,
        value: Pickled<'p>,
        prefix: &str,
    ) -> Result<Vec<StateEntry>, Refusal> {
        self.visit(value, prefix)?;
        let entries = std::mem::take(&mut self.entries);
        let mut names = HashSet::new();
        for entry in entries.iter().filter(|entry| !entry.is_plain()) {
            if !names.insert(&entry.name) {
                let why = format!("two tensors flatten to {}", quoted(&entry.name));
                return Err(Detail::FormatUnsupported.because(why));
            }
        }
        Ok(entries)
    }

    /// Lists the items of a dict that the reader does not take itself. An item with tensors inside
    /// becomes a single entry, which cannot be compared.
    pub(crate) fn other_items(
        &mut self,
        dict: Pickled<'p>,
        is_taken: impl Fn(&str) -> bool,
    ) -> Result<Vec<StateEntry>, Refusal> {
        for (position, (key, value)) in dict.entries().into_iter().flatten().enumerate() {
            let name = self.key_text(key, position);
            if is_taken(&name) {
                self.spend(name.len())?;
            } else if self.holders.include(value) {
                self.add(&name, EntryContent::Plain(None))?;
            } else {
                self.visit(value, &name)?;
            }
        }
        Ok(std::mem::take(&mut self.entries))
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Refusal> {
        let why = "it unfolds to far more entries than a state dict of its size has";
        let left = self.bytes_left.checked_sub(bytes as u64);
        self.bytes_left = left.ok_or_else(|| Detail::ResourceManifestBomb.because(why))?;
        Ok(())
    }

    fn add(&mut self, name: &str, content: EntryContent) -> Result<(), Refusal> {
        let bytes = match &content {
            EntryContent::Plain(text) => PLAIN_BYTES + text.as_ref().map_or(0, String::len),
            EntryContent::Distributed(tensor) => TENSOR_BYTES * (1 + tensor.regions.len()),
            EntryContent::Array(array) => TENSOR_BYTES + array.bytes.len(),
            EntryContent::Dense(stored) => TENSOR_BYTES * stored.shape.len().div_ceil(8).max(1),
            EntryContent::Unreadable(_) => TENSOR_BYTES,
        };
        self.spend(bytes + COPIES_OF_A_NAME * name.len())?;
        let name = if name.is_empty() { BARE_NAME } else { name }.to_owned();
        self.entries.push(StateEntry { name, content });
        Ok(())
    }

    fn visit(&mut self, value: Pickled<'p>, name: &str) -> Result<(), Refusal> {
        self.spend(1 + name.len())?;
        if is_tensor_like(value) {
            return self.add_tensor(value, name);
        }
        let identity = value.identity();
        if identity.is_some_and(|it| self.ancestors.contains(&it)) {
            return self.add(name, EntryContent::Plain(None));
        }
        let holds_tensors = self.holders.include(value);
        if !holds_tensors && !self.is_worth_listing(value, name) {
            let text = self.printer.print(value);
            return self.add(name, EntryContent::Plain(text));
        }
        if self.ancestors.len() == Limits::NESTING {
            let why = format!("it nests deeper than {}", Limits::NESTING);
            return Err(Detail::ResourceManifestBomb.because(why));
        }
        self.ancestors.extend(identity);
        self.descend(value, name)?;
        self.ancestors
            .truncate(self.ancestors.len() - usize::from(identity.is_some()));
        Ok(())
    }

    fn add_tensor(&mut self, value: Pickled<'p>, name: &str) -> Result<(), Refusal> {
        let content = EntryContent::of_tensor(value, self.archive);
        let content = content.map_err(|fault| fault.within(quoted(name)).of_tensor(name))?;
        // The wrappers that give a tensor attributes take them as their fourth argument.
        let attributes = value.argument(3).filter(|it| it.entries().is_some());
        if let EntryContent::Dense(_) = content
            && attributes.is_some_and(|it| self.holders.include(it))
        {
            self.add(&joined(name, "__dict__"), EntryContent::Plain(None))?;
        }
        self.add(name, content)
    }

    /// Whether a value without tensors is listed item by item, so that a changed setting has a name.
    fn is_worth_listing(&mut self, value: Pickled, name: &str) -> bool {
        let is_namespace = value
            .class()
            .is_some_and(|class| class.name.ends_with("Namespace"));
        let attributes = value.state().filter(|_| is_namespace || name.is_empty());
        let len = match value.entries().or_else(|| attributes?.entries()) {
            Some(entries) => entries.len(),
            None if value.item(0).is_some_and(|first| first.entries().is_some()) => {
                value.items().map_or(0, |items| items.len())
            }
            None => return false,
        };
        let bytes = (len * (PLAIN_BYTES + (1 + COPIES_OF_A_NAME) * name.len())) as u64;
        let fits = len <= LISTED_VALUES
            && self.ancestors.len() < Limits::NESTING
            && bytes <= self.listing_bytes_left;
        if fits {
            self.listing_bytes_left -= bytes;
        }
        fits
    }

    fn descend(&mut self, value: Pickled<'p>, name: &str) -> Result<(), Refusal> {
        let is_container = value.entries().is_some() || value.items().is_some();
        self.visit_items(value, name)?;
        let state = value.state();
        if let Some(state) = state.filter(|state| state.field("_modules").is_some()) {
            return self.visit_module(state, name);
        }
        if !is_container && value.identity().is_some_and(|it| !self.unfolded.insert(it)) {
            return self.add(name, EntryContent::Plain(None));
        }
        if let Some(arguments) = value.arguments().filter(|it| self.holders.include(*it)) {
            self.visit_items(arguments, name)?;
        }
        // A state dict's own state is `_metadata`, the versions of its modules.
        match state {
            Some(state) if !is_container || self.holders.include(state) => self.visit(state, name),
            _ => Ok(()),
        }
    }

    fn visit_items(&mut self, container: Pickled<'p>, name: &str) -> Result<(), Refusal> {
        for (position, (key, value)) in container.entries().into_iter().flatten().enumerate() {
            let key = self.key_text(key, position);
            self.visit(value, &joined(name, &key))?;
        }
        for (position, item) in container.items().into_iter().flatten().enumerate() {
            self.visit(item, &joined(name, &position.to_string()))?;
        }
        Ok(())
    }

    /// Names a module's tensors as its `state_dict` would. Its hooks are private, and left out.
    fn visit_module(&mut self, state: Pickled<'p>, name: &str) -> Result<(), Refusal> {
        for (key, value) in state.entries().into_iter().flatten() {
            let key = key.text().unwrap_or("?");
            self.spend(1)?;
            if MODULE_TABLES.contains(&key) {
                self.visit_items(value, name)?;
            } else if !key.starts_with('_') || self.holders.include(value) {
                self.visit(value, &joined(name, key))?;
            }
        }
        Ok(())
    }

    /// Returns Python's `str` of a key. A key that has none, such as a tensor, is named by its
    /// position.
    fn key_text(&mut self, key: Pickled, position: usize) -> String {
        if let Some(text) = key.text() {
            return text.to_owned();
        }
        if let Some(number) = key.int() {
            return number.to_string();
        }
        self.printer
            .print(key)
            .unwrap_or_else(|| position.to_string())
    }
}
