// SPDX-License-Identifier: GPL-2.0

//! The format of commands and replies. Fields are named as they go by, for the trace.

pub mod requests;

use manasim::{Field, FieldKind};

/// Why a command is not carried out.
#[derive(Debug, PartialEq)]
pub enum Refusal {
    /// The client broke the protocol.
    Violation(String),
    /// It did so with a handle that is unknown, spent or of another kind.
    BadHandle(String),
    /// The device cannot or will not, and the client had no way or no duty to know.
    Declined,
}

impl Refusal {
    pub fn unless(possible: bool) -> Outcome<()> {
        possible.then_some(()).ok_or(Self::Declined)
    }
}

pub type Outcome<T = Reply> = Result<T, Refusal>;

macro_rules! violation {
    ($($text:tt)+) => { Err($crate::wire::Refusal::Violation(format!($($text)+))) };
}

macro_rules! require {
    ($condition:expr, $($text:tt)+) => {
        match $condition {
            true => {}
            false => return $crate::wire::violation!($($text)+),
        }
    };
}

pub(crate) use {require, violation};

/// An unsigned little-endian integer.
pub trait Number: Copy + Into<u64> + TryFrom<u64> + Default {}

/// Something that a request can hold.
pub trait Wire {
    fn read(reader: &mut Reader, name: &str, kind: FieldKind) -> Self;
}

macro_rules! numbers {
    ($($number:ty),+) => {$(
        impl Number for $number {}

        impl Wire for $number {
            fn read(reader: &mut Reader, name: &str, kind: FieldKind) -> Self {
                reader.numbers(name, kind, 1)[0]
            }
        }
    )+};
}
numbers!(u8, u16, u32, u64);

impl<T: Number, const N: usize> Wire for [T; N] {
    fn read(reader: &mut Reader, name: &str, kind: FieldKind) -> Self {
        let numbers = reader.numbers(name, kind, N);
        std::array::from_fn(|n| numbers[n])
    }
}

/// Takes the rest of the message.
impl Wire for Vec<u64> {
    fn read(reader: &mut Reader, name: &str, kind: FieldKind) -> Self {
        let left = reader.message.len().saturating_sub(reader.position);
        reader.numbers(name, kind, left / 8)
    }
}

/// Reads a request from start to end. Past the end it reads zeros, and `finish` then fails.
pub struct Reader<'a> {
    message: &'a [u8],
    position: usize,
    pub fields: Vec<Field>,
}

impl<'a> Reader<'a> {
    pub fn new(message: &'a [u8]) -> Self {
        Self {
            message,
            position: 0,
            fields: Vec::new(),
        }
    }

    pub fn structure<T: Wire>(&mut self) -> T {
        T::read(self, "", FieldKind::Value)
    }

    pub fn size(&self) -> usize {
        self.message.len()
    }

    /// Checks that the whole message was read, and that its reserved fields are zero.
    pub fn finish(&self) -> Outcome<()> {
        let (size, expected) = (self.message.len(), self.position);
        require!(
            size == expected,
            "the request has {size} bytes, not {expected}"
        );
        for field in self.fields.iter().filter(|f| f.kind == FieldKind::Reserved) {
            require!(
                field.values.iter().all(|&v| v == 0),
                "{} is not zero",
                field.name
            );
        }
        Ok(())
    }

    fn numbers<T: Number>(&mut self, name: &str, kind: FieldKind, count: usize) -> Vec<T> {
        let size = size_of::<T>();
        let numbers = (0..count).map(|n| {
            let start = self.position + n * size;
            let bytes = self.message.get(start..start + size).unwrap_or_default();
            let value = bytes
                .iter()
                .rfold(0, |value, &byte| (value << 8) | u64::from(byte));
            T::try_from(value).unwrap_or_default()
        });
        let numbers: Vec<T> = numbers.collect();
        self.position += count * size;
        self.fields.push(field(name, kind, &numbers));
        numbers
    }
}

fn field<T: Number>(name: &str, kind: FieldKind, numbers: &[T]) -> Field {
    Field {
        name: name.into(),
        kind,
        values: numbers.iter().map(|&number| number.into()).collect(),
    }
}

/// What follows a reply's header. Zeros fill it up to the size that the command has.
#[derive(Default)]
pub struct Reply {
    pub status: u32,
    pub body: Vec<u8>,
    pub fields: Vec<Field>,
}

impl Reply {
    pub fn with_status(status: u32) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }

    pub fn value(self, name: &str, value: impl Number) -> Self {
        self.array(name, FieldKind::Value, &[value])
    }

    pub fn handle(self, name: &str, value: impl Number) -> Self {
        self.array(name, FieldKind::Handle, &[value])
    }

    /// Limits are kept in 64 bits and reported in 32.
    pub fn limits(self, limits: &[(&str, u64)]) -> Self {
        let add = |reply: Self, &(name, limit)| reply.value(name, limit as u32);
        limits.iter().fold(self, add)
    }

    pub fn skip(mut self, bytes: usize) -> Self {
        self.body.resize(self.body.len() + bytes, 0);
        self
    }

    pub fn array<T: Number>(mut self, name: &str, kind: FieldKind, values: &[T]) -> Self {
        for &value in values {
            self.body
                .extend(&value.into().to_le_bytes()[..size_of::<T>()]);
        }
        self.fields.push(field(name, kind, values));
        self
    }
}
