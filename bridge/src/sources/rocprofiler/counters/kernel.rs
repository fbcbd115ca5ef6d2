//! Counters for single kernels. Every kernel that the filter lets through is counted, timed or not.

use std::num::NonZeroU64;

use rocm_otel_config::Detail;
use rocm_otel_model::{CounterRecord, Record};
use rocprofiler_sys::{Context, CounterSet, Dispatch, Error, OnDispatch, Readings, Sdk};

use crate::domains::hip;
use crate::os::guard::{contain, lock};
use crate::sources::rocprofiler::kernels::Role;
use crate::sources::rocprofiler::running;

/// This is reached only if the records of dispatches never arrive.
const MAX_AWAITED: usize = 65_536;

pub fn trace_kernels(sdk: &'static Sdk, context: Context) -> Result<(), Error> {
    sdk.count_dispatches::<Kernels>(context)
}

struct Kernels;

impl OnDispatch for Kernels {
    fn choose(dispatch: &Dispatch) -> Option<(CounterSet, u64)> {
        contain(None, || {
            let (session, bridge) = running()?;
            matches!(session.kernels.role(dispatch.kernel), Role::Kernel { chosen: true, .. })
                .then_some(())?;
            let set = session.counters.selection(dispatch.agent)?.set;
            let is_reported =
                hip::packets::is_timing().unwrap_or(bridge.sampler.level.current() == Detail::All);
            let Some(id) = NonZeroU64::new(dispatch.id).filter(|_| is_reported) else {
                return Some((set, 0));
            };
            let mut awaited = lock(session.counters.awaited.as_ref()?);
            if awaited.len() >= MAX_AWAITED {
                awaited.clear();
            }
            awaited.insert(id);
            Some((set, id.get()))
        })
    }

    fn counted(dispatch: &Dispatch, awaited_as: u64, readings: Readings<'_>) {
        contain(None, || {
            let (session, bridge) = running()?;
            let Role::Kernel { name, .. } = session.kernels.role(dispatch.kernel) else { return None };
            let record = CounterRecord::Kernel {
                dispatch: NonZeroU64::new(awaited_as),
                kernel: name,
                device: session.device(dispatch.agent),
                values: session.counters.selection(dispatch.agent)?.values(readings),
            };
            session.delivery.send(bridge, Record::Counter(record));
            Some(())
        });
    }
}
