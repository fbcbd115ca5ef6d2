//! A copy of the calling thread in a process of its own, which the application can't notice.
//!
//! It is made by `clone` with no exit signal. So no `pthread_atfork` handler runs, no `SIGCHLD` is raised, and
//! the application's `wait` does not find it.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{fs, io, ptr, thread};

const STACK_BYTES: usize = 1 << 20;
const SIGNAL_STACK_BYTES: usize = 64 << 10;
const ZEROED_BYTES: usize = 64 << 10;
/// A byte for each word of the stack.
const GUARD_BYTES: usize = STACK_BYTES / 8;
const POLL_INTERVAL: Duration = Duration::from_micros(100);

/// The child's own memory.
#[derive(Clone)]
pub struct Memory {
    /// Any access to it faults. It lies just below the stack.
    pub guard: Range<usize>,
    pub stack: Range<usize>,
    pub signal_stack: Range<usize>,
    pub zeroed: Range<usize>,
}

struct Mapping(Range<usize>);

impl Mapping {
    fn new(bytes: usize, sharing: c_int) -> io::Result<Self> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_ANONYMOUS | sharing);
        // SAFETY: it asks for new memory anywhere.
        match unsafe { libc::mmap(ptr::null_mut(), bytes, access, flags, -1, 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            start => Ok(Self(start as usize..start as usize + bytes)),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: it is this value's own, and nothing points into it any more.
        unsafe { libc::munmap(self.0.start as *mut c_void, self.0.len()) };
    }
}

/// The memory for a series of child processes. They share nothing with the parent but one `T`.
pub struct Child<T> {
    private: Mapping,
    shared: Mapping,
    kind: PhantomData<T>,
}

/// A child that has yet to be waited for.
#[must_use]
pub struct Running<'a, T> {
    pid: libc::pid_t,
    child: &'a mut Child<T>,
}

type Body<'a, T> = &'a dyn Fn(*mut T, &Memory);

impl<T: Copy> Child<T> {
    pub fn new() -> io::Result<Self> {
        let bytes = GUARD_BYTES + STACK_BYTES + SIGNAL_STACK_BYTES + ZEROED_BYTES;
        let private = Mapping::new(bytes, libc::MAP_PRIVATE)?;
        // SAFETY: it is the start of the new mapping.
        if unsafe { libc::mprotect(private.0.start as *mut c_void, GUARD_BYTES, libc::PROT_NONE) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { private, shared: Mapping::new(size_of::<T>(), libc::MAP_SHARED)?, kind: PhantomData })
    }

    fn memory(&self) -> Memory {
        let mut end = self.private.0.start;
        let [guard, stack, signal_stack, zeroed] =
            [GUARD_BYTES, STACK_BYTES, SIGNAL_STACK_BYTES, ZEROED_BYTES].map(|bytes| {
                end += bytes;
                end - bytes..end
            });
        Memory { guard, stack, signal_stack, zeroed }
    }

    /// Runs `body` in a child, with all signals blocked, on a shared copy of `value`.
    ///
    /// # Safety
    /// Any bytes must be a valid `T`. `body` must not allocate, since the child has no other thread to release
    /// the allocator's locks.
    pub unsafe fn start(&mut self, value: T, body: Body<T>) -> io::Result<Running<'_, T>> {
        extern "C" fn main<T>(task: *mut c_void) -> c_int {
            // SAFETY: it is the child's copy of what `start` has passed.
            let (body, shared, memory) = unsafe { &*task.cast::<(Body<T>, *mut T, Memory)>() };
            body(*shared, memory);
            exit()
        }

        let mut task = (body, self.shared.0.start as *mut T, self.memory());
        // SAFETY: the mapping holds a `T`, and no other child is running. The stack is the child's alone.
        let pid = unsafe {
            task.1.write(value);
            let before = set_signal_mask(u64::MAX);
            // A debugger would take a child with no exit signal for a thread.
            let flags = libc::CLONE_UNTRACED;
            let pid = libc::clone(main::<T>, task.2.stack.end as *mut c_void, flags, (&raw mut task).cast());
            let pid = if pid > 0 { Ok(pid) } else { Err(io::Error::last_os_error()) };
            set_signal_mask(before);
            pid
        }?;
        Ok(Running { pid, child: self })
    }
}

impl<T: Copy> Running<'_, T> {
    /// Returns the shared value as the child left it, and whether the child ended by itself before `deadline`.
    pub fn wait(self, deadline: Instant) -> (T, bool) {
        let mut is_in_time = true;
        while !self.has_ended(libc::WNOHANG) {
            if Instant::now() >= deadline {
                // SAFETY: the id is still the child's, which has not been waited for.
                is_in_time = unsafe { libc::kill(self.pid, libc::SIGKILL) } != 0;
                while !is_in_time && !self.has_ended(0) {}
                break;
            }
            thread::sleep(POLL_INTERVAL);
        }
        // SAFETY: the mapping holds a `T`, whatever the child has written.
        (unsafe { (self.child.shared.0.start as *const T).read_volatile() }, is_in_time)
    }

    /// A child that the application has already reaped, by waiting with `__WALL`, has ended too.
    fn has_ended(&self, flags: c_int) -> bool {
        // SAFETY: the pointer may be null.
        match unsafe { libc::waitpid(self.pid, ptr::null_mut(), libc::__WCLONE | flags) } {
            0 => false,
            -1 => io::Error::last_os_error().kind() != io::ErrorKind::Interrupted,
            _ => true,
        }
    }
}

/// Returns the mask that the thread had. Unlike glibc's function, it also blocks glibc's own signals.
pub fn set_signal_mask(mask: u64) -> u64 {
    let mut before = 0_u64;
    // SAFETY: both sets are as large as stated.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &mask, &mut before, 8_usize) };
    before
}

/// Ends the child, without the application's exit handlers.
pub fn exit() -> ! {
    loop {
        // SAFETY: it ends the only thread.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    }
}

/// The resident memory whose page tables a child gets a copy of.
pub fn anonymous_bytes() -> u64 {
    let status = fs::read("/proc/self/status").unwrap_or_default();
    status_field(&status, "RssAnon").unwrap_or(0) << 10
}

/// A number in the text of a process's `status` file.
pub fn status_field(status: &[u8], name: &str) -> Option<u64> {
    let text = String::from_utf8_lossy(status);
    text.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}
