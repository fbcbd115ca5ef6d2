//! Wrappers that the library's own calls of the C allocator reach through the linker's `--wrap` (see `build.rs`). A
//! global allocator is not enough, since Rust's runtime bypasses it for threads. The host's calls never come here.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::{fall_back, reserve};

const MALLOC_ALIGN: usize = 16;

type Block = *mut c_void;

unsafe extern "C" {
    safe fn __real_malloc(size: usize) -> Block;
    safe fn __real_calloc(count: usize, size: usize) -> Block;
    fn __real_realloc(block: Block, size: usize) -> Block;
    fn __real_posix_memalign(block: *mut Block, align: usize, size: usize) -> c_int;
    fn __real_free(block: Block);
    fn __real___cxa_thread_atexit_impl(destructor: Block, value: Block, library: Block) -> c_int;
}

/// `no_mangle` would export the symbols, to a host that may wrap the same functions.
macro_rules! define_hidden {
    ($($function:ident)*) => {$(
        std::arch::global_asm!(
            concat!(".globl __wrap_", stringify!($function)),
            concat!(".hidden __wrap_", stringify!($function)),
            concat!(".type __wrap_", stringify!($function), ", @function"),
            concat!("__wrap_", stringify!($function), ": jmp {}"),
            sym $function,
        );
    )*};
}

define_hidden!(malloc calloc realloc posix_memalign free __cxa_thread_atexit_impl);

/// Whether the process's allocator can give `bytes` now.
pub fn system_has(bytes: usize) -> bool {
    let block = __real_malloc(bytes);
    // SAFETY: it is null, or a block of that allocator's.
    unsafe { __real_free(block) };
    !block.is_null()
}

#[inline(always)]
fn allocate(size: usize, align: usize, system: impl Fn() -> Block) -> Block {
    let block = system();
    if block.is_null() { fall_back(size, align, &system) } else { block }
}

extern "C" fn malloc(size: usize) -> Block {
    allocate(size, MALLOC_ALIGN, || __real_malloc(size))
}

extern "C" fn calloc(count: usize, size: usize) -> Block {
    let Some(bytes) = count.checked_mul(size) else { return ptr::null_mut() };
    let block = allocate(bytes, MALLOC_ALIGN, || __real_calloc(count, size));
    if reserve::holds(block) {
        // SAFETY: it has that size.
        unsafe { block.write_bytes(0, bytes) };
    }
    block
}

unsafe extern "C" fn posix_memalign(result: *mut Block, align: usize, size: usize) -> c_int {
    let system = || {
        let mut block = ptr::null_mut();
        // SAFETY: the pointer is valid.
        if unsafe { __real_posix_memalign(&mut block, align, size) } == 0 { block } else { ptr::null_mut() }
    };
    // SAFETY: the caller passes a valid pointer.
    unsafe { *result = allocate(size, align, system) };
    0
}

/// A block of the reserve moves out of it at the first chance.
unsafe extern "C" fn realloc(block: Block, size: usize) -> Block {
    // SAFETY: the caller passes null or a live block, which a `realloc` that fails leaves as it was.
    unsafe {
        let old_size = if reserve::holds(block) {
            reserve::size_of_block(block)
        } else {
            let moved = __real_realloc(block, size);
            if !moved.is_null() || size == 0 {
                return moved;
            }
            libc::malloc_usable_size(block)
        };
        let moved = malloc(size);
        moved.copy_from_nonoverlapping(block, old_size.min(size));
        free(block);
        moved
    }
}

unsafe extern "C" fn free(block: Block) {
    // SAFETY: the caller passes null or a live block, which goes back to where it came from.
    unsafe { if reserve::holds(block) { reserve::free(block) } else { __real_free(block) } }
}

/// glibc aborts if it has no memory to register a thread-local's destructor. This leaks the value instead.
unsafe extern "C" fn __cxa_thread_atexit_impl(destructor: Block, value: Block, library: Block) -> c_int {
    // A smaller block would go to the thread's cache, in which glibc's `calloc` does not look.
    if !system_has(4_096) {
        return -1;
    }
    // SAFETY: this is the call that the caller meant to make.
    unsafe { __real___cxa_thread_atexit_impl(destructor, value, library) }
}
