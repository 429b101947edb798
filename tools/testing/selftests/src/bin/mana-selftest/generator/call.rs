// SPDX-License-Identifier: GPL-2.0

//! One uverbs call as plain bytes: how to spoil it, and how to send it.

use fastrand::Rng;
use nix::Result;
use selftests::uverbs::{Command, Context, Plain};
use selftests::{Pages, sys::*, system_page};
use std::fmt;

const CANARY: [u8; 32] = [0xa5; 32];

#[derive(Clone, Copy)]
enum Route {
    Write(Command),
    Method { object: u32, method: u32 },
}

/// The parts of an `ioctl` call are listed by their attribute ids. A `write` call has two inputs
/// and two outputs: the core's, and the driver's.
#[derive(Clone)]
pub struct Call {
    route: Route,
    handles: Vec<(u32, u32)>,
    inputs: Vec<(u32, Vec<u8>)>,
    outputs: Vec<(u32, usize)>,
    /// The outputs are read-only from this byte on.
    writable: Option<usize>,
}

/// A word of a call's inputs, and its place.
#[derive(Clone, Copy)]
pub struct Word {
    part: usize,
    pub offset: usize,
    pub value: u32,
}

impl Word {
    /// The same place, with another value.
    pub fn set(self, value: u32) -> Self {
        Self { value, ..self }
    }
}

/// The memory for the outputs of calls: two pages for replies, and a third that is read-only.
pub struct ReplyArea(Pages);

impl ReplyArea {
    pub fn new() -> Self {
        let pages = Pages::new(3 * system_page());
        pages.protect_from(2 * system_page());
        Self(pages)
    }
}

/// A value at an edge: a power of two or a neighbour of one, or a neighbour of the valid value.
fn boundary(random: &mut Rng, valid: u64, bits: u32) -> u64 {
    let edge = match random.u8(..8) {
        0 => 0,
        1 | 2 => valid,
        3 => 1 << (bits - 1),
        4 => return valid ^ (1 << random.u32(..bits)),
        _ => 1 << random.u32(..bits),
    };
    edge.wrapping_add_signed(random.i64(-1..=1))
}

fn other_lengths(length: usize) -> [usize; 7] {
    [
        0,
        length / 2,
        length.saturating_sub(8),
        length.saturating_sub(1),
        length + 1,
        length + 8,
        length + 512,
    ]
}

fn other_length(random: &mut Rng, length: usize) -> usize {
    let lengths = other_lengths(length);
    lengths[random.usize(..lengths.len())]
}

impl Call {
    pub fn write(command: Command, core: &[u8], driver: &[u8], replies: [usize; 2]) -> Self {
        let call = Self::new(Route::Write(command))
            .input(0, core)
            .input(1, driver);
        call.output(0, replies[0]).output(1, replies[1])
    }

    pub fn method(object: u32, method: u32) -> Self {
        Self::new(Route::Method { object, method })
    }

    fn new(route: Route) -> Self {
        Self {
            route,
            handles: vec![],
            inputs: vec![],
            outputs: vec![],
            writable: None,
        }
    }

    /// The first handle is that of the object that the call makes or destroys.
    pub fn handle(mut self, id: u32, handle: u32) -> Self {
        self.handles.push((id, handle));
        self
    }

    pub fn input(mut self, id: u32, bytes: &[u8]) -> Self {
        self.inputs.push((id, bytes.into()));
        self
    }

    pub fn output(mut self, id: u32, length: usize) -> Self {
        self.outputs.push((id, length));
        self
    }

    /// Adds the driver's request and reply to an `ioctl` call.
    pub fn driver(self, request: &impl Plain, reply: usize) -> Self {
        self.input(UVERBS_ATTR_UHW_IN, request.bytes())
            .output(UVERBS_ATTR_UHW_OUT, reply)
    }

    /// Changes one thing. No output ever points outside the [`ReplyArea`].
    pub fn spoil(&mut self, random: &mut Rng) {
        let (inputs, outputs) = (self.inputs.len(), self.outputs.len());
        match random.u8(..12) {
            0 if inputs > 0 => {
                let bytes = &mut self.inputs[random.usize(..inputs)].1;
                bytes.resize(other_length(random, bytes.len()), random.u8(..2));
            }
            1 if outputs > 0 => {
                let length = &mut self.outputs[random.usize(..outputs)].1;
                *length = other_length(random, *length);
            }
            2 => self.writable = Some(random.usize(..=self.reply_length())),
            3 | 4 if !self.handles.is_empty() => {
                let index = random.usize(..self.handles.len());
                self.handles[index].1 = boundary(random, self.handles[index].1.into(), 32) as u32;
            }
            _ => self.spoil_field(random),
        }
    }

    /// Each field is aligned to its width, so each can be chosen without knowing the structure.
    fn spoil_field(&mut self, random: &mut Rng) {
        let total: usize = self.inputs.iter().map(|(_, bytes)| bytes.len()).sum();
        let mut offset = random.usize(..total.max(1));
        for (_, bytes) in &mut self.inputs {
            if let Some(rest) = offset.checked_sub(bytes.len()) {
                offset = rest;
                continue;
            }
            let width = [1, 2, 4, 4, 4, 8][random.usize(..6)];
            let field = bytes
                .chunks_mut(width)
                .nth(offset / width)
                .expect("it is in range");
            let value = boundary(random, inline(field), 8 * width as u32);
            return field.copy_from_slice(&value.to_le_bytes()[..field.len()]);
        }
    }

