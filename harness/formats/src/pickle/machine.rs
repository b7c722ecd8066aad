//! The stack machine of pickle protocols 2 to 5.

use std::io::BufRead;
use std::path::Path;

use reshardcheck_core::{Detail, Error, Limits};

use super::fault::{MEMORY_FACTOR, OPEN_MARKS, PickleFault, STACK_VALUES};
use super::heap::{EMPTY_TUPLE, FALSE, Handle, Heap, NONE, TRUE, Tag, UNSET, tag_of};
use super::input::PickleInput;
use super::value::Pickle;

struct Machine<R> {
    input: PickleInput<R>,
    heap: Heap,
    stack: Vec<Handle>,
    marks: Vec<usize>,
    memo: Vec<Handle>,
}

/// Reads a pickle of at most `len` bytes, in time and memory that are linear in its size. Faults of
/// form get the detail `malformed`, and `path` is for failures to read.
pub(crate) fn unpickle(
    reader: impl BufRead,
    len: u64,
    path: &Path,
    malformed: Detail,
    limits: Limits,
) -> Result<Pickle, Error> {
    let mut machine = Machine {
        input: PickleInput::new(reader, len),
        heap: Heap::new(limits.manifest_bytes.saturating_mul(MEMORY_FACTOR)),
        stack: Vec::with_capacity(32),
        marks: Vec::new(),
        memo: Vec::with_capacity(32),
    };
    loop {
        let position = machine.input.position;
        match machine.step() {
            Ok(Some(root)) => return Ok(Pickle::new(machine.heap, root, machine.input.position)),
            Ok(None) => {}
            Err(fault) => return Err(fault.at(position, path, malformed)),
        }
    }
}

impl<R: BufRead> Machine<R> {
    /// Runs one opcode, and returns the result if it was the last.
    fn step(&mut self) -> Result<Option<Handle>, PickleFault> {
        match self.input.number::<1>()? as u8 {
            b'.' => return self.pop().map(Some),
            0x80 => match self.input.number::<1>()? {
                2..=5 => {}
                other => return Err(PickleFault::Protocol(other)),
            },
            // Frames only help a reader to buffer.
            0x95 => drop(self.input.number::<8>()?),
            b'(' => self.mark()?,
            b'0' => drop(self.pop()?),
            b'1' => {
                let start = self.close_mark()?;
                self.stack.truncate(start);
            }
            b'b' => self.build()?,

            b'a' => self.extend(Tag::List, self.start_of_last(1)?)?,
            b's' => self.extend(Tag::Dict, self.start_of_last(2)?)?,
            b'e' => self.extend_from_mark(Tag::List)?,
            b'u' => self.extend_from_mark(Tag::Dict)?,
            0x90 => self.extend_from_mark(Tag::Set)?,

            b'q' => self.remember_at::<1>()?,
            b'r' => self.remember_at::<4>()?,
            0x94 => self.remember(self.memo.len() as u64)?,

            opcode => {
                let made = self.make(opcode)?;
                if self.stack.len() == STACK_VALUES {
                    return Err(PickleFault::StackDeep);
                }
                self.stack.push(made);
            }
        }
        Ok(None)
    }

    /// Runs an opcode that leaves a new value on the stack.
    fn make(&mut self, opcode: u8) -> Result<Handle, PickleFault> {
        let Self { input, heap, .. } = self;
        Ok(match opcode {
            b'N' => NONE,
            0x88 => TRUE,
            0x89 => FALSE,
            b'K' => heap.add_int(input.number::<1>()? as i64)?,
            b'M' => heap.add_int(input.number::<2>()? as i64)?,
            b'J' => heap.add_int(i64::from(input.number::<4>()? as i32))?,
            0x8a => add_long(heap, input.counted::<1>()?)?,
            0x8b => add_long(heap, input.counted::<4>()?)?,
            b'G' => heap.add_bits(Tag::Float, input.number::<8>()?.swap_bytes())?,
            0x8c | b'U' => heap.add_text(input.counted::<1>()?)?,
            b'X' | b'T' => heap.add_text(input.counted::<4>()?)?,
            0x8d => heap.add_text(input.counted::<8>()?)?,
            b'C' => heap.add_bytes(Tag::Bytes, input.counted::<1>()?)?,
            b'B' => heap.add_bytes(Tag::Bytes, input.counted::<4>()?)?,
            0x8e | 0x96 => heap.add_bytes(Tag::Bytes, input.counted::<8>()?)?,

            b']' => heap.add_container(Tag::List)?,
            b'}' => heap.add_container(Tag::Dict)?,
            0x8f => heap.add_container(Tag::Set)?,
            b')' => EMPTY_TUPLE,
            0x85..=0x87 => self.tuple(self.start_of_last(usize::from(opcode - 0x84))?)?,
            b't' => {
                let start = self.close_mark()?;
                self.tuple(start)?
            }
            0x91 => self.frozen_set()?,

            b'2' => self.top()?,
            b'h' => self.recall::<1>()?,
            b'j' => self.recall::<4>()?,

            b'c' => {
                let module = heap.add_text(input.line()?)?;
                let name = heap.add_text(input.line()?)?;
                heap.add(Tag::Global, &[module, name])?
            }
            0x93 => {
                let name = self.pop()?;
                let module = self.pop()?;
                self.heap.add(Tag::Global, &[module, name])?
            }
            b'R' | 0x81 => self.call(UNSET)?,
            // Keyword arguments are kept as the state, so that what they hold is not lost.
            0x92 => {
                let keywords = self.pop()?;
                self.call(keywords)?
            }
            b'Q' => {
                let id = self.pop()?;
                self.heap.add(Tag::Persistent, &[id])?
            }

            b'F'
            | b'I'
            | b'L'
            | b'P'
            | b'S'
            | b'V'
            | b'd'
            | b'g'
            | b'i'
            | b'l'
            | b'o'
            | b'p'
            | 0x82..=0x84
            | 0x97
            | 0x98 => return Err(PickleFault::UnreadOpcode(opcode)),
            _ => return Err(PickleFault::NoOpcode(opcode)),
        })
    }

