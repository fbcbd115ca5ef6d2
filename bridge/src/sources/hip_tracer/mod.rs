//! HIP's tracer callback, `hipRegisterTracerCallback`.

pub mod callback;
pub mod slot;
