//! The properties of each HIP function, indexed by the id that the loaded release gives it.

use std::sync::{LazyLock, OnceLock};

use hip_sys::{Class, DuringCapture, Function};
use rocm_otel_model::{CallKind, CounterKey, Symbol};

use crate::channel::{Channel, Counter};

/// Twice as many as HIP 7.2 has. The last entry is shared by all higher ids.
pub const IDS: usize = 1_024;

/// Sends every launch and replay down the general path, for the test that compares the two.
static NO_FAST_PATH: LazyLock<bool> = LazyLock::new(|| std::env::var_os("_ROCM_OTEL_NO_FAST_PATH").is_some());

pub struct FunctionInfo {
    pub id: usize,
    pub name: Symbol,
    pub abi: Function,
    pub calls: Counter,
    /// A trivial call is counted, but has a span only if everything is exported.
    pub trivial: bool,
    /// Whether its status is read at every detail level. Queries and polls are too frequent for that.
    pub is_checked: bool,
    /// It waits for the GPU, or may have to when a queue is full.
    pub may_hang: bool,
    /// HIP has it wait for the GPU, whether or not that is its purpose.
    pub waits: bool,
    /// It checks whether work has finished.
    pub polls: bool,
    /// `hipStreamQuery`, which could see a flush's marker.
    pub polls_stream: bool,
    /// It is certain to leave the thread's device as it is.
    pub keeps_device: bool,
    pub waits_for_device: bool,
    pub records_event: bool,
    pub destroys_graph: bool,
    /// It launches one kernel, and its arguments name the stream. Other launches are counted from their records.
    pub launches_one: bool,
    /// Such a launch may take the fast path, unless a test has switched that off.
    pub has_fast_path: bool,
    /// The same for a graph's launch.
    pub has_fast_replay: bool,
    pub is_cooperative: bool,
    pub kind: CallKind,
    pub during_capture: Option<DuringCapture>,
    /// It may return "not ready", which is no failure.
    pub may_be_unready: bool,
    /// The function's `_spt` variant, with the address from which that calls the tracer.
    pub per_thread: Option<(usize, Box<FunctionInfo>)>,
}

pub struct Functions(Box<[OnceLock<FunctionInfo>]>);

impl Functions {
    pub fn new() -> Self {
        // Later, the program might be changing its environment.
        LazyLock::force(&NO_FAST_PATH);
        Self((0..IDS).map(|_| OnceLock::new()).collect())
    }

    /// The function with this id. `describe` is called the first time. A process uses the ids of only one source.
    #[inline]
    pub fn get(&self, id: usize, describe: impl FnOnce() -> FunctionInfo) -> Option<&FunctionInfo> {
        Some(self.0.get(id)?.get_or_init(describe))
    }

    /// As [`Functions::get`], for a function that has been called before.
    #[inline(always)]
    pub fn known(&self, id: u32) -> Option<&FunctionInfo> {
        self.0.get(id as usize)?.get()
    }
}

fn may_hang(class: Class) -> bool {
    use Class::*;
    matches!(class, Launch | GraphLaunch | Copy | Fill | Free | StreamDestroy | DeviceReset)
}

/// Whether the function waits for the GPU as a side effect. A fill does, unless it begins at the start of a device
/// allocation.
fn waits_implicitly(class: Class, name: &str) -> bool {
    match class {
        Class::Fill | Class::Free => !name.contains("Async") && name != "hipMemRelease",
        Class::StreamDestroy | Class::DeviceReset => true,
        _ => matches!(name, "hipHostUnregister" | "hipIpcCloseMemHandle"),
    }
}

impl FunctionInfo {
    /// The function itself, or its `_spt` variant if that is what calls the tracer from `caller`.
    #[inline(always)]
    pub fn called_from(&self, caller: usize) -> &Self {
        match &self.per_thread {
            Some((its, variant)) if *its == caller => variant,
            _ => self,
        }
    }

    #[cold]
    pub fn new(id: usize, text: &str, abi: Function, channel: &Channel) -> Self {
        // HIP's headers add a revision suffix to a few names, which the application's source doesn't show.
        let name =
            Symbol::essential(text.strip_suffix("R0600").or(text.strip_suffix("R0000")).unwrap_or(text));
        let launches_one =
            abi.class() == Class::Launch && !text.ends_with("MultiDevice") && text != "hipLaunchByPtr";
        Self {
            id,
            name,
            abi,
            calls: channel.counter(CounterKey::Calls(name)),
            trivial: matches!(abi.class(), Class::Query | Class::SetDevice | Class::Poll),
            is_checked: !matches!(abi.class(), Class::Query | Class::Poll),
            may_hang: abi.blocks() || may_hang(abi.class()),
            waits: abi.blocks() || waits_implicitly(abi.class(), text),
            polls: abi.class() == Class::Poll,
            polls_stream: text.starts_with("hipStreamQuery"),
            waits_for_device: matches!(text, "hipDeviceSynchronize" | "hipCtxSynchronize"),
            records_event: text.starts_with("hipEventRecord"),
            destroys_graph: text == "hipGraphExecDestroy",
            launches_one,
            has_fast_path: launches_one && !*NO_FAST_PATH,
            has_fast_replay: abi.class() == Class::GraphLaunch && !*NO_FAST_PATH,
            is_cooperative: text.contains("LaunchCooperative"),
            kind: CallKind::of(text),
            during_capture: DuringCapture::of(text),
            may_be_unready: abi.class() == Class::Poll || text == "hipEventElapsedTime",
            per_thread: None,
            keeps_device: matches!(abi.class(), Class::Launch | Class::Query),
        }
    }
}
