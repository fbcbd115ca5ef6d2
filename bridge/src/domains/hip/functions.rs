//! What is known of each of HIP's functions, by the id that the loaded release gives it.

use std::sync::OnceLock;

use hip_sys::{Class, Function};
use rocm_otel_model::{CounterKey, Symbol};

use super::Hip;
use crate::channel::{Channel, Counter};

/// Twice what HIP 7.2 has. The last entry stands for any id beyond.
pub const IDS: usize = 1_024;

pub struct FunctionInfo {
    pub id: usize,
    pub name: Symbol,
    pub abi: Function,
    pub calls: Counter,
    /// Counted, but given a span and a status only when everything is exported.
    pub trivial: bool,
    /// It waits for the GPU, or may have to when a queue is full.
    pub may_hang: bool,
    /// HIP has it wait for the GPU, whether or not that is its purpose.
    pub waits: bool,
    /// It asks whether work has finished.
    pub polls: bool,
    /// `hipStreamQuery`, which could see a prompt's marker.
    pub polls_stream: bool,
    /// It is certain to leave the thread's device as it is.
    pub keeps_device: bool,
    pub waits_for_device: bool,
    pub records_event: bool,
    pub destroys_graph: bool,
    /// It launches one kernel, and its arguments tell where. Other launches are counted from their records.
    pub launches_one: bool,
    pub is_cooperative: bool,
    /// It may return "not ready", which is no failure.
    pub may_be_unready: bool,
    /// Its `_spt` variant, with the address from which that calls the tracer.
    per_thread: Option<(usize, Box<FunctionInfo>)>,
}

pub struct Functions(Box<[OnceLock<FunctionInfo>]>);

impl Functions {
    pub fn new() -> Self {
        Self((0..IDS).map(|_| OnceLock::new()).collect())
    }

    /// Call it only once `hip` has been measured.
    #[inline]
    pub fn get(&self, id: u32, hip: &Hip) -> Option<&FunctionInfo> {
        let id = (id as usize).min(IDS - 1);
        Some(self.0.get(id)?.get_or_init(|| {
            let text = hip.runtime.function_name(id as u32).filter(|_| id < IDS - 1).unwrap_or_default();
            let (release, channel) = (hip.release.get(), &hip.bridge.channel);
            let abi = match text {
                // It calls hipModuleLaunchKernel, which is traced too and tells the grid and the stream.
                "hipLaunchByPtr" => Function::named(""),
                _ if release.is_some_and(|it| it.can_read(text)) => Function::named(text),
                _ => Function::named(text).without_arguments(),
            };
            let caller = release.and_then(|it| it.per_thread_caller(text));
            let per_thread = caller
                .map(|caller| (caller, Box::new(FunctionInfo::new(id, text, abi.per_thread(), channel))));
            FunctionInfo { per_thread, ..FunctionInfo::new(id, text, abi, channel) }
        }))
    }

    /// The same for a function that has been called before.
    #[inline(always)]
    pub fn known(&self, id: u32) -> Option<&FunctionInfo> {
        self.0.get(id as usize)?.get()
    }

    /// The same by rocprofiler-sdk's id and name. A process uses one kind of id.
    #[inline]
    pub fn relayed(&self, id: u32, text: &str, channel: &Channel) -> Option<&FunctionInfo> {
        let id = id as usize;
        Some(self.0.get(id)?.get_or_init(|| match text.strip_suffix("_spt") {
            Some(plain) => {
                FunctionInfo::new(id, plain, Function::named(plain).by_parameters().per_thread(), channel)
            }
            None => FunctionInfo::new(id, text, Function::named(text).by_parameters(), channel),
        }))
    }
}

fn may_hang(class: Class) -> bool {
    use Class::*;
    matches!(class, Launch | GraphLaunch | Copy | Fill | Free | StreamDestroy | DeviceReset)
}

/// A fill waits unless it begins at the start of an allocation on a device.
fn waits_in_passing(class: Class, name: &str) -> bool {
    match class {
        Class::Fill | Class::Free => !name.contains("Async") && name != "hipMemRelease",
        Class::StreamDestroy | Class::DeviceReset => true,
        _ => matches!(name, "hipHostUnregister" | "hipIpcCloseMemHandle"),
    }
}

impl FunctionInfo {
    /// The variant of it that calls the tracer from `caller`.
    #[inline(always)]
    pub fn called_from(&self, caller: usize) -> &Self {
        match &self.per_thread {
            Some((its, variant)) if *its == caller => variant,
            _ => self,
        }
    }

    #[cold]
    fn new(id: usize, text: &str, abi: Function, channel: &Channel) -> Self {
        // HIP's headers rename a few functions to a revision, which the application's source doesn't show.
        let name =
            Symbol::essential(text.strip_suffix("R0600").or(text.strip_suffix("R0000")).unwrap_or(text));
        Self {
            id,
            name,
            abi,
            calls: channel.counter(CounterKey::Calls(name)),
            trivial: matches!(abi.class(), Class::Query | Class::SetDevice | Class::Poll),
            may_hang: abi.blocks() || may_hang(abi.class()),
            waits: abi.blocks() || waits_in_passing(abi.class(), text),
            polls: abi.class() == Class::Poll,
            polls_stream: text.starts_with("hipStreamQuery"),
            waits_for_device: matches!(text, "hipDeviceSynchronize" | "hipCtxSynchronize"),
            records_event: text.starts_with("hipEventRecord"),
            destroys_graph: text == "hipGraphExecDestroy",
            launches_one: abi.class() == Class::Launch
                && !text.ends_with("MultiDevice")
                && text != "hipLaunchByPtr",
            is_cooperative: text.contains("LaunchCooperative"),
            may_be_unready: abi.class() == Class::Poll || text == "hipEventElapsedTime",
            per_thread: None,
            keeps_device: matches!(abi.class(), Class::Launch | Class::Query),
        }
    }
}
