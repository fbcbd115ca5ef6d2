//! The self-test's workload: a copy and a few kernels on each GPU, compiled for that GPU with hipRTC.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, ensure};
use libloading::Library;

use super::{libraries, probe};

pub const KERNEL: &CStr = c"rocm_otel_self_test";
/// The workgroups of each launch, which tell their spans apart.
pub const LAUNCHES: [c_uint; 3] = [101, 102, 103];
pub const WORKGROUP: c_uint = 64;
/// Enough for HIP to use a copy engine.
pub const COPY_BYTES: usize = 4 << 20;
const HOST_TO_DEVICE: c_int = 1;

/// It includes nothing, so that ROCm's headers need not be installed.
const SOURCE: &CStr = cr#"
extern "C" __attribute__((global)) void rocm_otel_self_test(float *x) {
    x[__builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x()] += 1;
}"#;

type Handle = *mut c_void;

/// Calls a function of HIP's or hipRTC's, declared by the types given, and fails unless it returns 0.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let function = $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes())?;
        let status = function($($argument),*);
        ensure!(status == 0, "{} failed with {}", stringify!($name), probe::error_name($library, status));
    }};
}

/// Returns the number of GPUs that it ran on.
pub fn run(hip: &Library, hip_path: &Path) -> Result<c_int> {
    // A Python package may have no separate hipRTC. HIP 6 itself has its functions.
    let beside = hip_path.parent().and_then(|folder| libraries::in_folder(folder, "hiprtc"));
    let compiler = beside.map_or(Ok(hip), |path| probe::open(&path)).context("hipRTC")?;
    let (mut gpus, host) = (0, vec![0_u8; COPY_BYTES]);
    // SAFETY: the types are those that HIP declares. Every buffer is as large as stated, and the largest grid
    // stays inside the allocation.
    unsafe {
        call!(hip, hipGetDeviceCount(&mut gpus => *mut c_int));
        for gpu in 0..gpus {
            call!(hip, hipSetDevice(gpu => c_int));
            let code = compile(compiler).context("hipRTC can't compile for this GPU")?;
            let [mut module, mut kernel, mut memory] = [null_mut(); 3];
            call!(hip, hipModuleLoadData(&mut module => *mut Handle, code.as_ptr() => *const u8));
            call!(hip, hipModuleGetFunction(&mut kernel => *mut Handle, module => Handle, KERNEL.as_ptr() => *const c_char));
            call!(hip, hipMalloc(&mut memory => *mut Handle, COPY_BYTES => usize));
            call!(hip, hipMemcpy(memory => Handle, host.as_ptr() => *const u8, COPY_BYTES => usize, HOST_TO_DEVICE => c_int));
            let arguments = [&raw const memory];
            for groups in LAUNCHES {
                call!(hip, hipModuleLaunchKernel(
                    kernel => Handle, groups => c_uint, 1 => c_uint, 1 => c_uint, WORKGROUP => c_uint, 1 => c_uint, 1 => c_uint,
                    0 => c_uint, null_mut() => Handle, arguments.as_ptr() => *const *const Handle, null_mut() => Handle
                ));
            }
            call!(hip, hipDeviceSynchronize());
            call!(hip, hipFree(memory => Handle));
        }
    }
    // HIP 7.2 can abort if a process exits while its completion thread is still at work.
    std::thread::sleep(std::time::Duration::from_millis(200));
    Ok(gpus)
}

/// Compiles for the current GPU.
///
/// # Safety
/// `compiler` must be hipRTC.
unsafe fn compile(compiler: &Library) -> Result<Vec<u8>> {
    let (mut program, mut bytes) = (null_mut(), 0);
    // SAFETY: the types are those that hipRTC declares, and the buffer is as large as it says.
    unsafe {
        call!(compiler, hiprtcCreateProgram(
            &mut program => *mut Handle, SOURCE.as_ptr() => *const c_char, c"self_test.hip".as_ptr() => *const c_char,
            0 => c_int, null() => *const Handle, null() => *const Handle
        ));
        call!(compiler, hiprtcCompileProgram(program => Handle, 0 => c_int, null() => *const Handle));
        call!(compiler, hiprtcGetCodeSize(program => Handle, &mut bytes => *mut usize));
        let mut code = vec![0; bytes];
        call!(compiler, hiprtcGetCode(program => Handle, code.as_mut_ptr() => *mut u8));
        Ok(code)
    }
}
