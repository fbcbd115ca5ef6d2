//! ROCTx's calls, as `librocprofiler-sdk-roctx` reports them. This adds the callers that interposition misses.

use std::sync::atomic::Ordering::Relaxed;

use rocprofiler_sys::{Callback, Context, Error, OnCallback, Phase, Sdk};

use super::SESSION;
use super::operations::Operations;
use crate::domains::roctx;
use crate::domains::roctx::{MARK, POP, PUSH, START, STOP};

const FUNCTIONS: [(&str, u32); 5] = [
    ("roctxMarkA", MARK),
    ("roctxRangePushA", PUSH),
    ("roctxRangePop", POP),
    ("roctxRangeStartA", START),
    ("roctxRangeStop", STOP),
];

static OPERATIONS: Operations<u32> = Operations::new();

pub fn trace(sdk: &Sdk, context: Context) -> Result<(), Error> {
    let kind = sdk.kind("MARKER_CORE_API")?;
    let operations =
        OPERATIONS.learn(sdk, kind, |name| Some(FUNCTIONS.iter().find(|(known, _)| *known == name)?.1));
    // SAFETY: it is the handler for that kind and those operations.
    unsafe { sdk.trace::<Markers>(context, kind, &operations, 0) }
}

struct Markers;

impl OnCallback for Markers {
    unsafe fn on(callback: Callback, _: &mut u64, _: usize) {
        let Some(operation) = OPERATIONS.of(callback) else { return };
        // A started range has its id only as the call returns.
        if (callback.phase == Phase::Exit) != (operation == START) {
            return;
        }
        SESSION.get().inspect(|session| session.hazards.note_serial(callback.serial));
        if roctx::HAS_TABLE_HOOKS.load(Relaxed) {
            return;
        }
        // SAFETY: the SDK is calling for a marker, whose first argument is its message if it has one.
        unsafe {
            match (operation, callback.marker()) {
                (POP | STOP, (id, _)) => roctx::record(operation, std::ptr::null(), id),
                (_, (message, id)) => roctx::record(operation, message as *const _, id),
            };
        }
    }
}
