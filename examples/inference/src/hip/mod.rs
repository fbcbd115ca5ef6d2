//! HIP and hipRTC, opened at run time so that the examples build without ROCm.
//!
//! Everything is safe except launching a kernel, whose code Rust can't check.

mod api;
mod buffer;
mod module;
mod stream;

use std::ffi::CStr;

use anyhow::Result;

use api::{Api, call};
pub use buffer::{Buffer, Plain};
pub use module::{Code, Kernel, Module};
pub use stream::{Argument, Graph, Stream};

/// One of the GPUs that this process sees.
#[derive(Clone, Copy)]
pub struct Gpu {
    api: &'static Api,
    ordinal: i32,
}

impl Gpu {
    /// Opens HIP and lists its GPUs, of which there is at least one.
    pub fn all() -> Result<Vec<Self>> {
        let api = Api::get()?;
        let mut count = 0;
        // SAFETY: `count` is writable.
        unsafe { call!(api.hipGetDeviceCount(&mut count)) }?;
        anyhow::ensure!(count > 0, "HIP sees no GPU");
        Ok((0..count).map(|ordinal| Self { api, ordinal }).collect())
    }

    /// HIP's number for it.
    pub fn ordinal(self) -> i32 {
        self.ordinal
    }

    /// Its instruction set, such as `gfx90a:sramecc+:xnack-`.
    pub fn architecture(self) -> Result<String> {
        /// `hipDeviceProp_tR0600`, whose layout is fixed by its name.
        #[repr(C, align(8))]
        struct Properties {
            before: [u8; 1160],
            gcn_arch_name: [u8; 256],
            after: [u8; 56],
        }
        let Self { api, ordinal } = self;
        let mut properties = Properties { before: [0; 1160], gcn_arch_name: [0; 256], after: [0; 56] };
        // SAFETY: `properties` has the size and alignment of what HIP writes.
        unsafe { call!(api.hipGetDevicePropertiesR0600((&raw mut properties).cast(), ordinal)) }?;
        Ok(CStr::from_bytes_until_nul(&properties.gcn_arch_name)?.to_str()?.to_owned())
    }

    /// Makes it this thread's current device, which it must be when work is queued on its streams.
    pub fn make_current(self) -> Result<()> {
        self.select().map(drop)
    }

    /// The same, before something is created on it.
    fn select(self) -> Result<&'static Api> {
        let Self { api, ordinal } = self;
        // SAFETY: takes no pointer.
        unsafe { call!(api.hipSetDevice(ordinal)) }?;
        Ok(api)
    }
}
