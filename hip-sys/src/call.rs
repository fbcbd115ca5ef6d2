//! Typed reads from the arguments of a running call.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Range;

/// A pointer that is never dereferenced.
pub type Handle = *mut c_void;

/// A pointer that the application passed.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pointer<T>(*const T);

/// How the arguments of a call are laid out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    /// As `hip_api_data_t`, which HIP's tracer callback is given.
    Tracer,
    /// As a structure of the function's parameters, which rocprofiler-sdk gives.
    Parameters,
}

/// Where an argument lies, for each [`Packing`].
#[derive(Clone, Copy, Debug)]
pub struct Field<T> {
    offsets: [u16; 2],
    kind: PhantomData<fn() -> T>,
}

pub const fn at<T>(tracer: u16, parameters: u16) -> Field<T> {
    Field { offsets: [tracer, parameters], kind: PhantomData }
}

/// Where an argument comes from, and where HIP stores it in `hip_api_data_t`.
#[derive(Clone, Copy, Debug)]
pub struct Passed {
    word: u8,
    offset: u16,
    bytes: u8,
}

pub const fn passed(word: u8, offset: u16, bytes: u8) -> Passed {
    Passed { word, offset, bytes }
}

impl Passed {
    /// Its words, numbered through the six argument registers and then the stack.
    pub fn words(self) -> Range<usize> {
        self.word.into()..usize::from(self.word) + self.bytes().len().div_ceil(8)
    }

    pub fn bytes(self) -> Range<usize> {
        self.offset.into()..usize::from(self.offset) + usize::from(self.bytes)
    }
}

/// A call whose arguments HIP has filled in.
#[derive(Clone, Copy)]
pub struct Call {
    data: *const c_void,
    packing: Packing,
    succeeded: bool,
}

impl Call {
    /// # Safety
    /// `data` must hold the arguments of a running call, and only that function's fields may be read from
    /// the result. `succeeded` may be true only once the call has succeeded.
    #[inline]
    pub unsafe fn new(data: *const c_void, packing: Packing, succeeded: bool) -> Self {
        Self { data, packing, succeeded }
    }

    #[inline]
    pub fn get<T: Copy>(self, field: Field<T>) -> T {
        let offset = if self.packing == Packing::Tracer { field.offsets[0] } else { field.offsets[1] };
        // SAFETY: by the promise made to `new`, HIP has stored a `T` there.
        unsafe { self.data.byte_add(offset.into()).cast::<T>().read() }
    }

    /// What `pointer` points to. Only success shows that it is valid and, for a result, written.
    #[inline]
    pub fn follow<T: Copy>(self, pointer: Pointer<T>) -> Option<T> {
        self.items(pointer, 1).next()
    }

    /// The first item of an array, unless it is empty.
    #[inline]
    pub fn first<T: Copy>(self, pointer: Pointer<T>, count: impl Into<i64>) -> Option<T> {
        if count.into() > 0 { self.follow(pointer) } else { None }
    }

    /// The array at `pointer`, whose length must be the one that the call was given. It is empty unless the call
    /// succeeded.
    #[inline]
    pub fn items<T: Copy>(self, pointer: Pointer<T>, count: usize) -> Items<T> {
        Items { next: pointer.0, left: if self.succeeded && !pointer.0.is_null() { count } else { 0 } }
    }

    /// What `read` makes of each item of such an array.
    pub fn map<T: Copy, U>(
        self,
        pointer: Pointer<T>,
        count: impl TryInto<usize>,
        read: fn(T) -> U,
    ) -> Vec<U> {
        self.items(pointer, count.try_into().unwrap_or(0)).map(read).collect()
    }

    /// The handle that the call made, or null.
    #[inline]
    pub fn result(self, pointer: Pointer<Handle>) -> Handle {
        self.follow(pointer).unwrap_or_default()
    }
}

/// An array that the application passed to a call which is still running.
#[derive(Clone)]
pub struct Items<T> {
    next: *const T,
    left: usize,
}

impl<T: Copy> Iterator for Items<T> {
    type Item = T;

    #[inline]
    fn next(&mut self) -> Option<T> {
        self.left = self.left.checked_sub(1)?;
        let item = self.next;
        self.next = item.wrapping_add(1);
        // SAFETY: HIP has just used these items, and the application is still inside the call.
        Some(unsafe { item.read_unaligned() })
    }
}
