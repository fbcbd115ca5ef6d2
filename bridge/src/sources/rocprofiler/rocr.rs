//! ROCr's calls and scratch memory, for when the SDK has made ROCr ignore its own tools. Otherwise `hsa_tool` gets
//! them from ROCr's tables, which leaks no memory.

use std::sync::OnceLock;

use hsa_sys::{Action, Event, FUNCTIONS, ScratchObserver};
use rocm_otel_model::Device;
use rocprofiler_sys::{Callback, Context, Error, OnCallback, Phase, Sdk};

use super::operations::Operations;
use super::{SESSION, running};
use crate::domains::hsa::calls::Function;
use crate::domains::hsa::{Queues, calls};
use crate::os::guard::contain;
use crate::state::Bridge;

const KINDS: [&str; 2] = ["HSA_CORE_API", "HSA_AMD_EXT_API"];
const ACTIONS: [(&str, Action); 3] =
    [("_ALLOC", Action::Allocate), ("_FREE", Action::Free), ("_ASYNC_RECLAIM", Action::Reclaim)];

struct Known {
    name: String,
    has_status: bool,
    function: OnceLock<Function>,
}

/// For each kind, by the SDK's number.
static CALLS: [OnceLock<Vec<Option<Known>>>; 2] = [const { OnceLock::new() }; 2];
static SCRATCH: Operations<Action> = Operations::new();

/// Whether ROCr will load no tool of its own, once the SDK has started.
pub fn ignores_its_tools() -> bool {
    std::env::var_os("HSA_TOOLS_ROCPROFILER_V1_TOOLS").is_none_or(|value| value != "1")
}

pub fn trace_calls(sdk: &Sdk, context: Context) -> Result<(), Error> {
    for (index, (name, table)) in KINDS.into_iter().zip(&CALLS).enumerate() {
        let kind = sdk.kind(name)?;
        let (mut operations, mut known) = (Vec::new(), Vec::new());
        for (operation, name) in sdk.operations(kind) {
            // Trace only what `hsa_tool` does, so that both report the same calls.
            let Some(function) = (0..FUNCTIONS).find(|it| hsa_sys::function_name(*it) == Some(&name)) else {
                continue;
            };
            known.resize_with(known.len().max(operation as usize + 1), || None);
            if let Some(slot) = known.get_mut(operation as usize) {
                let has_status = hsa_sys::returns_status(function);
                *slot = Some(Known { name, has_status, function: OnceLock::new() });
                operations.push(operation);
            }
        }
        table.get_or_init(|| known);
        // SAFETY: it is the handler for those kinds.
        unsafe { sdk.trace::<Calls>(context, kind, &operations, index) }?;
    }
    Ok(())
}

struct Calls;

impl OnCallback for Calls {
    unsafe fn on(callback: Callback, entered: &mut u64, kind: usize) {
        contain(None, || {
            let known = CALLS.get(kind)?.get()?.get(callback.operation as usize)?.as_ref()?;
            if callback.phase == Phase::Enter {
                SESSION.get()?.hazards.note_serial(callback.serial);
                let channel = &Bridge::recording()?.channel;
                *entered =
                    calls::enter(known.function.get_or_init(|| Function::named(channel, &known.name)), 0)
                        .into();
            } else if *entered != 0 {
                let function = known.function.get()?;
                // SAFETY: the SDK is calling as that call returns.
                calls::exit(function, 0, known.has_status.then(|| unsafe { callback.plain_status() }));
            }
            Some(())
        });
    }
}

pub fn trace_scratch(sdk: &Sdk, context: Context) -> Result<(), Error> {
    let kind = sdk.kind("SCRATCH_MEMORY")?;
    SCRATCH.learn(sdk, kind, |name| Some(ACTIONS.iter().find(|(end, _)| name.ends_with(end))?.1));
    // Given a list of operations, the SDK mistakes its own numbers for ROCr's, misses the events' ends, and aborts.
    // SAFETY: it is the handler for that kind.
    unsafe { sdk.trace_all::<Scratch>(context, kind) }
}

struct Scratch;

impl OnCallback for Scratch {
    unsafe fn on(callback: Callback, _: &mut u64, _: usize) {
        contain(None, || {
            let action = SCRATCH.of(callback)?;
            // SAFETY: the SDK is calling for scratch memory.
            let rocprofiler_sys::Scratch { agent, queue, flags, bytes, .. } = *unsafe { callback.scratch() };
            let event = Event::new(action, queue, flags);
            match (callback.phase, running()?.0.device(agent)) {
                (Phase::Enter, Device::Node(node) | Device::Ordinal(node)) => {
                    Queues::queue_created(queue, node.into());
                    Queues::began(event, 0);
                }
                (Phase::Exit, _) => Queues::ended(event, (action == Action::Allocate).then_some(bytes)),
            }
            Some(())
        });
    }
}
