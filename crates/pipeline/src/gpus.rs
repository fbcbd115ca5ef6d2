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
    /// What replaces or adds to the attributes that `identify` gives.
    amendment: Attributes,
}

impl Gpus {
    pub(crate) fn new(identify: Identify) -> Self {
        Self { identify, known: Vec::new(), resources: Vec::new(), amendment: Attributes::default() }
    }

    pub(crate) fn find(&mut self, device: Device) -> Gpu {
        if let Some((_, gpu)) = self.known.iter().find(|(known, _)| *known == device) {
            return *gpu;
        }
        let resource = (self.identify)(device).amended(&self.amendment);
        let same =
            self.resources.iter().position(|known| known.get(attr::HW_ID) == resource.get(attr::HW_ID));
        let gpu = Gpu(same.unwrap_or(self.resources.len()));
        if same.is_none() {
            self.resources.push(Arc::new(resource));
        }
        self.known.push((device, gpu));
        gpu
    }

    /// Sets these attributes on each GPU's resource, in place of an earlier amendment.
    pub(crate) fn amend(&mut self, amendment: Attributes) {
        self.resources.iter_mut().for_each(|it| *it = Arc::new(Attributes::clone(it).amended(&amendment)));
        self.amendment = amendment;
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