    fn mark(&mut self) -> Result<(), PickleFault> {
        if self.marks.len() == OPEN_MARKS {
            return Err(PickleFault::MarksDeep);
        }
        self.marks.push(self.stack.len());
        Ok(())
    }

    /// Closes the innermost mark, and returns where the values above it start.
    fn close_mark(&mut self) -> Result<usize, PickleFault> {
        self.marks.pop().ok_or(PickleFault::NoMark)
    }

    /// Returns where the last `count` values start. They must all be above the innermost mark.
    fn start_of_last(&self, count: usize) -> Result<usize, PickleFault> {
        let floor = self.marks.last().copied().unwrap_or(0);
        match self.stack.len().checked_sub(count) {
            Some(start) if start >= floor => Ok(start),
            _ => Err(PickleFault::StackShort),
        }
    }

    fn top(&self) -> Result<Handle, PickleFault> {
        Ok(self.stack[self.start_of_last(1)?])
    }

    fn pop(&mut self) -> Result<Handle, PickleFault> {
        let top = self.top()?;
        self.stack.pop();
        Ok(top)
    }

    fn tuple(&mut self, start: usize) -> Result<Handle, PickleFault> {
        let tuple = self.heap.add_tuple(&self.stack[start..])?;
        self.stack.truncate(start);
        Ok(tuple)
    }

    fn frozen_set(&mut self) -> Result<Handle, PickleFault> {
        let start = self.close_mark()?;
        let set = self.heap.add_container(Tag::Set)?;
        self.heap.extend(set, &self.stack[start..])?;
        self.stack.truncate(start);
        Ok(set)
    }

    fn remember_at<const WIDTH: usize>(&mut self) -> Result<(), PickleFault> {
        let slot = self.input.number::<WIDTH>()?;
        self.remember(slot)
    }

    fn remember(&mut self, slot: u64) -> Result<(), PickleFault> {
        // Slots are handed out in turn, so an honest one is below the number of bytes read.
        if slot > self.input.position {
            return Err(PickleFault::BadSlot(slot));
        }
        let slot = slot as usize;
        if slot >= self.memo.len() {
            self.heap
                .spend((slot + 1 - self.memo.len()) * size_of::<Handle>())?;
            self.memo.resize(slot + 1, UNSET);
        }
        self.memo[slot] = self.top()?;
        Ok(())
    }

    fn recall<const WIDTH: usize>(&mut self) -> Result<Handle, PickleFault> {
        let slot = self.input.number::<WIDTH>()?;
        match self.memo.get(slot as usize) {
            Some(&handle) if handle != UNSET => Ok(handle),
            _ => Err(PickleFault::BadSlot(slot)),
        }
    }

    fn call(&mut self, state: Handle) -> Result<Handle, PickleFault> {
        let arguments = self.pop()?;
        let callee = self.pop()?;
        Ok(self
            .heap
            .add(Tag::Call, &[callee, arguments, state, UNSET])?)
    }

    fn build(&mut self) -> Result<(), PickleFault> {
        let state = self.pop()?;
        let object = self.top()?;
        if tag_of(object) != Tag::Call {
            return Err(PickleFault::NoObject);
        }
        self.heap.set_state(object, state);
        Ok(())
    }

    fn extend_from_mark(&mut self, tag: Tag) -> Result<(), PickleFault> {
        let start = self.close_mark()?;
        self.extend(tag, start)
    }

    /// Moves the values from `start` on into the container below them, which must have this tag.
    fn extend(&mut self, tag: Tag, start: usize) -> Result<(), PickleFault> {
        let count = self.stack.len() - start;
        let mut container = self.stack[self.start_of_last(count + 1)?];
        if tag_of(container) == Tag::Call {
            container = self.heap.items_of_call(container, tag)?;
        }
        if tag_of(container) != tag || tag == Tag::Dict && !count.is_multiple_of(2) {
            return Err(PickleFault::NoContainer);
        }
        self.heap.extend(container, &self.stack[start..])?;
        self.stack.truncate(start);
        Ok(())
    }
}

/// Adds a little-endian two's-complement integer of any length.
fn add_long(heap: &mut Heap, bytes: &[u8]) -> Result<Handle, PickleFault> {
    if bytes.len() > 8 {
        return Ok(heap.add_bytes(Tag::BigInt, bytes)?);
    }
    let negative = bytes.last().is_some_and(|&byte| byte >= 0x80);
    let mut wide = [if negative { 0xff } else { 0 }; 8];
    wide[..bytes.len()].copy_from_slice(bytes);
    Ok(heap.add_int(i64::from_le_bytes(wide))?)
}
