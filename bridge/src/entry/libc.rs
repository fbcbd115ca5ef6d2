//! Interposes the libc functions that end a process without running its exit handlers: `_exit`, `quick_exit`, the
//! `exec` family, `kill` and `raise`. Each first makes the process that is about to end export its data.
//!
//! They may be called in a signal handler, in the child of a `vfork`, or with any lock held. So the calling thread
//! allocates nothing and takes no lock: it leaves the work to the worker, and waits until a deadline.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::time::Duration;
use std::{mem, ptr};

use libc::pid_t;
use rocm_otel_control::{ends_processes, notify_of_signal};
use rocm_otel_last_launches::Ending;
use rocm_otel_model::SECOND;

use crate::os;
use crate::os::guard::{contain, keep_errno};
use crate::state::{Bridge, Cause};

/// The longest that a process waits, in total, for the processes that it signals. The total resets once it has
/// signalled none for this long.
const SIGNAL_TIMEOUT: u64 = 2 * SECOND;

type List = *const *const c_char;

/// The next definition of an interposed function.
struct Next(&'static CStr, AtomicPtr<c_void>);

impl Next {
    const fn new(name: &'static CStr) -> Self {
        Self(name, AtomicPtr::new(ptr::null_mut()))
    }

    /// It is normally cached at load. Only a constructor that runs before this library's has to look it up here.
    fn address(&self) -> Option<*mut c_void> {
        let known = Some(self.1.load(Relaxed)).filter(|address| !address.is_null());
        known.or_else(|| {
            keep_errno(|| rocm_otel_preload::next_definition(self.0)).inspect(|it| self.1.store(*it, Relaxed))
        })
    }
}

/// Defines each function with its body, which forwards the call through `$next`. They are `C-unwind`, because the
/// handler of a signal that they send may throw an exception or end its thread.
macro_rules! interpose {
    ($($name:ident($($argument:ident: $type:ty),*) = |$next:ident| $body:expr;)*) => {
        #[allow(non_upper_case_globals)]
        mod next {
            use super::{CStr, Next};
            $(pub static $name: Next = match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => Next::new(name),
                Err(_) => Next::new(c""),
            };)*
            pub static ALL: &[&Next] = &[$(&$name),*];
        }
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $name($($argument: $type),*) -> c_int {
                // SAFETY: the function has this type, and the arguments are the caller's.
                let $next = || unsafe {
                    match next::$name.address() {
                        Some(address) => {
                            mem::transmute::<*mut c_void, unsafe extern "C-unwind" fn($($type),*) -> c_int>(address)($($argument),*)
                        }
                        None => unsupported(),
                    }
                };
                $body
            }
        )*
    };
}

fn unsupported() -> c_int {
    // SAFETY: glibc gives the address of this thread's `errno`.
    unsafe { *libc::__errno_location() = libc::ENOSYS };
    -1
}

interpose! {
    _exit(status: c_int) = |next| exit(status, next);
    _Exit(status: c_int) = |next| exit(status, next);
    execve(path: *const c_char, argv: List, envp: List) = |next| exec(Some(path), next);
    execv(path: *const c_char, argv: List) = |next| exec(Some(path), next);
    execvp(file: *const c_char, argv: List) = |next| exec(None, next);
    execvpe(file: *const c_char, argv: List, envp: List) = |next| exec(None, next);
    fexecve(file: c_int, argv: List, envp: List) = |next| exec(None, next);
    kill(pid: pid_t, signal: c_int) = |next| send(pid, signal, next);
    killpg(group: pid_t, signal: c_int) = |next| send(group.saturating_neg(), signal, next);
    raise(signal: c_int) = |next| send_to_self(signal, next);
}

/// glibc has had this function only since 2.34, so this makes the system call directly.
#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(
    folder: c_int,
    path: *const c_char,
    argv: List,
    envp: List,
    flags: c_int,
) -> c_int {
    // SAFETY: the arguments are the caller's.
    exec(None, || unsafe { libc::syscall(libc::SYS_execveat, folder, path, argv, envp, flags) as c_int })
}

/// Rust can't define variadic functions, so this forwards each to one that takes the arguments after the first as
/// an array. The five that came in registers are pushed over the return address, next to those on the stack.
macro_rules! with_list {
    ($($name:ident = $listed:ident;)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> c_int {
            std::arch::naked_asm!(
                "pop rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "mov rsi, rsp", "push rax",
                "call {}",
                "pop rcx", "add rsp, 40", "push rcx", "ret",
                sym $listed,
            )
        }
    )*};
}

