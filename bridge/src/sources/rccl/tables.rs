//! Hooks RCCL's table of functions, which also catches calls through `dlsym`. Nothing else sees all of those, since
//! RCCL does not tell its plugin of the collectives that take its DDA path.

use std::ffi::c_void;
use std::sync::OnceLock;

use rccl_sys::{Route, Table};
use rocm_otel_compat::RcclQuirks;
use rocm_otel_preload::Object;

use super::interposed::hook;
use crate::domains::rccl::functions::TRACED;
use crate::os::fork::is_forked;

/// A process can hold several copies of RCCL, such as a framework's and the system's.
const MAX_COPIES: usize = 3;

/// Where the hooks of each copy pass their calls on to.
pub static ROUTES: [OnceLock<Route>; MAX_COPIES] = [const { OnceLock::new() }; MAX_COPIES];

/// AMD's builds of RCCL hand their table to rocprofiler-register in their first call, before they use it.
///
/// # Safety
/// `table` must be the one that RCCL is registering.
pub unsafe fn take_table(table: *mut c_void) -> Option<()> {
    // SAFETY: guaranteed by the caller.
    attach(unsafe { Table::at(table) }?)
}

/// Called when the RCCL that contains `address` has loaded the plugin. Distributions build RCCL without
/// rocprofiler-register, so this searches for its table, in the releases whose collectives can bypass the plugin.
pub fn search(address: *const c_void) -> Option<()> {
    let is_hooked = ROUTES.iter().filter_map(OnceLock::get).any(|route| route.serves(address));
    (!is_hooked && RcclQuirks::of(Route::of(address).version()?).bypasses_plugin).then_some(())?;
    // SAFETY: it is calling the plugin, and `attach` pins it.
    attach(unsafe { Table::search(address) }?)
}

fn attach(table: Table) -> Option<()> {
    let rccl = Object::containing(table.address()).filter(|_| !is_forked())?;
    rccl.pin()?;
    // Two threads may have found the same table. Only one of them gets to hook it.
    let mut is_new = false;
    let copy = ROUTES.iter().position(|slot| {
        let route = slot.get_or_init(|| {
            is_new = true;
            Route::behind(rccl.clone(), table)
        });
        route.serves(table.address())
    });
    let Some(copy) = copy else {
        tracing::warn!("more than {MAX_COPIES} copies of RCCL are loaded; calls through dlsym may be missed");
        return None;
    };
    let hooks: [_; MAX_COPIES] = [hook::<0>, hook::<1>, hook::<2>];
    for function in TRACED.iter().filter(|_| is_new) {
        // SAFETY: it is the hook for that function.
        unsafe { table.replace(*function, hooks.get(copy)?(*function)?) };
    }
    Some(())
}
