//! The names of kernels. The SDK gives each once, as its code is loaded, and records have only a number.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rocm_otel_config::Settings;
use rocm_otel_model::{SECOND, Symbol};
use rocprofiler_sys::{Callback, Context, Error, OnCallback, Phase, Sdk};
use rustc_hash::FxHashMap;

use super::SESSION;
use crate::os;
use crate::os::fork::is_forked;
use crate::os::guard::{contain, lock};

/// How long an unloaded kernel's name is kept, since its records can still be on their way.
const UNLOADED_TTL: u64 = 10 * SECOND;

/// The SDK's operation number for loading a code object, as opposed to registering one of its kernels.
static LOAD: AtomicU32 = AtomicU32::new(0);

/// What a kernel is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The application's. `chosen` says whether the filter of kernel counters lets it through.
    Kernel {
        name: Symbol,
        chosen: bool,
    },
    Copy,
    Fill,
    /// Any other kernel of HIP's own.
    Internal(Symbol),
}

enum Entry {
    /// Not interned until it runs: libraries load far more kernels than they run, and the symbol table is bounded.
    Loaded(Box<[u8]>),
    Run(Role),
}

#[derive(Default)]
struct Table {
    entries: FxHashMap<u64, Entry>,
    unloaded: VecDeque<(u64, u64)>,
}

pub struct Kernels {
    table: Mutex<Table>,
    filter: Vec<String>,
}

pub fn trace(sdk: &Sdk, context: Context) -> Result<(), Error> {
    let kind = sdk.kind("CODE_OBJECT")?;
    let operations = sdk.operations(kind);
    // Later versions put the kind's name in front.
    let find = |name: &str| {
        let found = operations.iter().find(|(_, it)| it.trim_start_matches("CODE_OBJECT_") == name);
        found.map(|(operation, _)| *operation).ok_or_else(|| Error::lacks(name))
    };
    let wanted = [find("LOAD")?, find("DEVICE_KERNEL_SYMBOL_REGISTER")?];
    LOAD.store(wanted[0], Relaxed);
    // SAFETY: it is the handler for that kind and those operations.
    unsafe { sdk.trace::<Kernels>(context, kind, &wanted, 0) }
}

impl OnCallback for Kernels {
    unsafe fn on(callback: Callback, _: &mut u64, _: usize) {
        contain((), || {
            let Some(session) = SESSION.get().filter(|_| !is_forked()) else { return };
            if callback.operation == LOAD.load(Relaxed) {
                // SAFETY: the SDK is calling for a code object.
                return session.counters.gpu_used(session, unsafe { callback.code() }.agent);
            }
            // SAFETY: the only other operation is that of a kernel.
            let (kernel, mut table) = (unsafe { callback.kernel() }, lock(&session.kernels.table));
            match callback.phase {
                Phase::Enter => _ = table.entries.insert(kernel.id, Entry::Loaded(kernel.name().into())),
                Phase::Exit => table.unloaded.push_back((kernel.id, os::now())),
            }
        });
    }
}

impl Kernels {
    pub fn new(settings: &Settings) -> Self {
        Self { table: Mutex::default(), filter: settings.kernel_filter.clone() }
    }

    #[inline]
    pub fn role(&self, id: u64) -> Role {
        let mut table = lock(&self.table);
        let Some(entry) = table.entries.get_mut(&id) else {
            return Role::Kernel { name: Symbol::unknown(), chosen: self.filter.is_empty() };
        };
        let role = match entry {
            Entry::Run(role) => return *role,
            Entry::Loaded(name) => self.classify(&String::from_utf8_lossy(name)),
        };
        *entry = Entry::Run(role);
        role
    }

    #[cold]
    fn classify(&self, name: &str) -> Role {
        match name.strip_prefix("__amd_rocclr_") {
            Some(rest) if rest.starts_with("copy") => Role::Copy,
            Some(rest) if rest.starts_with("fill") => Role::Fill,
            Some(_) => Role::Internal(Symbol::new(name)),
            None => {
                let chosen = self.filter.is_empty() || self.filter.iter().any(|part| name.contains(part));
                Role::Kernel { name: Symbol::new(name), chosen }
            }
        }
    }

    pub fn forget_unloaded(&self) {
        let (Table { entries, unloaded }, now) = (&mut *lock(&self.table), os::now());
        let old = unloaded.partition_point(|(_, time)| now.saturating_sub(*time) >= UNLOADED_TTL);
        for (id, _) in unloaded.drain(..old) {
            entries.remove(&id);
        }
    }
}
