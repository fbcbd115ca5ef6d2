//! Finds the function that a caller would have reached if nothing were interposed. A process can hold
//! several copies of RCCL, each in the scope of its own callers.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rocm_otel_preload::{Object, is_in_rocm_otel, next_definition};

use crate::{Comm, SUCCESS, Status, Table};

/// More libraries than this that call RCCL share the route of callers that are not known.
const MAX_CALLERS: usize = 64;

macro_rules! functions {
    ($($name:ident)*) => {
        /// The functions that are interposed or called.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, non_camel_case_types)]
        pub enum Function { $($name,)* }

        impl Function {
            /// Every function, in the order of their numbers.
            pub const ALL: [Self; [$(stringify!($name)),*].len()] = [$(Self::$name),*];

            /// Its name.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }

            fn symbol(self) -> &'static CStr {
                let text = match self { $(Self::$name => concat!(stringify!($name), "\0"),)* };
                CStr::from_bytes_with_nul(text.as_bytes()).unwrap_or_default()
            }
        }
    };
}

functions! {
    ncclAllReduce ncclAllReduceWithBias ncclAllGather ncclReduceScatter ncclAllToAll ncclAllToAllv
    ncclBroadcast ncclBcast ncclReduce ncclGather ncclScatter ncclSend ncclRecv ncclGroupStart ncclGroupEnd
    ncclGroupSimulateEnd ncclCommInitRank ncclCommInitRankConfig ncclCommInitRankScalable ncclCommInitAll
    ncclCommSplit ncclCommShrink ncclCommDestroy ncclCommAbort ncclCommCount ncclCommUserRank ncclCommCuDevice
    ncclAlltoAll ncclAlltoAllv ncclGetVersion
}

/// Where one caller's calls go.
pub struct Route {
    caller: Option<Object>,
    is_rccl: bool,
    addresses: [AtomicUsize; Function::ALL.len()],
}

static ROUTES: [OnceLock<Route>; MAX_CALLERS] = [const { OnceLock::new() }; MAX_CALLERS];
static ANY: Route = Route::new(None, false);

impl Route {
    const fn new(caller: Option<Object>, is_rccl: bool) -> Self {
        Self { caller, is_rccl, addresses: [const { AtomicUsize::new(0) }; Function::ALL.len()] }
    }

    /// The route to the global RCCL, or else the first that was loaded.
    pub fn any() -> &'static Self {
        &ANY
    }

    /// The route to what the `table` of this copy of RCCL holds now.
    pub fn behind(rccl: Object, table: Table) -> Self {
        let addresses = Function::ALL.map(|it| AtomicUsize::new(table.get(it).map_or(0, <*const _>::addr)));
        Self { caller: Some(rccl), is_rccl: true, addresses }
    }

    /// The route of the code at `address`.
    #[inline]
    pub fn of(address: *const c_void) -> &'static Self {
        let mut known = ROUTES.iter().map_while(OnceLock::get);
        known.find(|route| route.serves(address)).or_else(|| Self::add(address)).unwrap_or(&ANY)
    }

    /// Whether it is the route of the object that holds `address`.
    pub fn serves(&self, address: *const c_void) -> bool {
        self.caller.as_ref().is_some_and(|caller| caller.holds(address))
    }

    #[cold]
    fn add(address: *const c_void) -> Option<&'static Self> {
        let caller = Object::containing(address)?;
        let is_rccl =
            Object::perhaps_defining(Function::ncclCommCount.symbol()).iter().any(|it| it.holds(address));
        let mut routes =
            ROUTES.iter().map(|slot| slot.get_or_init(|| Self::new(Some(caller.clone()), is_rccl)));
        routes.find(|route| route.serves(address))
    }

    /// Whether the caller is RCCL itself, which builds some calls out of others.
    #[inline]
    pub fn is_rccl(&self) -> bool {
        self.is_rccl
    }

    /// The function's address, if a library that is loaded has it.
    #[inline]
    pub fn address(&self, function: Function) -> Option<*const c_void> {
        let known = self.addresses.get(function as usize)?;
        let address = Some(known.load(Relaxed)).filter(|address| *address != 0).or_else(|| {
            let address = find(self.caller.as_ref(), function.symbol())?.addr();
            known.store(address, Relaxed);
            Some(address)
        })?;
        Some(address as *const c_void)
    }

    /// RCCL's release, such as 22707 for 2.27.7.
    pub fn version(&self) -> Option<u32> {
        type Query = unsafe extern "C" fn(*mut c_int) -> Status;
        let (query, mut version) = (self.address(Function::ncclGetVersion)?, -1);
        // SAFETY: the function has that type, and may be called at any time.
        let status = unsafe { std::mem::transmute::<*const c_void, Query>(query)(&mut version) };
        u32::try_from(version).ok().filter(|_| status == SUCCESS)
    }

    /// Asks `ncclCommCount`, `ncclCommUserRank` or `ncclCommCuDevice`.
    ///
    /// # Safety
    /// `function` must be one of those, and `comm` a communicator that is ready.
    pub unsafe fn ask(&self, function: Function, comm: Comm) -> Option<u32> {
        type Query = unsafe extern "C" fn(Comm, *mut c_int) -> Status;
        let mut answer = -1;
        // SAFETY: the caller's promise.
        let status = unsafe {
            std::mem::transmute::<*const c_void, Query>(self.address(function)?)(comm, &mut answer)
        };
        u32::try_from(answer).ok().filter(|_| status == SUCCESS)
    }
}

/// Looks where the loader does: in the global scope, then in the caller's own. What is found is pinned.
#[cold]
fn find(caller: Option<&Object>, symbol: &CStr) -> Option<*mut c_void> {
    let local = || caller?.open()?.lookup(symbol).filter(|address| !is_in_rocm_otel(*address));
    let first = || {
        // The executable comes before any preloaded library, and would have been called in its place.
        let mut libraries =
            Object::perhaps_defining(symbol).into_iter().filter(|it| !it.path().as_os_str().is_empty());
        libraries.find_map(|library| {
            library.open()?.definition(symbol).filter(|address| !is_in_rocm_otel(*address))
        })
    };
    let address = next_definition(symbol).or_else(local).or_else(first)?;
    Object::containing(address)?.pin().map(|_| address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callers_beyond_the_limit_share_the_global_route() {
        for slot in &ROUTES {
            slot.get_or_init(|| Route::new(None, false));
        }
        let caller = find as *const c_void;
        assert!(
            (0..10 * MAX_CALLERS)
                .all(|offset| std::ptr::eq(Route::of(caller.wrapping_add(offset)), Route::any()))
        );
    }
}
