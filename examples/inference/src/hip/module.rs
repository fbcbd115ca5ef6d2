//! Kernels: compiled by hipRTC, then loaded on a GPU.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::ptr;

use anyhow::{Context, Result, bail};

use super::Gpu;
use super::api::{Api, Handle, call};

/// Machine code for one architecture.
pub struct Code {
    image: Vec<u8>,
    symbols: HashMap<String, CString>,
}

impl Code {
    /// Compiles HIP source. `kernels` are named as C++ would, such as `gemm<float, 64>`.
    pub fn compile(source: &str, kernels: &[&str], architecture: &str) -> Result<Self> {
        let api = Api::get()?;
        let source = CString::new(source)?;
        let names = kernels.iter().map(|&name| CString::new(name)).collect::<Result<Vec<_>, _>>()?;
        let target = CString::new(format!("--gpu-architecture={architecture}"))?;
        let options = [target.as_ptr(), c"-std=c++17".as_ptr(), c"-O3".as_ptr()];
        let mut program = Program { api, handle: ptr::null_mut() };
        let (file, none) = (c"kernels.hip".as_ptr(), ptr::null());
        // SAFETY: every string ends in a NUL and outlives `program`, each buffer has the size that hipRTC
        // gave for it, and lowered names are copied while `program` lives.
        unsafe {
            call!(api.hiprtcCreateProgram(&mut program.handle, source.as_ptr(), file, 0, none, none))?;
            for name in &names {
                call!(api.hiprtcAddNameExpression(program.handle, name.as_ptr()))?;
            }
            let mut size = 0;
            if let Err(error) =
                call!(api.hiprtcCompileProgram(program.handle, options.len() as _, options.as_ptr()))
            {
                call!(api.hiprtcGetProgramLogSize(program.handle, &mut size))?;
                let mut log = vec![0; size + 1];
                call!(api.hiprtcGetProgramLog(program.handle, log.as_mut_ptr()))?;
                bail!("{error} for {architecture}:\n{}", CStr::from_bytes_until_nul(&log)?.to_string_lossy());
            }
            call!(api.hiprtcGetCodeSize(program.handle, &mut size))?;
            let mut code = Self { image: vec![0; size], symbols: HashMap::new() };
            call!(api.hiprtcGetCode(program.handle, code.image.as_mut_ptr()))?;
            for (&kernel, name) in kernels.iter().zip(&names) {
                let mut symbol = ptr::null();
                call!(api.hiprtcGetLoweredName(program.handle, name.as_ptr(), &mut symbol))?;
                code.symbols.insert(kernel.to_owned(), CStr::from_ptr(symbol).to_owned());
            }
            Ok(code)
        }
    }
}

struct Program {
    api: &'static Api,
    handle: Handle,
}

impl Drop for Program {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            // SAFETY: this owns the program.
            unsafe { (self.api.hiprtcDestroyProgram)(&mut self.handle) };
        }
    }
}

/// Code that is loaded on a GPU.
pub struct Module<'code> {
    api: &'static Api,
    handle: Handle,
    functions: HashMap<&'code str, Handle>,
}

// SAFETY: HIP lets any thread unload a module.
unsafe impl Send for Module<'_> {}
// SAFETY: HIP lets threads launch a module's kernels at the same time.
unsafe impl Sync for Module<'_> {}

/// A kernel of a [`Module`].
#[derive(Clone, Copy)]
pub struct Kernel<'module> {
    pub(super) handle: Handle,
    module: PhantomData<&'module ()>,
}

impl<'code> Module<'code> {
    /// Loads code that was compiled for this GPU's architecture.
    pub fn load(gpu: Gpu, code: &'code Code) -> Result<Self> {
        let api = gpu.select()?;
        let mut handle = ptr::null_mut();
        // SAFETY: the image is a whole code object, and outlives the module.
        unsafe { call!(api.hipModuleLoadData(&mut handle, code.image.as_ptr().cast())) }?;
        let mut module = Self { api, handle, functions: HashMap::new() };
        for (name, symbol) in &code.symbols {
            let mut function = ptr::null_mut();
            // SAFETY: the module is loaded, and `symbol` ends in a NUL.
            unsafe { call!(api.hipModuleGetFunction(&mut function, handle, symbol.as_ptr())) }?;
            module.functions.insert(name, function);
        }
        Ok(module)
    }

    /// A kernel, by the name that [`Code::compile`] was given.
    pub fn kernel(&self, name: &str) -> Result<Kernel<'_>> {
        let handle = *self.functions.get(name).with_context(|| format!("{name} was not compiled"))?;
        Ok(Kernel { handle, module: PhantomData })
    }
}

impl Drop for Module<'_> {
    fn drop(&mut self) {
        // SAFETY: this owns the module, and whoever launches a kernel keeps it until that has run.
        unsafe { (self.api.hipModuleUnload)(self.handle) };
    }
}
