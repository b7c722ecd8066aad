//! The stack machine of pickle protocols 2 to 5.

use reshardcheck_format::{Detail, Limits, Refusal};

use super::{Id, Node, Pickle};
use crate::excess::too_many_bytes;

/// Python's own recursion limit stops it from writing a nest anywhere near this deep.
const OPEN_MARKS: usize = 10_000;
/// Python writes lists and dicts in batches of 1,000, so only a giant tuple comes close.
const STACK_VALUES: usize = 1 << 20;
/// The objects may take this many times the limit on the pickle's own size.
const MEMORY_FACTOR: u64 = 4;

const NONE: Id = 0;
const FALSE: Id = 1;
const TRUE: Id = 2;
const OPAQUE: Id = 3;
const UNSET: Id = Id::MAX;

struct Machine<'a> {
    bytes: &'a [u8],
    position: usize,
    nodes: Vec<Node<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: Vec<Id>,
    memory_left: u64,
}

pub(super) fn run(bytes: &[u8], limits: Limits) -> Result<Pickle<'_>, Refusal> {
    let mut machine = Machine {
        bytes,
        position: 0,
        nodes: vec![
            Node::None,
            Node::Bool(false),
            Node::Bool(true),
            Node::Opaque,
        ],
        stack: Vec::new(),
        marks: Vec::new(),
        memo: Vec::new(),
        // The cap also keeps every index within an `Id`.
        memory_left: limits
            .manifest_bytes
            .saturating_mul(MEMORY_FACTOR)
            .min(1 << 36),
    };
    loop {
        let at = machine.position;
        match machine.step() {
            Ok(Some(root)) => {
                return Ok(Pickle {
                    nodes: machine.nodes,
                    root,
                });
            }
            Ok(None) => {}
            Err(refusal) => return Err(refusal.within(format_args!("byte {at} of the pickle"))),
        }
    }
}

fn malformed(why: impl Into<String>) -> Refusal {
    Detail::ManifestMalformed.because(why)
}

fn too_much(what: String) -> Refusal {
    Detail::ResourceManifestBomb.because(what)
}

