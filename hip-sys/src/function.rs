//! One HIP function: what it does, and how to read a call of it.

use std::ffi::c_void;

use crate::call::{Call, Field, Handle, Packing};
use crate::generated::calls::{GRAPH_EXECS, STREAMS};
use crate::readers::{self, Reader};
use crate::{Arguments, Class, Copies, GraphEdit, Launched, STREAM_LEGACY, STREAM_PER_THREAD, Stream, class};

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
    packing: Packing,
    blocks: bool,
    has_status: bool,
    is_per_thread: bool,
    stream: Source<Option<Stream>>,
    arguments: Source<Arguments>,
    launched: Option<Reader<Launched>>,
    device_launches: Option<Reader<Vec<(Arguments, Stream)>>>,
    copies: Option<Reader<Copies>>,
    graph_edit: Option<Reader<GraphEdit>>,
}

impl Function {
    /// The function that `hipApiName` calls `name`. One that is not known has no stream or arguments.
    pub fn named(name: &str) -> Self {
        let class = Class::of(name);
        Self {
            class,
            packing: Packing::Tracer,
            blocks: class == Class::Synchronize || (class == Class::Copy && !name.contains("Async")),
            has_status: !class::reports_last_error(name),
            is_per_thread: false,
            stream: Source::of(name, readers::stream(name), STREAMS),
            arguments: Source::of(
                name,
                readers::launches(name).or_else(|| readers::copies(name)).or_else(|| readers::others(name)),
                GRAPH_EXECS,
            ),
            launched: readers::launches(name),
            device_launches: readers::device_launches(name),
            copies: readers::copies(name),
            graph_edit: readers::graph_edits(name),
        }
    }

    /// The same function, for `data` that is a structure of its parameters, on any release.
    pub fn by_parameters(self) -> Self {
        Self { packing: Packing::Parameters, ..self }
    }

    /// The function's `_spt` variant, whose default stream is the calling thread's own.
    pub fn per_thread(self) -> Self {
        Self { is_per_thread: true, ..self }
    }

    /// The same function, for a release that keeps its arguments elsewhere: none is read.
    pub fn without_arguments(self) -> Self {
        Self {
            stream: Source::Nowhere,
            arguments: Source::Nowhere,
            launched: None,
            device_launches: None,
            copies: None,
            graph_edit: self.graph_edit.map(|_| -> Reader<_> { |_| GraphEdit::Unknown }),
            ..self
        }
    }

    /// What the function does.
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

    /// The stream that the call names or has made. For a `_spt` variant, the default stream is
    /// [`STREAM_PER_THREAD`].
    ///
    /// # Safety
    /// See [`Function`].
    #[inline]
    pub unsafe fn stream(&self, data: *const c_void, succeeded: bool) -> Option<Stream> {
        // SAFETY: the caller's promise; the source was chosen by this function's name.
        let call = unsafe { Call::new(data, self.packing, succeeded) };
        let named = match self.stream {
            Source::Argument(field) => Some(call.get(field)),
            Source::Reader(read) => read(call),
            Source::Nowhere => None,
        };
        if self.is_per_thread {
            named.filter(|it| *it > STREAM_LEGACY).or(Some(STREAM_PER_THREAD))
        } else {
            named
        }
    }

    /// Each part of a launch on several devices, with its stream. It is empty unless HIP has `accepted` the list.
    ///
    /// # Safety
    /// See [`Function`].
    pub unsafe fn device_launches(&self, data: *const c_void, accepted: bool) -> Vec<(Arguments, Stream)> {
        // SAFETY: the caller's promise; the reader was chosen by this function's name.
        self.device_launches
            .map_or(Vec::new(), |read| read(unsafe { Call::new(data, self.packing, accepted) }))
    }

    /// The kernel and shared memory of a launch that is beginning. It is cheaper than [`arguments`](Self::arguments).
    ///
    /// # Safety
    /// See [`Function`].
    #[inline]
    pub unsafe fn launched(&self, data: *const c_void) -> Option<Launched> {
        // SAFETY: the caller's promise; the reader was chosen by this function's name.
        self.launched.map(|read| read(unsafe { Call::new(data, self.packing, false) }))
    }

