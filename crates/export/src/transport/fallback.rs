//! Turns to an endpoint's other protocol if the receiver does not speak the first.

use std::sync::{Arc, OnceLock};

use super::{Failure, Receipt, Target, Transport};

/// An empty request, in the protobuf that both protocols carry.
const EMPTY: &[u8] = &[];

pub(crate) struct Fallback {
    first: Box<dyn Transport>,
    second: Box<dyn Transport>,
    targets: [Arc<Target>; 2],
    /// Set for all of a signal's connections, once the receiver has answered in either protocol.
    has_fallen_back: Arc<OnceLock<bool>>,
}

impl Fallback {
    pub fn new(targets: [&Arc<Target>; 2], has_fallen_back: &Arc<OnceLock<bool>>) -> Self {
        let [first, second] = targets.map(Target::transport);
        Self { first, second, targets: targets.map(Arc::clone), has_fallen_back: Arc::clone(has_fallen_back) }
    }
}

impl Transport for Fallback {
    fn send(&mut self, request: &[u8]) -> Result<Receipt, Failure> {
        match self.has_fallen_back.get() {
            Some(false) => return self.first.send(request),
            Some(true) => return self.second.send(request),
            None => {}
        }
        let result = self.first.send(request);
        if result.is_ok() {
            let _ = self.has_fallen_back.set(false);
        }
        // The empty requests tell the wrong protocol from a fault of this request, and from an outage.
        let is_wrong_protocol =
            |result: &Result<_, Failure>| result.as_ref().is_err_and(Failure::suggests_wrong_protocol);
        if !is_wrong_protocol(&result)
            || self.second.send(EMPTY).is_err()
            || !is_wrong_protocol(&self.first.send(EMPTY))
        {
            return result;
        }
        if self.has_fallen_back.set(true).is_ok() {
            let [first, second] = self.targets.each_ref().map(|target| &target.endpoint);
            tracing::debug!("{} takes {}, and not {}", second.address(), second.protocol, first.protocol);
        }
        self.second.send(request)
    }
}
