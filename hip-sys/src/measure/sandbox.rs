//! Confines the child, and lets it survive a call that crashes or hangs. None of this runs in the application's
//! own process. System calls are made directly, since sanitizers and language runtimes interpose glibc's.

use std::arch::naked_asm;
use std::ffi::{c_int, c_long, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{sock_filter, syscall};

use super::child::{self, Memory};

/// The processor time after which a call counts as hung.
const MAX_MICROSECONDS: libc::suseconds_t = 100_000;
const SIGNALS: [c_int; 8] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGABRT,
    libc::SIGSYS,
    libc::SIGPROF,
];
/// None of these has an effect outside the child.
const ALLOWED: [c_long; 11] = [
    libc::SYS_exit,
    libc::SYS_setitimer,
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_clock_gettime,
    libc::SYS_rt_sigreturn,
];

/// How an [`attempt`] has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Returned,
    /// By [`abandon`].
    Abandoned,
    /// By a fault, `abort` or `exit`, with these first two arguments if it was in jumping to `address`.
    Crashed {
        address: usize,
        arguments: [usize; 2],
    },
    Hung,
    /// It waited for a lock, which no other thread is there to release.
    Blocked,
}

/// The stack pointer at which the attempt in progress began, or 0.
static ATTEMPT: AtomicUsize = AtomicUsize::new(0);
static mut ENDING: Ending = Ending::Returned;

/// Takes from the child its descriptors, its core dump, the application's signal handlers, and the system calls that
/// have effects outside it. Steps that an old kernel refuses are skipped.
///
/// # Safety
/// Only in the child that has `memory`.
pub unsafe fn enter(memory: &Memory) {
    #[repr(C)]
    struct Action {
        handler: usize,
        flags: c_long,
        restorer: usize,
        mask: u64,
    }
    const SA_RESTORER: c_int = 0x0400_0000;
    const NONE: usize = 0;

    let handler = on_signal as *const () as usize;
    let flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER | SA_RESTORER;
    // The handler never returns, but Linux wants a place for it to return to.
    let action = Action { handler, flags: flags.into(), restorer: handler, mask: 0 };
    let (start, ss_size) = (memory.signal_stack.start, memory.signal_stack.len());
    let stack = libc::stack_t { ss_sp: start as *mut c_void, ss_flags: 0, ss_size };
    let mut filter = filter();
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: each pointer is to what that system call takes, and the caller has no use for what is given up.
    unsafe {
        let prctl = |option: c_int, value: usize, more: usize| {
            syscall(libc::SYS_prctl, option, value, more, NONE, NONE)
        };
        prctl(libc::PR_SET_DUMPABLE, 0, NONE);
        prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as usize, NONE);
        syscall(libc::SYS_close_range, 0, u32::MAX, 0);
        syscall(libc::SYS_sigaltstack, &stack, NONE);
        for signal in SIGNALS {
            syscall(libc::SYS_rt_sigaction, signal, &action, NONE, 8_usize);
        }
        child::set_signal_mask(SIGNALS.iter().fold(u64::MAX, |mask, signal| mask & !(1 << (signal - 1))));
        prctl(libc::PR_SET_NO_NEW_PRIVS, 1, NONE);
        prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, (&raw const program).addr());
    }
}

