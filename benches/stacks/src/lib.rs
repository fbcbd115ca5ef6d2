//! Lets a program in C or Python time the library's walk of its stack, without a launch's noise.

use std::hint::black_box;
use std::thread;
use std::time::Duration;

use cpu_time::ThreadTime;
use rocm_otel_config::{Detail, Stacks};
use rocm_otel_stacks::{OperatorSchedule, StackTable, StackWalker};

const ROUNDS: usize = 21;
const WALKS: u32 = 20_000;

/// Prints samples of the nanoseconds that the caller's stack takes, which must have at least `depth` frames. `kind` is
/// the index of a value of `--stacks`.
#[unsafe(no_mangle)]
pub extern "C" fn time_stack(kind: usize, depth: usize) {
    let (stacks, table): (_, &StackTable) = (Stacks::ALL[kind], Box::leak(Box::default()));
    rocm_otel_stacks::find_runtimes(stacks);
    thread::spawn(|| table.run_symbolizer());
    let mut walker = StackWalker::new(table, stacks);
    let stack = table.get(walker.code(0).expect("there is no stack")).expect("the stack was not stored");
    table.wait_for_symbols(Duration::from_secs(60));
    let frames = stack.get().expect("the stack has no names").frames.len();
    assert!(frames >= depth, "the stack has only {frames} frames");
    for _ in 0..ROUNDS {
        let start = ThreadTime::now();
        (0..WALKS).for_each(|_| _ = black_box(walker.code(0)));
        println!("{}", (start.elapsed() / WALKS).as_nanos());
    }
}

/// Starts or stops the tracking of PyTorch's operators.
#[unsafe(no_mangle)]
pub extern "C" fn set_tracking(is_on: bool) {
    rocm_otel_stacks::find_runtimes(Stacks::Auto);
    OperatorSchedule::new(0.0).advance(if is_on { Detail::All } else { Detail::Off }, 0);
}