    /// What a call that has succeeded has copied.
    ///
    /// # Safety
    /// See [`Function`]. The result must be used before the call returns.
    #[inline]
    pub unsafe fn copies(&self, data: *const c_void) -> Option<Copies> {
        // SAFETY: the caller's promise; the reader was chosen by this function's name.
        self.copies.map(|read| read(unsafe { Call::new(data, self.packing, true) }))
    }

    /// What the call does to a graph.
    ///
    /// # Safety
    /// See [`Function`].
    #[inline]
    pub unsafe fn graph_edit(&self, data: *const c_void, succeeded: bool) -> Option<GraphEdit> {
        // SAFETY: the caller's promise; the reader was chosen by this function's name.
        self.graph_edit.map(|read| read(unsafe { Call::new(data, self.packing, succeeded) }))
    }

    /// The arguments that matter.
    ///
    /// # Safety
    /// See [`Function`].
    #[inline]
    pub unsafe fn arguments(&self, data: *const c_void, succeeded: bool) -> Arguments {
        // SAFETY: the caller's promise; the source was chosen by this function's name.
        let call = unsafe { Call::new(data, self.packing, succeeded) };
        match self.arguments {
            Source::Argument(field) => Arguments::Graph { exec: call.get(field) },
            Source::Reader(read) => read(call),
            Source::Nowhere => Arguments::None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ptr::{null_mut, without_provenance_mut};

    use super::*;
    use crate::{Allocator, Direction, Kernel, Memory};

    /// A call's data, with `words` where the arguments start.
    fn read(name: &str, words: &[usize], succeeded: bool) -> (Option<Stream>, Arguments) {
        let mut data = [0; 190];
        data[2..][..words.len()].copy_from_slice(words);
        let (function, data) = (Function::named(name), data.as_ptr().cast());
        // SAFETY: each test lays the words out as HIP does, with valid pointers where the call succeeded.
        unsafe { (function.stream(data, succeeded), function.arguments(data, succeeded)) }
    }

    /// Every function with an argument that is read.
    fn names() -> impl Iterator<Item = &'static str> {
        let modules = include_str!("generated/calls.rs").split("pub mod ").skip(1);
        let tables = STREAMS.iter().chain(GRAPH_EXECS).map(|(name, _)| *name);
        modules.filter_map(|module| module.split(' ').next()).chain(tables)
    }

    #[test]
    fn a_failed_calls_pointers_are_not_followed_and_its_sizes_do_not_overflow() {
        assert!(names().count() > 150);
        for name in names() {
            if let (_, Arguments::Allocate { address, .. }) = read(name, &[usize::MAX; 188], false) {
                assert!(address.is_null(), "{name}");
            }
        }
    }

    #[test]
    fn arguments_are_of_the_functions_class_even_when_its_pointers_are_null() {
        for name in names() {
            let class = Function::named(name).class();
            let agrees = match read(name, &[], true).1 {
                Arguments::Launch { .. } => class == Class::Launch,
                Arguments::Copy { .. } => class == Class::Copy,
                Arguments::Fill { .. } => class == Class::Fill,
                Arguments::Allocate { .. } => class == Class::Allocate,
                Arguments::Free { .. } | Arguments::Release { .. } => class == Class::Free,
                _ => !matches!(class, Class::Launch | Class::Copy | Class::Fill | Class::Free),
            };
            assert!(agrees, "{name} is {class:?}");
        }
    }

    #[test]
    fn a_grid_is_in_work_items_and_saturates() {
        let pair = |low: usize, high: usize| low | high << 32;
        let words = [0xF0, pair(4, 1 << 31), pair(1, 64), pair(2, 1), 16, 0x50];
        let launch = |grid| Arguments::Launch {
            kernel: Kernel::Function(without_provenance_mut(0xF0)),
            grid,
            workgroup: [64, 2, 1],
            shared_bytes: 16,
        };
        let stream = Some(without_provenance_mut(0x50));
        assert_eq!(read("hipModuleLaunchKernel", &words, true), (stream, launch([256, u32::MAX, 1])));
        assert_eq!(read("hipExtModuleLaunchKernel", &words, true), (stream, launch([4, 1 << 31, 1])));
    }

    #[test]
    fn an_allocation_has_its_address_and_padding_only_if_it_succeeded() {
        let (address, pitch) = (0xA000_usize, 256_usize);
        let words = [&raw const address as usize, 0, &raw const pitch as usize, 0, 100, 10];
        let allocation = |address, bytes| Arguments::Allocate {
            address,
            bytes,
            memory: Memory::Device,
            allocator: Allocator::Plain,
        };
        assert_eq!(read("hipMallocPitch", &words, true).1, allocation(without_provenance_mut(address), 2560));
        assert_eq!(read("hipMallocPitch", &words, false).1, allocation(null_mut(), 1000));
    }

    #[test]
    fn a_mipmapped_array_is_as_large_as_all_its_levels() {
        let (handle, format) = (0xA000_usize, [32_u32, 32, 0, 0, 2]);
        let bytes = |[width, height, depth]: [usize; 3], levels: usize, flags: usize| {
            let words = [
                &raw const handle as usize,
                format.as_ptr() as usize,
                width,
                height,
                depth,
                levels | flags << 32,
            ];
            let function = Function::named("hipMallocMipmappedArray").by_parameters();
            // SAFETY: the words are that function's parameters, and the pointers are valid.
            match unsafe { function.arguments(words.as_ptr().cast(), true) } {
                Arguments::Allocate { bytes, .. } => bytes,
                other => panic!("{other:?}"),
            }
        };
        assert_eq!(bytes([8, 2, 0], 4, 0), 8 * (16 + 4 + 2 + 1));
        assert_eq!(bytes([4, 4, 4], 3, 0), 8 * (64 + 8 + 1));
        // Layers are not halved.
        assert_eq!(bytes([4, 4, 3], 3, 1), 8 * 3 * (16 + 4 + 1));
    }

    #[test]
    fn parameters_are_read_without_the_gaps_that_the_tracers_data_has() {
        let address = 0xA000_usize;
        let words = [&raw const address as usize, 4_096, 0x50];
        let (function, data) = (Function::named("hipMallocAsync").by_parameters(), words.as_ptr().cast());
        // SAFETY: the words are that function's parameters, and the pointer is valid.
        let (stream, arguments) = unsafe { (function.stream(data, true), function.arguments(data, true)) };
        assert_eq!(stream, Some(without_provenance_mut(0x50)));
        assert!(
            matches!(arguments, Arguments::Allocate { address, bytes: 4_096, .. } if address.addr() == 0xA000)
        );
    }

    #[test]
    fn a_copy_has_a_direction_only_if_the_call_states_one() {
        let copy = |kind| Arguments::Copy { bytes: Some(64), kind };
        assert_eq!(read("hipMemcpy", &[1, 2, 64, 2], true).1, copy(Some(Direction::DeviceToHost)));
        assert_eq!(read("hipMemcpy", &[1, 2, 64, 4], true).1, copy(None));
        assert_eq!(read("hipMemcpyHtoD", &[1, 2, 64], true).1, copy(Some(Direction::HostToDevice)));
    }

    #[test]
    fn nothing_is_read_of_an_unknown_function_or_of_arguments_that_hip_leaves_unfilled() {
        for name in
            ["", "hipNextYear", "hipMemcpyNextYear", "hipStreamGetAttribute", "hipGraphExecNodeSetParams"]
        {
            assert_eq!(read(name, &[usize::MAX; 188], true), (None, Arguments::None), "{name}");
        }
    }

    #[test]
    fn a_per_thread_variant_has_the_threads_own_stream_unless_it_names_another() {
        let stream = |name, handle: usize| {
            let (function, data) = (Function::named(name).per_thread(), [0, 0, handle, 0, 0, 0]);
            // SAFETY: the stream is the only argument of the first function, and the second has none to read.
            unsafe { function.stream(data.as_ptr().cast(), true) }.map(|it| it.addr())
        };
        assert_eq!([0, 1, 2, 0x50].map(|it| stream("hipStreamSynchronize", it)), [2, 2, 2, 0x50].map(Some));
        assert_eq!(stream("hipMemcpy", 0x50), Some(2));
    }

    #[test]
    fn only_waits_and_synchronous_copies_block() {
        let blocks = |name| Function::named(name).blocks();
        assert!(["hipEventSynchronize", "hipMemcpy", "hipMemcpyWithStream"].into_iter().all(blocks));
        assert!(
            !["hipMemcpyAsync", "hipStreamWaitEvent", "hipEventQuery", "hipMemset"].into_iter().any(blocks)
        );
    }
}