with_list! {
    execl = listed_execl;
    execlp = listed_execlp;
    execle = listed_execle;
}

unsafe extern "C" fn listed_execl(path: *const c_char, argv: List) -> c_int {
    // SAFETY: the caller of `execl` has ended the list with null.
    unsafe { execv(path, argv) }
}

unsafe extern "C" fn listed_execlp(file: *const c_char, argv: List) -> c_int {
    // SAFETY: the caller of `execlp` has ended the list with null.
    unsafe { execvp(file, argv) }
}

unsafe extern "C" fn listed_execle(path: *const c_char, argv: List) -> c_int {
    // SAFETY: the caller of `execle` has ended the list with null, and passed the variables after that.
    unsafe {
        let count = (0..).take_while(|index| !argv.add(*index).read().is_null()).count();
        execve(path, argv, argv.add(count + 1).cast::<List>().read())
    }
}

unsafe extern "C" {
    fn __cxa_at_quick_exit(handler: extern "C" fn(), library: *mut c_void) -> c_int;
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = prepare;

/// Does at load what would not be async-signal-safe later.
extern "C" fn prepare() {
    extern "C" fn at_quick_exit() {
        export_before_end(Cause::Exit);
    }
    contain((), || next::ALL.iter().for_each(|next| _ = next.address()));
    // SAFETY: the handler lives in a library that is never unloaded. As the first, it runs last.
    unsafe { __cxa_at_quick_exit(at_quick_exit, ptr::null_mut()) };
}

fn export_before_end(cause: Cause) {
    contain((), || {
        Bridge::get().into_iter().for_each(|bridge| bridge.exit.export_before_end(&bridge.channel, cause))
    });
}

fn exit(status: c_int, next: impl FnOnce() -> c_int) -> ! {
    if Bridge::get().is_some() {
        // The thread is about to end, so block signals to keep the application's handlers from running on it.
        // SAFETY: the set is filled in before it is read.
        unsafe {
            let mut all = mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, ptr::null_mut());
        }
        export_before_end(if status == 0 { Cause::Exit } else { Cause::Failure });
    }
    next();
    loop {
        // SAFETY: it ends the process.
        unsafe { libc::syscall(libc::SYS_exit_group, status) };
    }
}

/// Programs search `PATH` by trying each folder, so nothing is exported for a `path` that does not exist.
fn exec(path: Option<*const c_char>, next: impl FnOnce() -> c_int) -> c_int {
    // SAFETY: the kernel checks the pointer.
    let is_absent = |path| keep_errno(|| unsafe { libc::access(path, libc::F_OK) != 0 });
    let Some(bridge) = Bridge::get().filter(|_| !path.is_some_and(is_absent)) else { return next() };
    export_before_end(Cause::Exec);
    let status = next();
    bridge.channel.last_launches().inspect(|file| file.set_ending(Ending::Abrupt));
    status
}

fn send_to_self(signal: c_int, next: impl FnOnce() -> c_int) -> c_int {
    // The signal mask is ignored here: a handler that raises its signal again has it blocked until it returns.
    // SAFETY: all zeros is a valid action, and the call only fills it in.
    let has_default_action = || unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_DFL
    };
    if ends_processes(signal) && keep_errno(has_default_action) {
        export_before_end(Cause::Signal);
    }
    next()
}

/// `target` is as for `kill`. In a process group, only the leader and this process are warned.
fn send(target: pid_t, signal: c_int, next: impl FnOnce() -> c_int) -> c_int {
    static WAITED: AtomicU64 = AtomicU64::new(0);
    static LAST: AtomicU64 = AtomicU64::new(0);
    if !ends_processes(signal) || target == -1 {
        return next();
    }
    // SAFETY: neither has preconditions.
    let (own, group) = unsafe { (libc::getpid(), libc::getpgrp()) };
    let pid = if target == 0 { group } else { target.saturating_abs() };
    if pid != own {
        contain((), || {
            let start = os::now();
            let is_in_series = start.saturating_sub(LAST.load(Relaxed)) < SIGNAL_TIMEOUT;
            let waited = if is_in_series { WAITED.load(Relaxed) } else { 0 };
            let timeout = Duration::from_nanos(SIGNAL_TIMEOUT.saturating_sub(waited));
            if os::uncancellable(|| notify_of_signal(pid.cast_unsigned(), signal, timeout)) {
                LAST.store(os::now(), Relaxed);
                WAITED.store(waited + (os::now() - start), Relaxed);
            }
        });
    }
    if [own, 0, -group].contains(&target) { send_to_self(signal, next) } else { next() }
}
