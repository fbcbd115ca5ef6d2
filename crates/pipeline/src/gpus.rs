//! The GPUs that records have named, each known once whatever number a record used for it.

use std::sync::Arc;

use rocm_otel_model::names::attr;
use rocm_otel_model::{Attributes, Device, Resource, Value};

/// Gives the resource of a device, which has an `hw.id`.
pub type Identify = Box<dyn FnMut(Device) -> Attributes + Send>;

/// A place in [`Gpus`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Gpu(pub(crate) usize);

pub(crate) struct Gpus {
    identify: Identify,
    known: Vec<(Device, Gpu)>,
    resources: Vec<Resource>,
}

impl Gpus {
    pub(crate) fn new(identify: Identify) -> Self {
        Self { identify, known: Vec::new(), resources: Vec::new() }
    }

    pub(crate) fn find(&mut self, device: Device) -> Gpu {
        if let Some((_, gpu)) = self.known.iter().find(|(known, _)| *known == device) {
            return *gpu;
        }
        let resource = (self.identify)(device);
        let same =
            self.resources.iter().position(|known| known.get(attr::HW_ID) == resource.get(attr::HW_ID));
        let gpu = Gpu(same.unwrap_or(self.resources.len()));
        if same.is_none() {
            self.resources.push(Arc::new(resource));
        }
        self.known.push((device, gpu));
        gpu
    }

    /// The resources, in the order of [`Gpu`].
    pub(crate) fn resources(&self) -> &[Resource] {
        &self.resources
    }

    /// The attributes that a data point about `gpu` begins with.
    pub(crate) fn point(&self, gpu: impl Into<Option<Gpu>>) -> Attributes {
        match gpu.into().and_then(|gpu| self.resources.get(gpu.0)?.get(attr::HW_ID)) {
            Some(Value::Str(id)) => Attributes::default().with(attr::HW_ID, id),
            _ => Attributes::default(),
        }
    }
}
