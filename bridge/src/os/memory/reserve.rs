//! Memory that is set aside for when `malloc` fails. Its pages are not resident until then.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rlsf::Tlsf;

/// The part that every process has, in the library's static data, since the API can be used before HIP starts.
const BUILT_IN_BYTES: usize = 1 << 20;
/// The part that is mapped in addition once a process is traced.
const MAPPED_BYTES: usize = 32 << 20;
const PAGE: usize = 4_096;

/// It precedes each block, since `free` is given neither the size nor the alignment.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Header {
    size: usize,
    /// The block's alignment, and its distance from the start of the allocation.
    align: usize,
}

struct Pools {
    heap: Tlsf<'static, u32, u16, 22, 16>,
    has_built_in: bool,
}

struct Reserve {
    /// Unlike Rust's, this mutex can be held from one fork handler to the next.
    mutex: UnsafeCell<libc::pthread_mutex_t>,
    pools: UnsafeCell<Pools>,
    built_in: UnsafeCell<[MaybeUninit<u8>; BUILT_IN_BYTES]>,
}

// SAFETY: the mutex guards the pools, and they hand out the bytes.
unsafe impl Sync for Reserve {}

static RESERVE: Reserve = Reserve {
    mutex: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
    pools: UnsafeCell::new(Pools { heap: Tlsf::new(), has_built_in: false }),
    built_in: UnsafeCell::new([MaybeUninit::uninit(); BUILT_IN_BYTES]),
};
/// The address of the mapping, once there is one.
static MAPPED: AtomicUsize = AtomicUsize::new(0);
static USED: AtomicUsize = AtomicUsize::new(0);

/// Also called before a `fork`, so that the child inherits the reserve in a consistent state.
pub fn lock() {
    // SAFETY: it is a mutex that never moves.
    unsafe { libc::pthread_mutex_lock(RESERVE.mutex.get()) };
}

/// Also called after a `fork`, in the parent and in the child.
pub fn unlock() {
    // SAFETY: this thread has locked it.
    unsafe { libc::pthread_mutex_unlock(RESERVE.mutex.get()) };
}

fn with_pools<T>(body: impl FnOnce(&mut Pools) -> T) -> T {
    lock();
    // SAFETY: the mutex guards the pools. No `body` allocates or unwinds.
    let result = body(unsafe { &mut *RESERVE.pools.get() });
    unlock();
    result
}

/// Maps the rest of the reserve, unless that is done or the process has no memory for it now.
pub fn enlarge() {
    if MAPPED.load(Relaxed) != 0 {
        return;
    }
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is new. It is either given to the heap for good, or removed before any use.
    unsafe {
        let start = libc::mmap(ptr::null_mut(), MAPPED_BYTES, access, kind, -1, 0);
        let Some(first) = NonNull::new(start.cast::<u8>()).filter(|_| start != libc::MAP_FAILED) else {
            return;
        };
        // The heap marks both of its ends, which would otherwise bring in two huge pages.
        libc::madvise(start, MAPPED_BYTES, libc::MADV_NOHUGEPAGE);
        if MAPPED.compare_exchange(0, start.addr(), Relaxed, Relaxed).is_ok() {
            with_pools(|pools| {
                pools.heap.insert_free_block_ptr(NonNull::slice_from_raw_parts(first, MAPPED_BYTES))
            });
        } else {
            libc::munmap(start, MAPPED_BYTES);
        }
    }
}

/// Whether its use would stay within this many `eighths` of its size after allocating `bytes`.
pub fn fits(bytes: usize, eighths: usize) -> bool {
    let size = BUILT_IN_BYTES + if MAPPED.load(Relaxed) == 0 { 0 } else { MAPPED_BYTES };
    USED.load(Relaxed).saturating_add(bytes) <= size / 8 * eighths
}

