//! The attributes of collectives.

use crate::names::attr;
use crate::{Attributes, Collective, CollectiveKey, Communicator, Domain, ExecutedBy, Method, SpanType};

impl Communicator {
    /// Adds its id, rank and size.
    pub fn describe(self, attributes: &mut Attributes) {
        attributes.set(attr::COMMUNICATOR_ID, format!("{:016x}", self.id));
        attributes.set(attr::COMMUNICATOR_RANK, self.rank);
        attributes.set_some(attr::COMMUNICATOR_SIZE, self.size);
    }
}

impl CollectiveKey {
    /// The id is left out unless it leads to the `other_ranks`.
    pub fn describe(&self, attributes: &mut Attributes, other_ranks: bool) {
        attributes.set(attr::COLLECTIVE_OPERATION, self.pattern.as_str());
        attributes.set_some(
            attr::COLLECTIVE_ID,
            self.identity().filter(|_| other_ranks).map(|identity| format!("{identity:016x}")),
        );
        attributes.set_some(attr::COLLECTIVE_SEQUENCE, self.sequence.map(u64::from));
        if let Some(communicator) = self.communicator {
            communicator.describe(attributes);
        }
        if let Some(rank) = self.counterpart {
            let key = if self.pattern.is_pairwise() { attr::COLLECTIVE_PEER } else { attr::COLLECTIVE_ROOT };
            attributes.set(key, rank);
        }
    }
}

impl Method {
    /// Adds the algorithm and the protocol.
    pub fn describe(self, attributes: &mut Attributes) {
        attributes.set(attr::COLLECTIVE_ALGORITHM, self.algorithm.as_str());
        attributes.set(attr::COLLECTIVE_PROTOCOL, self.protocol.as_str());
    }
}

impl Collective {
    /// The type of its span.
    pub fn span_type(&self) -> SpanType {
        if self.common || self.error.is_some() { SpanType::Collective } else { SpanType::Api }
    }

    /// All that is known of it as it returns.
    pub fn attributes(&self, thread: u32) -> Attributes {
        let mut attributes = Attributes::default();
        self.position.describe(&mut attributes, self.common);
        attributes.set_some(attr::COLLECTIVE_BYTES, self.bytes());
        if let Some(payload) = self.payload {
            attributes.set(attr::COLLECTIVE_ELEMENTS, payload.elements);
            attributes.set(attr::COLLECTIVE_DATA_TYPE, payload.data_type);
        }
        attributes.set_some(attr::COLLECTIVE_REDUCTION, self.reduction);
        if let Some(method) = self.method {
            method.describe(&mut attributes);
        }
        if self.executed_by == ExecutedBy::Graph {
            attributes.set(attr::COLLECTIVE_CAPTURED, true);
        }
        if let (SpanType::Api, Some(domain)) = (self.span_type(), Domain::Rccl.name()) {
            attributes.set(attr::API_DOMAIN, domain);
        }
        attributes.set(attr::CORRELATION_ID, self.id.get());
        attributes.set(attr::THREAD_ID, thread);
        attributes
    }
}
