//! The harness of the end-to-end tests: real programs on the real HIP over the virtual GPU, and readers of
//! what they export. `docs/contributing/testing.md` shows a test.
//!
//! It shares no code with the bridge, and it panics on failure, as the tests that call it would.

pub mod artifacts;
mod attributes;
pub mod differential;
mod footprint;
mod hip;
mod ledger;
pub mod llama;
mod metrics;
pub mod network;
mod process;
mod profile;
mod rccl;
mod receiver;
pub mod requests;
pub mod rocprofiler;
mod run;
pub mod serving;
mod span;
mod telemetry;
mod tree;

pub use attributes::{Attributes, Value};
pub use footprint::Footprint;
pub use hip::{Hip, Program};
pub use ledger::{Ledger, Operation};
pub use metrics::{Exemplar, Histogram, Point, PointValue, RecordCounts};
pub use process::{Finished, Running};
pub use profile::{Frame, Profile, Sample};
pub use rccl::{Rccl, RcclStandIn};
pub use receiver::{Mode, Receiver, Request, Signal, Transport};
pub use rocm_otel_runtimes::{HipVersion, InferenceServer, NativeLibrary, Release, Runtime, available};
pub use rocprofiler::Sdk;
pub use run::Run;
pub use span::Span;
pub use telemetry::Telemetry;
pub use tree::Tree;

/// Makes the tests `NAME::hip_conda`, `NAME::hip_sid` and `NAME::hip_experimental` from each `fn NAME(hip: &Hip)`.
///
/// It takes the functions themselves, or the names of functions outside it, which rustfmt can then format.
#[macro_export]
macro_rules! on_each_hip {
    ($($(#[$attribute:meta])* fn $name:ident($hip:ident: $type:ty) $body:block)*) => {$(
        fn $name($hip: $type) $body
        $crate::on_each_hip!($(#[$attribute])* $name);
    )*};
    ($($(#[$attribute:meta])* $name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            $(#[$attribute])*
            fn hip_conda() {
                $crate::Hip::test($crate::Release::Conda, super::$name);
            }

            #[test]
            $(#[$attribute])*
            fn hip_sid() {
                $crate::Hip::test($crate::Release::Sid, super::$name);
            }

            #[test]
            $(#[$attribute])*
            fn hip_experimental() {
                $crate::Hip::test($crate::Release::Experimental, super::$name);
            }
        }
    )+};
}
