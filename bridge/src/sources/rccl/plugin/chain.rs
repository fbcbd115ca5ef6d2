//! The user's own profiler plugin, which gets the events that it would have got from RCCL.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use rccl_sys::profiler::{
    COLLECTIVE, CONTROL_STATES, Context, Descriptor, DetailsV3, DetailsV4, Event, GROUP, InitV4, Named,
    POINT_TO_POINT, PROXY_CONTROL, ProfilerV3, ProfilerV4, STEP_STATES, StateV3,
};
use rccl_sys::{SUCCESS, Status};

use super::own_event;
use crate::domains::rccl::plugin_variable::is_offered;
use crate::domains::rccl::users_plugin::UsersPlugin;

static CHAIN: OnceLock<Option<Chain>> = OnceLock::new();

pub struct Chain {
    table: Table,
    /// The events that it asks for.
    mask: AtomicI32,
}

enum Table {
    V3(&'static ProfilerV3),
    V4(&'static ProfilerV4),
}

impl Chain {
    pub fn get() -> Option<&'static Self> {
        CHAIN.get()?.as_ref()
    }

    /// Loads the plugin for an RCCL that uses interface `version`.
    pub fn load(version: u8) -> Option<&'static Self> {
        CHAIN.get_or_init(|| Self::find(version)).as_ref()
    }

    fn find(version: u8) -> Option<Self> {
        let plugin = is_offered().then(UsersPlugin::get)??;
        // SAFETY: the variables of those names have those types, and their libraries stay loaded.
        let table = unsafe {
            let newer = plugin.interface(4).filter(|_| version >= 4).map(|table| Table::V4(&*table.cast()));
            newer.or_else(|| plugin.interface(3).map(|table| Table::V3(&*table.cast())))
        };
        if table.is_none() && plugin.version_for(u32::MAX).is_some() {
            tracing::warn!(
                "the RCCL profiler plugin {:?} has no interface of version 3 or 4 that this RCCL can use, so it \
                 gets no events; set ROCM_OTEL_RCCL_PLUGIN=false to leave RCCL's one place for a plugin to it",
                plugin.name
            );
        }
        Some(Self { table: table?, mask: AtomicI32::new(0) })
    }

    pub fn mask(&self) -> c_int {
        self.mask.load(Relaxed)
    }

    /// Whether it gets events of this `kind`. RCCL also reports the ancestors of the events that a plugin asks for.
    pub fn wants(&self, kind: u8) -> bool {
        let others = match kind {
            GROUP => PROXY_CONTROL,
            COLLECTIVE => PROXY_CONTROL | GROUP | POINT_TO_POINT,
            POINT_TO_POINT => PROXY_CONTROL | GROUP | COLLECTIVE,
            _ => return true,
        };
        self.mask() & !c_int::from(others) != 0
    }

    /// Initialises it for a communicator, and returns its context unless it fails.
    ///
    /// # Safety
    /// `call_v4` must call the function that it is given with RCCL's other arguments.
    pub unsafe fn init(
        &self,
        call_v4: impl FnOnce(InitV4, *mut Context, *mut c_int) -> Status,
    ) -> Option<usize> {
        let mut context = std::ptr::null_mut();
        let status = match self.table {
            // SAFETY: the pointers are valid, and that of the mask stays so.
            Table::V3(table) => unsafe { (table.init)(&mut context, self.mask.as_ptr()) },
            Table::V4(table) => call_v4(table.init, &mut context, self.mask.as_ptr()),
        };
        (status == SUCCESS).then_some(context.addr())
    }

    /// # Safety
    /// The arguments must be RCCL's, except for the context, which must be the plugin's own.
    pub unsafe fn start_v4(
        &self,
        context: Context,
        event: *mut Event,
        descriptor: Descriptor<DetailsV4>,
    ) -> Status {
        let Descriptor { kind, parent, rank, details } = descriptor;
        // SAFETY: guaranteed by the caller. The kind says which of the details there are.
        unsafe {
            if let Table::V4(table) = self.table {
                return (table.start_event)(
                    context,
                    event,
                    &mut Descriptor { parent: without_own_event(parent), ..descriptor },
                );
            }
            // As RCCL does for such a plugin, this leaves out the communicator's name and hash.
            let (name, hash) = (std::ptr::null(), 0);
            let details = match kind {
                COLLECTIVE => DetailsV3 { collective: Named { name, hash, task: details.collective } },
                POINT_TO_POINT => {
                    DetailsV3 { point_to_point: Named { name, hash, task: details.point_to_point } }
                }
                _ => DetailsV3 { other: details },
            };
            self.start_v3(context, event, Descriptor { kind, parent, rank, details })
        }
    }

    /// # Safety
    /// As for [`Chain::start_v4`].
    pub unsafe fn start_v3(
        &self,
        context: Context,
        event: *mut Event,
        descriptor: Descriptor<DetailsV3>,
    ) -> Status {
        let Table::V3(table) = self.table else { return SUCCESS };
        // SAFETY: guaranteed by the caller.
        unsafe {
            (table.start_event)(
                context,
                event,
                &mut Descriptor { parent: without_own_event(descriptor.parent), ..descriptor },
            )
        }
    }

    /// # Safety
    /// `event` must be the plugin's own.
    pub unsafe fn stop(&self, event: Event) -> Status {
        // SAFETY: guaranteed by the caller.
        unsafe {
            match self.table {
                Table::V3(table) => (table.stop_event)(event),
                Table::V4(table) => (table.stop_event)(event),
            }
        }
    }

    /// # Safety
    /// `event` must be the plugin's own, and the rest be what an RCCL of interface `version` passed.
    pub unsafe fn state(&self, version: u8, event: Event, state: c_int, details: *mut c_void) -> Status {
        // SAFETY: guaranteed by the caller. The details of the proxy's control begin with an `int`.
        unsafe {
            match self.table {
                Table::V4(table) => (table.record_event_state)(event, state, details),
                Table::V3(table) if version == 3 => (table.record_event_state)(event, state, details),
                Table::V3(table) if STEP_STATES.contains(&state) || CONTROL_STATES.contains(&state) => {
                    let number = details.cast::<u32>().as_ref().filter(|_| CONTROL_STATES.contains(&state));
                    let mut details = StateV3 { number: number.copied().unwrap_or(0).into(), steps: 0 };
                    (table.record_event_state)(event, state, (&raw mut details).cast())
                }
                Table::V3(_) => SUCCESS,
            }
        }
    }

    /// # Safety
    /// `context` must be the plugin's own.
    pub unsafe fn finalize(&self, context: Context) -> Status {
        // SAFETY: guaranteed by the caller.
        unsafe {
            match self.table {
                Table::V3(table) => (table.finalize)(context),
                Table::V4(table) => (table.finalize)(context),
            }
        }
    }
}

fn without_own_event(event: Event) -> Event {
    if event == own_event() { std::ptr::null_mut() } else { event }
}
