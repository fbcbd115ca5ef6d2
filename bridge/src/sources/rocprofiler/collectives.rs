//! RCCL's calls, as the SDK's callbacks report them. This adds the callers that interposition misses. The RCCL
//! domain treats a call inside an interposed one as part of that.

use rccl_sys::Function;
use rocprofiler_sys::{Callback, Context, Error, OnCallback, Phase, Sdk};

use super::SESSION;
use super::operations::Operations;
use crate::domains::rccl::calls;
use crate::domains::rccl::functions::{TRACED, request_in};
use crate::os::fork::is_forked;
use crate::os::guard::contain;

pub const KIND: &str = "RCCL_API";

static FUNCTIONS: Operations<Function> = Operations::new();

pub fn trace(sdk: &Sdk, context: Context) -> Result<(), Error> {
    let kind = sdk.kind(KIND)?;
    let operations = FUNCTIONS.learn(sdk, kind, |name| TRACED.iter().copied().find(|it| it.name() == name));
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
            SESSION.get().filter(|_| !is_forked())?.hazards.note_serial(callback.serial);
            let function = FUNCTIONS.of(callback)?;
            // SAFETY: the SDK is calling with that function's parameters.
            calls::enter(function, unsafe { request_in(function, callback.parameters()) }?);
            *entered = 1;
            Some(())
        });
    }
}
