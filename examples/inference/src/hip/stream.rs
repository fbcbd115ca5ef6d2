//! Streams, and the work that they queue: copies, fills, kernels and graphs.

use std::ptr;

use anyhow::Result;

use super::api::{Api, Handle, call};
use super::{Buffer, Gpu, Kernel, Plain};

const NON_BLOCKING: u32 = 1;
const HOST_TO_DEVICE: i32 = 1;
const DEVICE_TO_HOST: i32 = 2;
const CAPTURE_THREAD_LOCAL: i32 = 1;

/// A kernel's argument: an address from [`Buffer::at`], or a `size_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Argument(pub(super) u64);

impl From<usize> for Argument {
    fn from(number: usize) -> Self {
        Self(number as u64)
    }
}

/// A queue of work on one GPU. Dropping it waits for that work.
pub struct Stream {
    api: &'static Api,
    handle: Handle,
}

// SAFETY: HIP lets any thread use a stream.
unsafe impl Send for Stream {}

impl Stream {
    /// Creates one that does not wait for the default stream.
    pub fn new(gpu: Gpu) -> Result<Self> {
        let api = gpu.select()?;
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` is writable.
        unsafe { call!(api.hipStreamCreateWithFlags(&mut handle, NON_BLOCKING)) }?;
        Ok(Self { api, handle })
    }

    /// Copies `values` to the start of a buffer, and waits for that.
    pub fn upload<T: Plain>(&self, values: &[T], to: &Buffer<T>) -> Result<()> {
        let (api, (address, bytes)) = (self.api, to.range(0, values.len())?);
        // SAFETY: both sides have `bytes` bytes, and the copy ends before the call does.
        unsafe {
            call!(api.hipMemcpyWithStream(
                address,
                values.as_ptr().cast(),
                bytes,
                HOST_TO_DEVICE,
                self.handle
            ))
        }
    }

    /// Copies elements from `first` on into `values`, and waits for that.
    pub fn download<T: Plain>(&self, from: &Buffer<T>, first: usize, values: &mut [T]) -> Result<()> {
        let (api, (address, bytes)) = (self.api, from.range(first, values.len())?);
        let values = values.as_mut_ptr().cast();
        // SAFETY: both sides have `bytes` bytes, any bytes are a `T`, and the copy ends before the call does.
        unsafe { call!(api.hipMemcpyWithStream(values, address, bytes, DEVICE_TO_HOST, self.handle)) }
    }

    /// Queues a fill of a whole buffer with zeros.
    pub fn clear<T: Plain>(&self, buffer: &Buffer<T>) -> Result<()> {
        let (api, (address, bytes)) = (self.api, buffer.range(0, buffer.length())?);
        // SAFETY: the buffer has `bytes` bytes, and freeing it waits for the fill.
        unsafe { call!(api.hipMemsetAsync(address, 0, bytes, self.handle)) }
    }

    /// Queues `blocks` workgroups of `threads` work-items.
    ///
    /// # Safety
    /// `arguments` must be the kernel's, the kernel must stay within its buffers, and its module must last
    /// until it has run.
    pub unsafe fn launch(
        &self,
        kernel: Kernel,
        blocks: usize,
        threads: usize,
        arguments: &[Argument],
    ) -> Result<()> {
        let (api, blocks, threads) = (self.api, blocks.try_into()?, threads.try_into()?);
        let mut pointers: Vec<Handle> =
            arguments.iter().map(|value| ptr::from_ref(value).cast_mut().cast()).collect();
        let (pointers, extra) = (pointers.as_mut_ptr(), ptr::null_mut());
        // SAFETY: HIP copies the arguments before it returns; the caller answers for the rest.
        unsafe {
            call!(api.hipModuleLaunchKernel(
                kernel.handle,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                self.handle,
                pointers,
                extra
            ))
        }
    }

    /// Records the work that `queue` puts on this stream, without running it.
    pub fn capture(&self, queue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let api = self.api;
        let (mut template, mut handle) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream is alive.
        unsafe { call!(api.hipStreamBeginCapture(self.handle, CAPTURE_THREAD_LOCAL)) }?;
        let queued = queue();
        // SAFETY: the outputs are writable, and an instantiated graph does not need its template.
        unsafe {
            call!(api.hipStreamEndCapture(self.handle, &mut template))?;
            let made =
                queued.and_then(|()| call!(api.hipGraphInstantiateWithFlags(&mut handle, template, 0)));
            (api.hipGraphDestroy)(template);
            made.map(|()| Graph { api, handle })
        }
    }

    /// Queues a graph's work.
    ///
    /// # Safety
    /// What [`Self::launch`] requires must hold again for all that was captured, and the graph must last
    /// until it has run.
    pub unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        let api = self.api;
        // SAFETY: both handles are alive; the caller answers for the rest.
        unsafe { call!(api.hipGraphLaunch(graph.handle, self.handle)) }
    }

    /// Waits for all that is queued.
    pub fn synchronize(&self) -> Result<()> {
        let api = self.api;
        // SAFETY: the stream is alive.
        unsafe { call!(api.hipStreamSynchronize(self.handle)) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this owns the stream.
        unsafe {
            (self.api.hipStreamSynchronize)(self.handle);
            (self.api.hipStreamDestroy)(self.handle);
        }
    }
}

/// Captured work, ready to be replayed.
pub struct Graph {
    api: &'static Api,
    handle: Handle,
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this owns the graph, and whoever replays it keeps it until that has run.
        unsafe { (self.api.hipGraphExecDestroy)(self.handle) };
    }
}