impl<'a> Machine<'a> {
    /// Runs one opcode, and returns the result if it was the last.
    fn step(&mut self) -> Result<Option<Id>, Refusal> {
        match self.take(1)?[0] {
            b'.' => return self.pop().map(Some),
            0x80 => match self.number(1)? {
                2..=5 => {}
                other => {
                    return Err(
                        Detail::FormatUnsupported.because(format!("pickle protocol {other}"))
                    );
                }
            },
            // Frames only help a reader to buffer.
            0x95 => drop(self.take(8)?),
            b'(' => self.mark()?,
            b'0' => drop(self.pop()?),
            b'1' => drop(self.pop_marked()?),
            b'2' => self.push(self.top()?)?,

            b'N' => self.push(NONE)?,
            0x88 => self.push(TRUE)?,
            0x89 => self.push(FALSE)?,
            b'K' => self
                .number(1)
                .and_then(|value| self.make(Node::Int(value as i64)))?,
            b'M' => self
                .number(2)
                .and_then(|value| self.make(Node::Int(value as i64)))?,
            b'J' => self.take(4).and_then(|bytes| self.make(signed(bytes)))?,
            0x8a => self.counted(1).and_then(|bytes| self.make(signed(bytes)))?,
            0x8b => self.counted(4).and_then(|bytes| self.make(signed(bytes)))?,
            b'G' => self.take(8).and_then(|_| self.push(OPAQUE))?,
            0x8c | b'U' => self.counted(1).and_then(|bytes| self.make(text(bytes)))?,
            b'X' | b'T' => self.counted(4).and_then(|bytes| self.make(text(bytes)))?,
            0x8d => self.counted(8).and_then(|bytes| self.make(text(bytes)))?,
            b'C' => self.counted(1).and_then(|_| self.push(OPAQUE))?,
            b'B' => self.counted(4).and_then(|_| self.push(OPAQUE))?,
            0x8e | 0x96 => self.counted(8).and_then(|_| self.push(OPAQUE))?,

            b')' => self.make(Node::Tuple(Vec::new()))?,
            opcode @ 0x85..=0x87 => self
                .pop_last(usize::from(opcode - 0x84))
                .and_then(|items| self.make(Node::Tuple(items)))?,
            b't' => self
                .pop_marked()
                .and_then(|items| self.make(Node::Tuple(items)))?,
            b']' => self.make(Node::List(Vec::new()))?,
            b'}' => self.make(Node::Dict(Vec::new()))?,
            0x8f => self.make(Node::Set)?,
            0x91 => self.pop_marked().and_then(|_| self.make(Node::Set))?,
            0x90 => drop(self.pop_marked()?),
            b'a' => self
                .pop_last(1)
                .and_then(|items| self.extend(Node::List(Vec::new()), items))?,
            b'e' => self
                .pop_marked()
                .and_then(|items| self.extend(Node::List(Vec::new()), items))?,
            b's' => self
                .pop_last(2)
                .and_then(|items| self.extend(Node::Dict(Vec::new()), items))?,
            b'u' => self
                .pop_marked()
                .and_then(|items| self.extend(Node::Dict(Vec::new()), items))?,

            b'q' => self.number(1).and_then(|slot| self.remember(slot))?,
            b'r' => self.number(4).and_then(|slot| self.remember(slot))?,
            0x94 => self.remember(self.memo.len() as u64)?,
            b'h' => self.number(1).and_then(|slot| self.recall(slot))?,
            b'j' => self.number(4).and_then(|slot| self.recall(slot))?,

            b'c' => {
                let (module, name) = (self.line()?, self.line()?);
                self.make(Node::Global { module, name })?;
            }
            0x93 => {
                let (name, module) = (self.pop()?, self.pop()?);
                self.make(Node::Global { module, name })?;
            }
            b'R' | 0x81 => self.call()?,
            // No class that we read takes keyword arguments.
            0x92 => self.pop().and_then(|_| self.call())?,
            b'b' => self.build()?,
            b'Q' => self.pop().and_then(|id| self.make(Node::Persistent(id)))?,

            opcode @ (b'F' | b'I' | b'L' | b'P' | b'S' | b'V' | b'd' | b'g' | b'i' | b'l'
            | b'o' | b'p')
            | opcode @ (0x82..=0x84 | 0x97 | 0x98) => {
                let kinds = "protocols 0 and 1, extension codes and out-of-band buffers";
                let why = format!("opcode 0x{opcode:02x}: {kinds} are not read");
                return Err(Detail::FormatUnsupported.because(why));
            }
            opcode => return Err(malformed(format!("0x{opcode:02x} is not an opcode"))),
        }
        Ok(None)
    }

