//! One HIP function: what it does, and how to read a call of it.

use std::ffi::c_void;

use crate::call::{Call, Field, Handle};
use crate::generated::calls::{GRAPH_EXECS, STREAMS};
use crate::readers::{self, Reader};
use crate::{Arguments, Class, Stream, class};

/// Where a value comes from: straight from an argument, or by a reader.
#[derive(Clone, Copy, Debug)]
enum Source<T> {
    Argument(Field<Handle>),
    Reader(Reader<T>),
    Nowhere,
}

impl<T> Source<T> {
    fn of(name: &str, reader: Option<Reader<T>>, table: &[(&str, Field<Handle>)]) -> Self {
        let argument = || table.iter().find(|(it, _)| *it == name).map(|(_, field)| Self::Argument(*field));
        reader.map(Self::Reader).or_else(argument).unwrap_or(Self::Nowhere)
    }
}

/// A function that HIP traces. Look it up once for each operation id: ids differ between releases.
///
/// # Safety
/// The `data` of [`stream`](Self::stream) and [`arguments`](Self::arguments) must be what a release with
/// a known [`Layout`](crate::Layout) passed to the enter or exit function of a call of this function, and
/// an enter function must have been set. `succeeded` may be true only in the exit function of a call that
/// succeeded; the application's pointers are followed only then.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    class: Class,
    blocks: bool,
    has_status: bool,
    stream: Source<Option<Stream>>,
    arguments: Source<Arguments>,
}

impl Function {
    /// The function that `hipApiName` calls `name`. One that is not known has no stream or arguments.
    pub fn named(name: &str) -> Self {
        let class = Class::of(name);
        Self {
            class,
            blocks: class == Class::Synchronize || (class == Class::Copy && !name.contains("Async")),
            has_status: !class::reports_last_error(name),
            stream: Source::of(name, readers::stream(name), STREAMS),
            arguments: Source::of(name, readers::arguments(name), GRAPH_EXECS),
        }
    }

    /// What it does.
    #[inline]
    pub fn class(self) -> Class {
        self.class
    }

    /// Whether it is a synchronisation or a copy that is not asynchronous. That does not prove that the
    /// GPU is done: HIP returns early from such a copy within one device.
    #[inline]
    pub fn blocks(self) -> bool {
        self.blocks
    }

    /// Whether [`Runtime::status`](crate::Runtime::status) may be asked after it. The functions that
    /// report the last error have no status of their own.
    #[inline]
    pub fn has_status(self) -> bool {
        self.has_status
    }

    /// The stream that the call names or has made. A `_spt` variant is traced as the plain function, so
    /// null can also stand for the thread's own stream.
    ///
    /// # Safety
    /// See [`Function`].
    #[inline]
    pub unsafe fn stream(self, data: *const c_void, succeeded: bool) -> Option<Stream> {
        // SAFETY: the caller's promise; the source was chosen by this function's name.
        let call = unsafe { Call::new(data, succeeded) };
        match self.stream {
            Source::Argument(field) => Some(call.get(field)),
            Source::Reader(read) => read(call),
            Source::Nowhere => None,
        }
    }

    /// The arguments that matter.
    ///
    /// # Safety
    /// See [`Function`].
    #[inline]
    pub unsafe fn arguments(self, data: *const c_void, succeeded: bool) -> Arguments {
        // SAFETY: the caller's promise; the source was chosen by this function's name.
        let call = unsafe { Call::new(data, succeeded) };
        match self.arguments {
            Source::Argument(field) => Arguments::Graph { exec: call.get(field) },
            Source::Reader(read) => read(call),
            Source::Nowhere => Arguments::None,
        }
    }
}
