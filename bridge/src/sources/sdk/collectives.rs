//! RCCL's calls, as its own table reports them. This adds the callers that interposition misses; the RCCL source
//! takes a call inside an interposed one for part of that.

use std::sync::OnceLock;

use rccl_sys::Function;
use sdk_sys::{Callback, Context, Error, OnCallback, Phase, Sdk};

use super::SOURCE;
use crate::bridge::Bridge;
use crate::guard::contain;
use crate::sources::rccl::{self, calls};

pub const KIND: &str = "RCCL_API";

/// The SDK's number for each function.
static FUNCTIONS: OnceLock<Vec<(u32, Function)>> = OnceLock::new();

pub fn trace(sdk: &Sdk, context: Context) -> Result<(), Error> {
    let kind = sdk.kind(KIND).ok_or_else(|| Error::lacks(KIND))?;
    let known = |(operation, name): (u32, String)| {
        Some((operation, *rccl::TRACED.iter().find(|function| function.name() == name)?))
    };
    let functions = FUNCTIONS.get_or_init(|| sdk.operations(kind).into_iter().filter_map(known).collect());
    let operations: Vec<_> = functions.iter().map(|(operation, _)| *operation).collect();
    // SAFETY: it is the handler for that kind, and all of those functions return a status.
    unsafe { sdk.trace::<Collectives>(context, kind, &operations, 0) }
}

struct Collectives;

impl OnCallback for Collectives {
    unsafe fn on(callback: Callback, entered: &mut u64, _: usize) {
        contain(None, || {
            if callback.phase == Phase::Exit {
                // SAFETY: the SDK is calling as the application's call returns, whose pointers RCCL has used.
                return (*entered != 0).then(|| unsafe { calls::exit(callback.plain_status()) });
            }
            SOURCE.get().filter(|_| !Bridge::is_forked())?.hazards.note_serial(callback.serial);
            let (_, function) =
                *FUNCTIONS.get()?.iter().find(|(operation, _)| *operation == callback.operation)?;
            // SAFETY: the SDK is calling with that function's parameters.
            calls::enter(function, unsafe { rccl::request_in(function, callback.parameters()) }?);
            *entered = 1;
            Some(())
        });
    }
}
