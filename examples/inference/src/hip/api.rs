//! Finds HIP and hipRTC, and declares the functions that the examples call.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use libloading::Library;

/// A stream, module or other object of HIP's, or an address on a GPU.
pub type Handle = *mut c_void;

/// Calls a function of an [`Api`], and turns its status into a `Result` that names it.
macro_rules! call {
    ($api:ident.$function:ident($($argument:expr),* $(,)?)) => {
        match ($api.$function)($($argument),*) {
            0 => Ok(()),
            status => Err(anyhow::anyhow!("{} failed with status {status}", stringify!($function))),
        }
    };
}
pub(super) use call;

macro_rules! api {
    ($($library:ident { $($function:ident($($parameter:ty),*);)* })*) => {
        #[allow(non_snake_case)]
        pub struct Api {
            $($(pub $function: unsafe extern "C" fn($($parameter),*) -> c_int,)*)*
        }

        impl Api {
            fn resolve($($library: &'static Library),*) -> Result<Self> {
                Ok(Self {$($(
                    // SAFETY: the type is the function's own, and the library stays open.
                    $function: *unsafe { $library.get(stringify!($function).as_bytes()) }
                        .context(concat!("this HIP has no ", stringify!($function)))?,
                )*)*})
            }
        }
    };
}

api! {
    hip {
        hipGetDeviceCount(*mut c_int);
        hipGetDevicePropertiesR0600(*mut c_void, c_int);
        hipSetDevice(c_int);
        hipMalloc(*mut Handle, usize);
        hipFree(Handle);
        hipMemcpyWithStream(*mut c_void, *const c_void, usize, c_int, Handle);
        hipMemsetAsync(Handle, c_int, usize, Handle);
        hipStreamCreateWithFlags(*mut Handle, c_uint);
        hipStreamSynchronize(Handle);
        hipStreamDestroy(Handle);
        hipStreamBeginCapture(Handle, c_int);
        hipStreamEndCapture(Handle, *mut Handle);
        hipGraphInstantiateWithFlags(*mut Handle, Handle, u64);
        hipGraphDestroy(Handle);
        hipGraphLaunch(Handle, Handle);
        hipGraphExecDestroy(Handle);
        hipModuleLoadData(*mut Handle, *const c_void);
        hipModuleGetFunction(*mut Handle, Handle, *const c_char);
        hipModuleUnload(Handle);
        hipModuleLaunchKernel(Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *mut Handle, *mut Handle);
    }
    hiprtc {
        hiprtcCreateProgram(*mut Handle, *const c_char, *const c_char, c_int, *const c_void, *const c_void);
        hiprtcAddNameExpression(Handle, *const c_char);
        hiprtcCompileProgram(Handle, c_int, *const *const c_char);
        hiprtcGetProgramLogSize(Handle, *mut usize);
        hiprtcGetProgramLog(Handle, *mut u8);
        hiprtcGetLoweredName(Handle, *const c_char, *mut *const c_char);
        hiprtcGetCodeSize(Handle, *mut usize);
        hiprtcGetCode(Handle, *mut u8);
        hiprtcDestroyProgram(*mut Handle);
    }
}

impl Api {
    /// Opens the libraries on first use. They are never closed, since HIP's threads run until exit.
    pub fn get() -> Result<&'static Self> {
        static API: OnceLock<Result<Api>> = OnceLock::new();
        API.get_or_init(Self::open).as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    fn open() -> Result<Self> {
        let rocm = PathBuf::from(std::env::var_os("ROCM_PATH").unwrap_or_else(|| "/opt/rocm".into()));
        // With no folder, the loader searches its usual ones.
        for folder in [PathBuf::new(), rocm.join("lib")] {
            for suffix in ["so", "so.7", "so.6"] {
                let open = |name| {
                    // SAFETY: ROCm's libraries ask nothing of the program that opens them.
                    let library = unsafe { Library::new(folder.join(format!("lib{name}.{suffix}"))) };
                    library.map(|library| &*Box::leak(Box::new(library)))
                };
                if let Ok(hip) = open("amdhip64") {
                    return Self::resolve(hip, open("hiprtc").context("found HIP, but can't open hipRTC")?);
                }
            }
        }
        Err(anyhow!("can't open libamdhip64: install ROCm 6 or later, or run `cargo xtask demo`"))
    }
}
