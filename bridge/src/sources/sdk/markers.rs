//! ROCTx's calls, as `librocprofiler-sdk-roctx` reports them. This adds the callers that interposition misses.

use std::sync::OnceLock;

use sdk_sys::{Callback, Context, Error, OnCallback, Phase, Sdk};

use super::SOURCE;
use crate::sources::roctx::{self, MARK, POP, PUSH, START, STOP};

const FUNCTIONS: [(&str, u32); 5] = [
    ("roctxMarkA", MARK),
    ("roctxRangePushA", PUSH),
    ("roctxRangePop", POP),
    ("roctxRangeStartA", START),
    ("roctxRangeStop", STOP),
];

/// The SDK's number for each function, and the ROCTx source's.
static OPERATIONS: OnceLock<Vec<(u32, u32)>> = OnceLock::new();

pub fn trace(sdk: &Sdk, context: Context) -> Result<(), Error> {
    let kind = sdk.kind("MARKER_CORE_API").ok_or_else(|| Error::lacks("MARKER_CORE_API"))?;
    let known =
        |(theirs, name): (u32, String)| Some((theirs, FUNCTIONS.iter().find(|(it, _)| *it == name)?.1));
    let pairs = OPERATIONS.get_or_init(|| sdk.operations(kind).into_iter().filter_map(known).collect());
    let operations: Vec<_> = pairs.iter().map(|(theirs, _)| *theirs).collect();
    // SAFETY: it is the handler for that kind and those operations.
    unsafe { sdk.trace::<Markers>(context, kind, &operations, 0) }
}

struct Markers;

impl OnCallback for Markers {
    unsafe fn on(callback: Callback, _: &mut u64, _: usize) {
        let mut operations = OPERATIONS.get().into_iter().flatten();
        let Some(&(_, operation)) = operations.find(|(theirs, _)| *theirs == callback.operation) else {
            return;
        };
        // A started range has its id only as the call returns.
        if (callback.phase == Phase::Exit) != (operation == START) {
            return;
        }
        SOURCE.get().inspect(|source| source.hazards.note_serial(callback.serial));
        // SAFETY: the SDK is calling for a marker, whose first argument is its message if it has one.
        unsafe {
            match (operation, callback.marker()) {
                (POP | STOP, (id, _)) => roctx::overheard(operation, std::ptr::null(), id),
                (_, (message, id)) => roctx::overheard(operation, message as *const _, id),
            }
        }
    }
}