    fn take(&mut self, len: u64) -> Result<&'a [u8], Refusal> {
        let rest = &self.bytes[self.position..];
        let taken = usize::try_from(len).ok().and_then(|len| rest.get(..len));
        let taken =
            taken.ok_or_else(|| malformed("it ends too soon; the file may be cut short"))?;
        self.position += taken.len();
        Ok(taken)
    }

    fn number(&mut self, width: u64) -> Result<u64, Refusal> {
        Ok(self
            .take(width)?
            .iter()
            .rev()
            .fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// Bytes that follow their own length.
    fn counted(&mut self, width: u64) -> Result<&'a [u8], Refusal> {
        let len = self.number(width)?;
        self.take(len)
    }

    fn line(&mut self) -> Result<Id, Refusal> {
        let len = self.bytes[self.position..]
            .iter()
            .take_while(|&&byte| byte != b'\n')
            .count();
        let line = self.take(len as u64 + 1)?;
        self.store(text(&line[..len]))
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Refusal> {
        let left = self.memory_left.checked_sub(bytes as u64);
        self.memory_left = left.ok_or_else(|| {
            too_many_bytes(format!(
                "its objects take more than {MEMORY_FACTOR} times the limit on metadata"
            ))
        })?;
        Ok(())
    }

    fn store(&mut self, node: Node<'a>) -> Result<Id, Refusal> {
        self.spend(size_of::<Node>())?;
        self.nodes.push(node);
        Ok((self.nodes.len() - 1) as Id)
    }

    fn make(&mut self, node: Node<'a>) -> Result<(), Refusal> {
        self.store(node).and_then(|id| self.push(id))
    }

    fn push(&mut self, id: Id) -> Result<(), Refusal> {
        if self.stack.len() == STACK_VALUES {
            return Err(too_much(format!(
                "more than {STACK_VALUES} values are on the stack"
            )));
        }
        self.stack.push(id);
        Ok(())
    }

    fn mark(&mut self) -> Result<(), Refusal> {
        if self.marks.len() == OPEN_MARKS {
            return Err(too_much(format!("it nests deeper than {OPEN_MARKS}")));
        }
        self.marks.push(self.stack.len());
        Ok(())
    }

    /// Where the last `count` values start. They must all be above the innermost mark.
    fn start_of_last(&self, count: usize) -> Result<usize, Refusal> {
        let floor = self.marks.last().copied().unwrap_or(0);
        let start = self
            .stack
            .len()
            .checked_sub(count)
            .filter(|&start| start >= floor);
        start.ok_or_else(|| malformed("too few values are on the stack"))
    }

    fn top(&self) -> Result<Id, Refusal> {
        Ok(self.stack[self.start_of_last(1)?])
    }

    fn pop(&mut self) -> Result<Id, Refusal> {
        let top = self.top()?;
        self.stack.pop();
        Ok(top)
    }

    fn pop_last(&mut self, count: usize) -> Result<Vec<Id>, Refusal> {
        let start = self.start_of_last(count)?;
        self.spend(count * size_of::<Id>())?;
        Ok(self.stack.drain(start..).collect())
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>, Refusal> {
        let start = self
            .marks
            .pop()
            .ok_or_else(|| malformed("no mark is open"))?;
        self.pop_last(self.stack.len() - start)
    }

    fn remember(&mut self, slot: u64) -> Result<(), Refusal> {
        // Slots are handed out in turn, so an honest one is below the number of bytes read.
        if slot > self.position as u64 {
            return Err(malformed(format!("memo slot {slot} is out of turn")));
        }
        let slot = slot as usize;
        if slot >= self.memo.len() {
            self.spend((slot + 1 - self.memo.len()) * size_of::<Id>())?;
            self.memo.resize(slot + 1, UNSET);
        }
        self.memo[slot] = self.top()?;
        Ok(())
    }

    fn recall(&mut self, slot: u64) -> Result<(), Refusal> {
        match self.memo.get(slot as usize) {
            Some(&id) if id != UNSET => self.push(id),
            _ => Err(malformed(format!("memo slot {slot} is empty"))),
        }
    }

    fn call(&mut self) -> Result<(), Refusal> {
        let (arguments, callee) = (self.pop()?, self.pop()?);
        self.make(Node::Call {
            callee,
            arguments,
            state: None,
            items: None,
        })
    }

    fn build(&mut self) -> Result<(), Refusal> {
        let (new_state, object) = (self.pop()?, self.top()?);
        let Node::Call { state, .. } = &mut self.nodes[object as usize] else {
            return Err(malformed(
                "state is given to something that is not an object",
            ));
        };
        *state = Some(new_state);
        Ok(())
    }

    /// Adds to the container on top of the stack, which must be of the same kind as `empty`.
    fn extend(&mut self, empty: Node<'a>, added: Vec<Id>) -> Result<(), Refusal> {
        let wants_dict = matches!(empty, Node::Dict(_));
        let mut target = self.top()?;
        if let Node::Call {
            callee,
            arguments,
            state,
            items,
        } = self.nodes[target as usize]
        {
            let items = items.map_or_else(|| self.store(empty), Ok)?;
            self.nodes[target as usize] = Node::Call {
                callee,
                arguments,
                state,
                items: Some(items),
            };
            target = items;
        }
        match &mut self.nodes[target as usize] {
            Node::List(items) if !wants_dict => items.extend(added),
            Node::Dict(items) if wants_dict && added.len().is_multiple_of(2) => items.extend(added),
            _ => {
                return Err(malformed(
                    "items are added to something that cannot hold them",
                ));
            }
        }
        Ok(())
    }
}

/// A little-endian two's-complement integer.
fn signed(bytes: &[u8]) -> Node<'static> {
    if bytes.len() > 8 {
        return Node::Opaque;
    }
    let negative = bytes.last().is_some_and(|&byte| byte >= 0x80);
    let mut wide = [if negative { 0xff } else { 0 }; 8];
    wide[..bytes.len()].copy_from_slice(bytes);
    Node::Int(i64::from_le_bytes(wide))
}

/// Python allows lone surrogates in a string. Such a one is no name, but no fault either.
fn text(bytes: &[u8]) -> Node<'_> {
    std::str::from_utf8(bytes).map_or(Node::Opaque, Node::Text)
}