/// A wait for a lock, `abort` and `exit` raise `SIGSYS`. Waking a lock's waiters succeeds, and all else that is
/// not allowed fails.
fn filter() -> [sock_filter; 2 * ALLOWED.len() + 12] {
    const NUMBER: u32 = 0;
    const SECOND_ARGUMENT: u32 = 24;
    let step = |code: u32, k: u32, jf: u8| sock_filter { code: code as u16, jt: 0, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0);
    let unless = |value: c_long, skip| step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, value as u32, skip);
    let give = |action| step(libc::BPF_RET | libc::BPF_K, action, 0);

    let allowed = ALLOWED.into_iter().flat_map(|call| [unless(call, 1), give(libc::SECCOMP_RET_ALLOW)]);
    let mut steps = [load(NUMBER)].into_iter().chain(allowed).chain([
        unless(libc::SYS_exit_group, 1),
        give(libc::SECCOMP_RET_TRAP),
        unless(libc::SYS_tgkill, 1),
        give(libc::SECCOMP_RET_TRAP),
        unless(libc::SYS_futex, 5),
        load(SECOND_ARGUMENT),
        step(libc::BPF_ALU | libc::BPF_AND | libc::BPF_K, !libc::FUTEX_PRIVATE_FLAG as u32, 0),
        unless(libc::FUTEX_WAKE.into(), 1),
        give(libc::SECCOMP_RET_ERRNO),
        give(libc::SECCOMP_RET_TRAP),
    ]);
    std::array::from_fn(|_| steps.next().unwrap_or(give(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32)))
}

unsafe extern "C" fn on_signal(signal: c_int, _: *mut c_void, context: &libc::ucontext_t) -> ! {
    let register = |name: c_int| context.uc_mcontext.gregs.get(name as usize).map_or(0, |it| *it as usize);
    let ending = match signal {
        libc::SIGPROF => Ending::Hung,
        libc::SIGSYS if register(libc::REG_RAX) == libc::SYS_futex as usize => Ending::Blocked,
        _ => Ending::Crashed {
            address: register(libc::REG_RIP),
            arguments: [register(libc::REG_RDI), register(libc::REG_RSI)],
        },
    };
    // SAFETY: the handler is only in the child.
    unsafe { end(ending) }
}

/// Runs `body`, and comes back however that ends.
///
/// # Safety
/// Only after [`enter`], and not within another attempt. `body` may be abandoned, so it must own nothing that
/// has a destructor.
pub unsafe fn attempt(mut body: &mut dyn FnMut()) -> Ending {
    extern "C" fn run(body: &mut &mut dyn FnMut()) -> ! {
        body();
        // SAFETY: this is the attempt.
        unsafe { end(Ending::Returned) }
    }

    let time = |tv_usec| libc::timeval { tv_sec: 0, tv_usec };
    let timer = libc::itimerval { it_interval: time(0), it_value: time(MAX_MICROSECONDS) };
    // SAFETY: the timer is valid, and the child has one thread.
    unsafe {
        syscall(libc::SYS_setitimer, libc::ITIMER_PROF, &timer, 0_usize);
        save_and_call((&raw mut body).cast(), run as *const (), ATTEMPT.as_ptr());
        (&raw const ENDING).read_volatile()
    }
}

/// Abandons the attempt in progress.
///
/// # Safety
/// Only in the child.
pub unsafe fn abandon() -> ! {
    // SAFETY: the caller's promise.
    unsafe { end(Ending::Abandoned) }
}

/// The end of the part of the stack that the attempt in progress may overwrite.
pub fn stack_top() -> usize {
    ATTEMPT.load(Relaxed)
}

unsafe fn end(ending: Ending) -> ! {
    match ATTEMPT.swap(0, Relaxed) {
        0 => child::exit(),
        // SAFETY: the child has one thread, and the stack above that pointer is as the attempt found it.
        stack => unsafe {
            (&raw mut ENDING).write_volatile(ending);
            restore(stack)
        },
    }
}

/// Calls `function`, which never returns. This returns when [`restore`] is called with the value stored in `saved`.
#[unsafe(naked)]
unsafe extern "C" fn save_and_call(argument: *mut c_void, function: *const (), saved: *mut usize) {
    naked_asm!(
        "push rbx; push rbp; push r12; push r13; push r14; push r15; push rax",
        "mov [rdx], rsp",
        "call rsi",
        "ud2",
    )
}

#[unsafe(naked)]
unsafe extern "C" fn restore(stack: usize) -> ! {
    naked_asm!("mov rsp, rdi", "pop rax; pop r15; pop r14; pop r13; pop r12; pop rbp; pop rbx", "ret")
}
