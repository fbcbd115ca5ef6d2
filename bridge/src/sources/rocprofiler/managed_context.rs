//! One of the SDK's contexts and its state. Any thread may start or stop it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};

use rocprofiler_sys::{Context, Error, Sdk};

use super::counters;
use crate::os::guard::lock;

#[derive(Default)]
pub struct ManagedContext {
    pub name: String,
    context: Option<Context>,
    on: AtomicBool,
    /// Held while the SDK starts or stops the context, so that `on` matches the SDK's state.
    transition: Mutex<()>,
    /// Why it can't be used. It is then never started again.
    problem: OnceLock<String>,
    reported: AtomicBool,
}

impl ManagedContext {
    /// Creates a context, has `configure` add its services, and asks the SDK whether it accepts them.
    pub fn new(
        sdk: &'static Sdk,
        name: &str,
        configure: impl FnOnce(&'static Sdk, Context) -> Result<(), Error>,
    ) -> Self {
        let (created, problem) = (sdk.create_context(), OnceLock::new());
        match created
            .clone()
            .and_then(|context| configure(sdk, context).map(|()| sdk.is_valid_and_active(context)))
        {
            Ok([true, _]) => {}
            Ok(_) => _ = problem.set("the SDK does not accept its services".to_owned()),
            Err(why) => _ = problem.set(counters::explain(&why)),
        }
        Self { name: name.to_owned(), context: created.ok(), problem, ..Self::default() }
    }

    /// The context, unless it has a problem.
    pub fn usable(&self) -> Option<Context> {
        self.context.filter(|_| self.problem.get().is_none())
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.on.load(SeqCst)
    }

    pub fn set(&self, sdk: &Sdk, on: bool) {
        if on { self.start(sdk) } else { self.stop_unless(sdk, || false) }
    }

    pub fn start(&self, sdk: &Sdk) {
        let _transition = lock(&self.transition);
        let Some(context) = self.usable().filter(|_| !self.is_on()) else { return };
        match sdk.switch(context, true) {
            Ok(()) => self.on.store(true, SeqCst),
            Err(why) => {
                // The SDK leaves a context active whose service has failed to start.
                let _ = sdk.switch(context, false);
                self.fail(counters::explain(&why));
            }
        }
    }

    /// Stops it, unless `needed` returns true. `on` is cleared first, so a thread that needs it later sees that it
    /// is off.
    pub fn stop_unless(&self, sdk: &Sdk, needed: impl FnOnce() -> bool) {
        let _transition = lock(&self.transition);
        let Some(context) = self.context.filter(|_| self.on.swap(false, SeqCst)) else { return };
        if needed() {
            self.on.store(true, SeqCst);
        } else {
            // It fails only if the SDK, in finalising, has stopped it already.
            let _ = sdk.switch(context, false);
        }
    }

    pub fn fail(&self, why: String) {
        let _ = self.problem.set(why);
        if super::choice().is_some() {
            self.report();
        }
    }

    /// Logs its problem once, if it has one.
    pub fn report(&self) {
        if let Some(problem) = self.problem.get().filter(|_| !self.reported.swap(true, SeqCst)) {
            tracing::warn!("there will be no {}: {problem}", self.name);
        }
    }

    pub fn status(&self, sdk: &Sdk) -> rocm_otel_control::SdkContext {
        let [valid, active] =
            self.context.map(|context| sdk.is_valid_and_active(context)).unwrap_or_default();
        let problem = self.problem.get().cloned();
        rocm_otel_control::SdkContext {
            name: self.name.clone(),
            valid: valid && problem.is_none(),
            active,
            problem,
        }
    }
}