/// Whether `block` came from the reserve.
#[inline]
pub fn holds(block: *mut c_void) -> bool {
    let mapped = MAPPED.load(Relaxed);
    block.addr().wrapping_sub(RESERVE.built_in.get().addr()) < BUILT_IN_BYTES
        || (mapped != 0 && block.addr().wrapping_sub(mapped) < MAPPED_BYTES)
}

/// What a block takes of the reserve, with the heap's own header and rounding.
fn cost(Header { size, align }: Header) -> usize {
    size + align + 2 * rlsf::GRANULARITY
}

pub fn allocate(size: usize, align: usize) -> Option<*mut c_void> {
    let header = Header { size, align: align.max(size_of::<Header>()) };
    let layout = Layout::from_size_align(size.checked_add(header.align)?, header.align).ok()?;
    let start = with_pools(|Pools { heap, has_built_in }| {
        if !std::mem::replace(has_built_in, true) {
            let bytes =
                NonNull::slice_from_raw_parts(NonNull::new(RESERVE.built_in.get().cast())?, BUILT_IN_BYTES);
            // SAFETY: nothing else uses those bytes, which last as long as the process.
            unsafe { heap.insert_free_block_ptr(bytes) };
        }
        heap.allocate(layout)
    })?;
    USED.fetch_add(cost(header), Relaxed);
    // SAFETY: the allocation has room for the header before the block, and both are aligned.
    unsafe {
        let block = start.add(header.align);
        block.cast::<Header>().sub(1).write(header);
        Some(block.as_ptr().cast())
    }
}

/// # Safety
/// `block` must be one that [`allocate`] gave, and not be freed yet.
pub unsafe fn size_of_block(block: *mut c_void) -> usize {
    // SAFETY: guaranteed by the caller.
    unsafe { block.cast::<Header>().sub(1).read() }.size
}

/// Frees `block`, and gives the pages that it fills back to the system.
///
/// # Safety
/// As for [`size_of_block`].
#[cold]
pub unsafe fn free(block: *mut c_void) {
    // SAFETY: guaranteed by the caller. The pages lie wholly within the block.
    unsafe {
        let header = block.cast::<Header>().sub(1).read();
        let first = block.map_addr(|address| address.next_multiple_of(PAGE));
        let pages = (block.addr() + header.size).saturating_sub(first.addr()) / PAGE;
        if pages > 0 {
            crate::os::guard::keep_errno(|| libc::madvise(first, pages * PAGE, libc::MADV_DONTNEED));
        }
        let start = NonNull::new_unchecked(block.cast::<u8>().sub(header.align));
        with_pools(|pools| pools.heap.deallocate(start, header.align));
        USED.fetch_sub(cost(header), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_keep_their_bytes_and_all_come_back() {
        enlarge();
        let (mut random, mut blocks) = (fastrand::Rng::with_seed(1), Vec::new());
        let release = |(block, size, mark): (*mut c_void, usize, u8)| {
            // SAFETY: the block is live, and was filled.
            unsafe {
                assert_eq!(size_of_block(block), size);
                assert!(std::slice::from_raw_parts(block.cast::<u8>(), size).iter().all(|it| *it == mark));
                free(block);
            }
        };
        for _ in 0..2_000 {
            let most = 1 << random.u32(..17);
            let (size, align, mark) = (random.usize(..most), 1 << random.u32(..13), random.u8(1..));
            let block = allocate(size, align).unwrap();
            assert!(holds(block) && block.addr().is_multiple_of(align));
            // SAFETY: it has that size.
            unsafe { block.write_bytes(mark, size) };
            blocks.push((block, size, mark));
            if random.bool() {
                release(blocks.swap_remove(random.usize(..blocks.len())));
            }
        }
        blocks.into_iter().for_each(release);
        assert!(fits(0, 0) && allocate(2 * MAPPED_BYTES, 1).is_none());
        assert!(!holds(ptr::null_mut()) && !holds((&raw mut random).cast()));
    }
}