    /// The call with each other length of a part, each neighbour of a handle, and a read-only reply.
    pub fn reshaped(&self) -> Vec<Self> {
        let mut calls = Vec::new();
        let mut add = |change: &dyn Fn(&mut Self)| {
            let mut call = self.clone();
            change(&mut call);
            calls.push(call);
        };
        for (index, (_, bytes)) in self.inputs.iter().enumerate() {
            for length in other_lengths(bytes.len()) {
                add(&|call| call.inputs[index].1.resize(length, 0));
            }
            add(&|call| call.inputs[index].1.extend([1; 8]));
        }
        for (index, &(_, length)) in self.outputs.iter().enumerate() {
            for length in other_lengths(length) {
                add(&|call| call.outputs[index].1 = length);
            }
        }
        for (index, &(_, handle)) in self.handles.iter().enumerate() {
            for step in [-1, 1] {
                add(&|call| call.handles[index].1 = handle.wrapping_add_signed(step));
            }
        }
        for writable in [0, self.reply_length().saturating_sub(1)] {
            add(&|call| call.writable = Some(writable));
        }
        calls
    }

    /// Each 32-bit word of the inputs.
    pub fn words(&self) -> Vec<Word> {
        let parts = self.inputs.iter().enumerate();
        let words = parts.flat_map(|(part, (_, bytes))| {
            let words = bytes
                .as_chunks::<4>()
                .0
                .iter()
                .map(|it| u32::parse(it))
                .enumerate();
            words.map(move |(index, value)| Word {
                part,
                offset: 4 * index,
                value,
            })
        });
        words.collect()
    }

    /// The call with `word` in its place.
    pub fn with(&self, word: Word) -> Self {
        let mut call = self.clone();
        call.inputs[word.part].1[word.offset..][..4].copy_from_slice(word.value.bytes());
        call
    }

    /// Input `id` as the kernel reads it: what is missing is zero.
    pub fn read<T: Plain>(&self, id: u32) -> T {
        let input = self.inputs.iter().find(|input| input.0 == id);
        let mut bytes = input.expect("the call has that input").1.clone();
        bytes.resize(size_of::<T>(), 0);
        T::parse(&bytes)
    }

    /// Tells whether some of the reply is read-only.
    pub fn has_unwritable_reply(&self) -> bool {
        self.writable
            .is_some_and(|bytes| bytes < self.reply_length())
    }

    fn reply_length(&self) -> usize {
        self.outputs.iter().map(|(_, length)| length).sum()
    }

    /// The handle that a call to destroy names. A `write` call has it in word `word`.
    pub fn named_handle(&self, word: usize) -> Option<u32> {
        match self.route {
            Route::Write(_) => self.inputs[0]
                .1
                .as_chunks::<4>()
                .0
                .get(word)
                .map(|it| u32::parse(it)),
            Route::Method { .. } => Some(self.handles[0].1),
        }
    }

    /// Makes the call. Returns the first words of the reply, or the first handle of an `ioctl`.
    pub fn send(&self, context: &Context, ReplyArea(area): &ReplyArea) -> Result<[u32; 8]> {
        let length = self.reply_length();
        let start = self
            .writable
            .map_or(0, |writable| 2 * system_page() - writable.min(length));
        area.write(length, &CANARY);
        let address = area.address() + start as u64;
        let result = match self.route {
            Route::Write(command) => {
                let inputs = [0, 1].map(|part| &self.inputs[part].1[..]);
                let outputs = [0, 1].map(|part| self.outputs[part].1);
                let message = command.frame(inputs, if length == 0 { 0 } else { address }, outputs);
                // For old libraries, the core reads 8 bytes past a `destroy_cq` that is that short.
                let padded = [&message[..], &[0; 8]].concat();
                nix::unistd::write(context, &padded[..message.len()])
                    .map(|_| Plain::parse(&area.read(start, 32)))
            }
            Route::Method { object, method } => {
                // SAFETY: The outputs lie in the area, to which no reference exists.
                let values = unsafe { context.method(object, method, &self.attributes(address)) };
                values.map(|values| [values[0] as u32; 8])
            }
        };
        assert_eq!(
            area.read(length, CANARY.len()),
            CANARY,
            "the kernel wrote past the reply"
        );
        result
    }

    fn attributes(&self, mut address: u64) -> Vec<(u32, u16, u64)> {
        let handles = self
            .handles
            .iter()
            .map(|&(id, handle)| (id, 0, handle.into()));
        let inputs = self.inputs.iter().map(|(id, bytes)| {
            let value = if bytes.len() <= 8 {
                inline(bytes)
            } else {
                bytes.as_ptr() as u64
            };
            (*id, bytes.len() as u16, value)
        });
        let outputs = self.outputs.iter().map(|&(id, length)| {
            address += length as u64;
            (id, length as u16, address - length as u64)
        });
        handles.chain(inputs).chain(outputs).collect()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, bytes) in &self.inputs {
            let words: Vec<_> = bytes.chunks(4).take(32).map(inline).collect();
            write!(out, "input {id} of {} bytes {words:x?}, ", bytes.len())?;
        }
        let Self {
            handles,
            outputs,
            writable,
            ..
        } = self;
        write!(
            out,
            "handles {handles:?}, outputs {outputs:?}, writable {writable:?}"
        )
    }
}

/// The value of up to eight bytes.
fn inline(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |value, &byte| (value << 8) | u64::from(byte))
}
