//! Memory on a GPU.

use std::marker::PhantomData;
use std::ptr;

use anyhow::{Context, Result, ensure};

use super::api::{Api, Handle, call};
use super::{Argument, Gpu};

/// A type that can be copied to and from a GPU.
///
/// # Safety
/// It has no padding, and every bit pattern is a value of it.
pub unsafe trait Plain: Copy {}

// SAFETY: a number of four bytes.
unsafe impl Plain for f32 {}
// SAFETY: a number of four bytes.
unsafe impl Plain for u32 {}

/// An array on a GPU.
pub struct Buffer<T> {
    api: &'static Api,
    address: Handle,
    length: usize,
    element: PhantomData<T>,
}

// SAFETY: a GPU's memory belongs to the process, and any thread may use or free it.
unsafe impl<T: Plain> Send for Buffer<T> {}

impl<T: Plain> Buffer<T> {
    /// Allocates `length` elements, with whatever values the memory held.
    pub fn new(gpu: Gpu, length: usize) -> Result<Self> {
        let api = gpu.select()?;
        let bytes = length.checked_mul(size_of::<T>()).context("the buffer is too large")?;
        let mut address = ptr::null_mut();
        // SAFETY: `address` is writable.
        unsafe { call!(api.hipMalloc(&mut address, bytes)) }?;
        Ok(Self { api, address, length, element: PhantomData })
    }

    /// The address of one element, for a kernel.
    pub fn at(&self, index: usize) -> Argument {
        assert!(index < self.length, "element {index} of a buffer of {}", self.length);
        Argument(self.address.cast::<T>().wrapping_add(index) as u64)
    }

    pub(super) fn length(&self) -> usize {
        self.length
    }

    /// The address and the bytes of `count` elements from `first` on, which must all exist.
    pub(super) fn range(&self, first: usize, count: usize) -> Result<(Handle, usize)> {
        let length = self.length;
        ensure!(first <= length && count <= length - first, "{count} elements from {first} overrun {length}");
        Ok((self.address.cast::<T>().wrapping_add(first).cast(), count * size_of::<T>()))
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        // SAFETY: this owns the allocation, and hipFree waits for the work that is queued.
        unsafe { (self.api.hipFree)(self.address) };
    }
}
