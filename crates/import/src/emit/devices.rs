//! The resources of a recorded process and of its GPUs, and which GPU each record is about.

use std::sync::Arc;

use rocm_otel_config::{GpuService, Settings};
use rocm_otel_host::{Gpu, Topology, bare_resource, finish_resource, gpu_resource};
use rocm_otel_model::names::attr;
use rocm_otel_model::{Device, Direction, Printable, Resource, Work};
use rocm_otel_pipeline::Identify;
use rustc_hash::FxHashMap;

use crate::capture::{Agent, AgentRef, Operation, Process};
use crate::limits;

/// A capture's command line is not read, so the program has no name.
const DEFAULT_SERVICE: &str = "rocprofv3";
/// What the driver calls a board that it has no name for.
const GENERIC_PRODUCTS: [&str; 3] = ["", "AMD Radeon Graphics", "ip discovery"];

impl Process {
    /// Its resource, with a new `service.instance.id`.
    pub fn resource(&self, settings: &Settings) -> Resource {
        let mut attributes = bare_resource(DEFAULT_SERVICE);
        for (key, text) in [(attr::HOST_NAME, &self.host.name), (attr::HOST_ID, &self.host.machine_id)] {
            if text.contains(|c| c != '0') {
                attributes.set(key, label(text));
            }
        }
        if attributes.get(attr::HOST_NAME).or(attributes.get(attr::HOST_ID)).is_none() {
            // Jaeger assumes that spans without a host have different clocks, and shifts them.
            attributes.set(attr::HOST_ID, "unknown");
        }
        self.rank.into_iter().for_each(|rank| attributes.set(attr::RANK, rank));
        let mut attributes =
            finish_resource(attributes, settings.service_name.as_deref(), &settings.resource_attributes);
        self.pid.into_iter().for_each(|pid| attributes.set(attr::PROCESS_PID, pid));
        Arc::new(attributes)
    }
}

fn label(text: &str) -> String {
    Printable(&text.trim().chars().take(256).collect::<String>()).to_string()
}

/// The GPUs of a process. A [`Device::Node`] is an index into `gpus`.
pub struct Devices {
    gpus: Arc<[Gpu]>,
    /// Each agent's index in `gpus`, or `None` for a CPU.
    indices: FxHashMap<AgentRef, Option<u16>>,
    /// For records that name no GPU: the only one in use, or else one that is not known.
    pub fallback: Device,
}

impl Devices {
    pub fn new(process: &Process) -> Self {
        let mut described: Vec<_> = process.agents.iter().filter(|agent| agent.is_gpu).collect();
        described.sort_by_key(|agent| agent.node);
        let nodes: Vec<_> = (0..)
            .zip(&described)
            .map(|(index, it)| (it.node, it.index.unwrap_or(index), it.properties))
            .collect();
        let topology = Topology::recorded(&nodes);
        let mut gpus: Vec<_> =
            topology.gpus().iter().zip(&described).map(|(gpu, agent)| describe(gpu, agent)).collect();

        let mut indices: FxHashMap<_, _> =
            process.agents.iter().map(|agent| (AgentRef::Key(agent.key), None)).collect();
        for (index, (agent, gpu)) in (0..).zip(described.iter().zip(&gpus)) {
            indices.insert(AgentRef::Key(agent.key), Some(index));
            indices.extend(gpu.index.map(|ordinal| (AgentRef::Gpu(ordinal), Some(index))));
        }
        // Without a file of agents, an agent is known to be a GPU by the work that it did.
        let mut used = Vec::new();
        let scratch = process.scratch.iter().map(|scratch| scratch.agent);
        for agent in process.operations.iter().filter_map(gpu_agent).chain(scratch) {
            let gpu = match agent {
                _ if indices.contains_key(&agent) || gpus.len() >= 2 * limits::AGENTS => None,
                AgentRef::Key(key) => Some(Gpu::unknown(crate::parse::to_u32(key))),
                AgentRef::Gpu(index) => {
                    Some(Gpu { index: Some(index), hw_id: format!("gpu-{index}"), ..Gpu::unknown(0) })
                }
                AgentRef::None | AgentRef::Cpu => None,
            };
            if let Some(gpu) = gpu {
                indices.insert(agent, Some(gpus.len() as u16));
                gpus.push(gpu);
            }
            used.extend(indices.get(&agent).copied().flatten().filter(|index| !used.contains(index)));
        }
        let fallback = match (&used[..], gpus.len()) {
            (&[only], _) => only,
            ([], 1) => 0,
            (_, unknown) => unknown as u16,
        };
        gpus.push(Gpu { hw_id: "unknown".into(), ..Gpu::unknown(0) });
        Self { gpus: gpus.into(), indices, fallback: Device::Node(fallback) }
    }

    pub fn find(&self, agent: AgentRef) -> Option<Device> {
        self.indices.get(&agent).copied().flatten().map(Device::Node)
    }

    /// Whether `agent` is a CPU. Where agents are not described, the first is one.
    pub fn is_host(&self, agent: AgentRef) -> bool {
        self.indices.get(&agent).map_or(matches!(agent, AgentRef::Cpu | AgentRef::Key(0)), Option::is_none)
    }

    /// The GPU that did some work, if its record tells. Some writers give a copy one agent for both ends.
    pub fn of(&self, operation: &Operation) -> Option<Device> {
        gpu_agent(operation).into_iter().chain(operation.agents).find_map(|agent| self.find(agent))
    }

    pub fn gpu(&self, device: Device) -> &Gpu {
        gpu(&self.gpus, device)
    }

    pub fn identify(&self, process: &Resource, service: GpuService) -> Identify {
        let (gpus, process) = (Arc::clone(&self.gpus), Arc::clone(process));
        Box::new(move |device| {
            let gpu = gpu(&gpus, device);
            gpu_resource(&process, gpu, &service.suffix(gpu.index))
        })
    }
}

fn gpu(gpus: &[Gpu], device: Device) -> &Gpu {
    let (Device::Node(index) | Device::Ordinal(index)) = device;
    &gpus[usize::from(index)]
}

/// The agent of an operation that must be a GPU, if there is one.
fn gpu_agent(operation: &Operation) -> Option<AgentRef> {
    match operation.work {
        Work::Copy { direction: Some(Direction::HostToDevice), .. } => Some(operation.agents[1]),
        Work::Copy { direction: None | Some(Direction::HostToHost), .. } => None,
        _ => Some(operation.agents[0]),
    }
}

/// Completes a GPU with the profiler's names for it. Some writers leave out the node's properties.
fn describe(gpu: &Gpu, agent: &Agent) -> Gpu {
    let is_located = agent.properties.location_id != 0 || agent.properties.unique_id != 0;
    let mut gpu = if is_located {
        gpu.clone()
    } else {
        Gpu { index: gpu.index, model: gpu.model.clone(), ..Gpu::unknown(gpu.node) }
    };
    if agent.arch.starts_with("gfx") {
        gpu.arch = Some(label(&agent.arch));
    }
    if !GENERIC_PRODUCTS.contains(&agent.product.trim()) {
        gpu.model = label(&agent.product);
    }
    gpu
}
