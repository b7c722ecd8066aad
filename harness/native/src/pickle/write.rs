//! Writing pickles, with only the protocol 2 opcodes that `torch.load(weights_only=True)` accepts.

#[derive(Clone, Debug)]
pub(crate) enum Literal {
    None,
    Bool(bool),
    Int(u64),
    Text(String),
    Tuple(Vec<Literal>),
    List(Vec<Literal>),
    Dict(Vec<(Literal, Literal)>),
    OrderedDict(Vec<(Literal, Literal)>),
    Global(&'static str, &'static str),
    /// A module, a function or class in it, and the arguments to call it with.
    Call(&'static str, &'static str, Vec<Literal>),
    /// A module, a class in it, and the state of an instance.
    Object(&'static str, &'static str, Box<Literal>),
    Persistent(Box<Literal>),
}

/// Items per opcode, as Python writes them, so that no reader's stack grows with a container.
const BATCH: usize = 1000;

impl Literal {
    pub(crate) fn text(text: &str) -> Self {
        Self::Text(text.to_owned())
    }

    pub(crate) fn counts(counts: &[u64]) -> Self {
        Self::Tuple(counts.iter().copied().map(Self::Int).collect())
    }

    /// A dict whose keys are names.
    pub(crate) fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Dict(
            fields
                .into_iter()
                .map(|(name, value)| (Self::text(name), value))
                .collect(),
        )
    }

    pub(crate) fn to_pickle(&self) -> Vec<u8> {
        let mut out = vec![0x80, 2];
        self.write(&mut out);
        out.push(b'.');
        out
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::None => out.push(b'N'),
            Self::Bool(value) => out.push(if *value { 0x88 } else { 0x89 }),
            Self::Int(value) => match i32::try_from(*value) {
                Ok(small) => out.extend([b'J'].into_iter().chain(small.to_le_bytes())),
                Err(_) => out.extend([0x8a, 8].into_iter().chain(value.to_le_bytes())),
            },
            Self::Text(text) => {
                out.push(b'X');
                out.extend((text.len() as u32).to_le_bytes());
                out.extend(text.as_bytes());
            }
            Self::Tuple(items) => write_marked(items, b't', out),
            Self::List(items) => {
                out.push(b']');
                items
                    .chunks(BATCH)
                    .for_each(|batch| write_marked(batch, b'e', out));
            }
            Self::Dict(entries) => {
                out.push(b'}');
                write_entries(entries, out);
            }
            Self::OrderedDict(entries) => {
                Self::Call("collections", "OrderedDict", Vec::new()).write(out);
                write_entries(entries, out);
            }
            Self::Global(module, name) => out.extend(format!("c{module}\n{name}\n").as_bytes()),
            Self::Call(module, name, arguments) => {
                Self::Global(module, name).write(out);
                write_marked(arguments, b't', out);
                out.push(b'R');
            }
            Self::Object(module, name, state) => {
                Self::Global(module, name).write(out);
                out.extend([b')', 0x81]);
                state.write(out);
                out.push(b'b');
            }
            Self::Persistent(id) => {
                id.write(out);
                out.push(b'Q');
            }
        }
    }
}

fn write_marked<'a>(items: impl IntoIterator<Item = &'a Literal>, opcode: u8, out: &mut Vec<u8>) {
    out.push(b'(');
    items.into_iter().for_each(|item| item.write(out));
    out.push(opcode);
}

fn write_entries(entries: &[(Literal, Literal)], out: &mut Vec<u8>) {
    for batch in entries.chunks(BATCH) {
        write_marked(
            batch.iter().flat_map(|(key, value)| [key, value]),
            b'u',
            out,
        );
    }
}
