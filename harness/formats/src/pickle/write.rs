//! Writing pickles, with only the protocol 2 opcodes that `torch.load(weights_only=True)` accepts.

use std::collections::BTreeSet;
use std::rc::Rc;

#[derive(Clone, Debug)]
pub(crate) enum Literal {
    None,
    Bool(bool),
    Int(u64),
    Float(f64),
    Text(String),
    Tuple(Vec<Literal>),
    List(Vec<Literal>),
    Dict(Vec<(Literal, Literal)>),
    OrderedDict(Vec<(Literal, Literal)>),
    Global(&'static str, &'static str),
    /// A call, given as a module, a function or class in it, and the arguments.
    Call(&'static str, &'static str, Vec<Literal>),
    /// An instance, given as a module, a class in it, and the state.
    Object(&'static str, &'static str, Box<Literal>),
    /// A named tuple, given as a module, a class in it, and the fields.
    NamedTuple(&'static str, &'static str, Vec<Literal>),
    Persistent(Box<Literal>),
    /// One object that several places refer to, and its slot in the memo.
    Shared(u8, Rc<Literal>),
}

/// The number of items for each opcode. Python writes them so, which keeps a reader's stack from
/// growing with a container.
const BATCH: usize = 1000;
/// The opcode that makes an instance without calling its constructor.
const NEW: u8 = 0x81;

impl Literal {
    pub(crate) fn text(text: &str) -> Self {
        Self::Text(text.to_owned())
    }

    pub(crate) fn counts(counts: &[u64]) -> Self {
        Self::Tuple(counts.iter().copied().map(Self::Int).collect())
    }

    /// Makes a dict whose keys are names.
    pub(crate) fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Dict(
            fields
                .into_iter()
                .map(|(name, value)| (Self::text(name), value))
                .collect(),
        )
    }

    pub(crate) fn object<'a>(
        module: &'static str,
        class: &'static str,
        attributes: impl IntoIterator<Item = (&'a str, Self)>,
    ) -> Self {
        Self::Object(module, class, Box::new(Self::record(attributes)))
    }

    /// Makes the constant `torch.strided`.
    pub(crate) fn strided_layout() -> Self {
        let name = vec![Self::text("torch.strided")];
        Self::Call("torch.serialization", "_get_layout", name)
    }

    pub(crate) fn to_pickle(&self) -> Vec<u8> {
        let mut pickler = Pickler {
            out: vec![0x80, 2],
            memo: BTreeSet::new(),
        };
        pickler.write(self);
        pickler.out.push(b'.');
        pickler.out
    }
}

struct Pickler {
    out: Vec<u8>,
    memo: BTreeSet<u8>,
}

impl Pickler {
    fn write(&mut self, literal: &Literal) {
        match literal {
            Literal::None => self.out.push(b'N'),
            Literal::Bool(value) => self.out.push(if *value { 0x88 } else { 0x89 }),
            Literal::Int(value) => match i32::try_from(*value) {
                Ok(small) => self.opcode(b"J", &small.to_le_bytes()),
                Err(_) => self.opcode(&[0x8a, 8], &value.to_le_bytes()),
            },
            Literal::Float(value) => self.opcode(b"G", &value.to_be_bytes()),
            Literal::Text(text) => {
                self.opcode(b"X", &(text.len() as u32).to_le_bytes());
                self.out.extend(text.as_bytes());
            }
            Literal::Tuple(items) => self.marked(items, b't'),
            Literal::List(items) => {
                self.out.push(b']');
                for batch in items.chunks(BATCH) {
                    self.marked(batch, b'e');
                }
            }
            Literal::Dict(entries) => {
                self.out.push(b'}');
                self.entries(entries);
            }
            Literal::OrderedDict(entries) => {
                self.call("collections", "OrderedDict", &[], b'R');
                self.entries(entries);
            }
            Literal::Global(module, name) => self.global(module, name),
            Literal::Call(module, name, arguments) => self.call(module, name, arguments, b'R'),
            Literal::NamedTuple(module, name, fields) => self.call(module, name, fields, NEW),
            Literal::Object(module, name, state) => {
                self.call(module, name, &[], NEW);
                self.write(state);
                self.out.push(b'b');
            }
            Literal::Persistent(id) => {
                self.write(id);
                self.out.push(b'Q');
            }
            Literal::Shared(slot, _) if self.memo.contains(slot) => self.opcode(b"h", &[*slot]),
            Literal::Shared(slot, shared) => {
                self.write(shared);
                self.opcode(b"q", &[*slot]);
                self.memo.insert(*slot);
            }
        }
    }

    fn opcode(&mut self, code: &[u8], operand: &[u8]) {
        self.out.extend(code);
        self.out.extend(operand);
    }

    fn global(&mut self, module: &str, name: &str) {
        for part in ["c", module, "\n", name, "\n"] {
            self.out.extend(part.as_bytes());
        }
    }

    fn call(&mut self, module: &str, name: &str, arguments: &[Literal], opcode: u8) {
        self.global(module, name);
        self.marked(arguments, b't');
        self.out.push(opcode);
    }

    fn marked<'a>(&mut self, items: impl IntoIterator<Item = &'a Literal>, opcode: u8) {
        self.out.push(b'(');
        for item in items {
            self.write(item);
        }
        self.out.push(opcode);
    }

    fn entries(&mut self, entries: &[(Literal, Literal)]) {
        for batch in entries.chunks(BATCH) {
            self.marked(batch.iter().flat_map(|(key, value)| [key, value]), b'u');
        }
    }
}
