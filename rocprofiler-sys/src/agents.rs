//! The CPUs and GPUs that the SDK has found in the driver's topology.

use crate::layout::{RawAgent, array, string};
use crate::library::{Any, Status};
use crate::{Error, Generation, Sdk};

/// A CPU or a GPU.
#[derive(Clone, Debug)]
pub struct Agent {
    /// What records call it. It differs between processes.
    pub id: u64,
    /// Whether it is a GPU.
    pub is_gpu: bool,
    /// The runtime's number for its node.
    pub node: u16,
    /// Whether visibility variables leave it to HIP. Before 0.6 the SDK does not tell, and this is true.
    pub visible: bool,
    /// Such as `gfx90a`.
    pub arch: String,
    /// Its marketing name, or nothing.
    pub product: String,
}

impl Sdk {
    /// Every agent, hidden or not. This does not need ROCr to have started.
    pub fn agents(&self) -> Result<Vec<Agent>, Error> {
        const VERSION_0: u32 = 1;
        const GPU: u32 = 2;
        const TO_HIP: u32 = 1 << 1;
        type Found = (Generation, Vec<Agent>);
        unsafe extern "C" fn visit(
            _: u32,
            agents: *const &RawAgent,
            count: usize,
            found: &mut Found,
        ) -> Status {
            let tells_visibility = found.0 >= Generation::V0_6;
            // SAFETY: the SDK passes that many agents, whose names are null or C strings.
            unsafe {
                found.1.extend(array(agents, count).iter().map(|agent| Agent {
                    id: agent.id,
                    is_gpu: agent.kind == GPU,
                    node: u16::try_from(agent.logical_node).unwrap_or(u16::MAX),
                    visible: !tells_visibility || agent.visibility & TO_HIP != 0,
                    arch: string(agent.name),
                    product: string(agent.product),
                }));
            }
            0
        }
        let mut found: Found = (self.generation(), Vec::new());
        // SAFETY: the callback has the type that the SDK expects, and runs before this returns. The size is
        // the smallest that any generation has, since the SDK refuses one larger than its own.
        let status = unsafe {
            (self.call.agents)(VERSION_0, visit as Any, size_of::<RawAgent>(), (&raw mut found).cast())
        };
        self.check(status).map(|()| found.1)
    }
}
