//! Runs bindgen on one release's headers.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use bindgen::{Builder, CodegenConfig, Formatter, RustEdition, RustTarget};

const HIP: &str = "hip/amd_detail/hip_prof_str.h";
const RCCL: &str = "rccl/rccl.h";
const HSA: &str = "hsa/hsa_api_trace.h";

/// The structures that arguments are, or point to. Any other pointer is an opaque handle.
pub const HIP_STRUCTS: &[&str] = &[
    "dim3",
    "hipExtent",
    "hipPitchedPtr",
    "hipChannelFormatDesc",
    "hipLaunchConfig_st",
    "HIP_LAUNCH_CONFIG_st",
    "hipLaunchParams_t",
    "hipFunctionLaunchParams_t",
    "hipMemcpy3DParms",
    "hipMemcpy3DPeerParms",
    "hipMemcpy3DBatchOp",
    "hip_Memcpy2D",
    "HIP_MEMCPY3D",
    "HIP_ARRAY_DESCRIPTOR",
    "HIP_ARRAY3D_DESCRIPTOR",
    "hipMemAllocationProp",
    "hipMemAllocNodeParams",
    "hipGraphNodeParams",
];
const HIP_ENUMS: &str = "hipError_t|hipStreamCaptureStatus|hipStreamCaptureMode|hipGraphNodeType";
/// Reached only through pointers that are never followed.
const HIP_UNREAD: &str = "hipLaunchAttribute.*|hipArray|ihip.*";

const HSA_TYPES: &str = "hsa_status_t|ApiTableVersion|hsa_amd_event_scratch_(alloc_start|alloc_end|free_end)_t|hsa_kernel_dispatch_packet_t|hsa_queue_type_t";

pub struct Headers {
    folders: Vec<PathBuf>,
}

impl Headers {
    pub fn new(folders: Vec<PathBuf>) -> Result<Self> {
        if let Some(folder) = folders.iter().find(|folder| !folder.is_dir()) {
            bail!("{} is not a folder", folder.display());
        }
        Ok(Self { folders })
    }

    fn find(&self, header: &str) -> Result<PathBuf> {
        let mut paths = self.folders.iter().map(|folder| folder.join(header));
        paths.find(|path| path.is_file()).with_context(|| format!("no include folder holds {header}"))
    }

    pub fn has_hsa(&self) -> bool {
        self.find(HSA).is_ok()
    }

    fn builder(&self, source: &str) -> Builder {
        let rust = RustTarget::stable(85, 0).unwrap_or_default();
        Builder::default()
            .header_contents("bindings.hpp", source)
            .clang_args(["-std=c++17", "-D__HIP_PLATFORM_AMD__", "-DAMD_INTERNAL_BUILD", "-w"])
            .clang_args(self.folders.iter().map(|folder| format!("-I{}", folder.display())))
            .rust_target(rust)
            .rust_edition(RustEdition::Edition2024)
            .rustfmt_configuration_file(Some(crate::in_repository("rustfmt.toml")))
            .with_codegen_config(CodegenConfig::TYPES | CodegenConfig::VARS)
            .use_core()
            .generate_comments(false)
            .disable_header_comment()
            .prepend_enum_name(false)
            .derive_debug(false)
    }

    fn hip(&self) -> Result<Builder> {
        self.find(HIP)?;
        // Older releases' hip_prof_str.h relies on its includer for these.
        Ok(self.builder(&format!(
            "#include <cstring>\n#include <hip/hip_runtime_api.h>\n#include <hip/hip_deprecated.h>\n\
             #include <hip/amd_detail/amd_hip_gl_interop.h>\n#include <{HIP}>\n"
        )))
    }

    /// The text of `hip_prof_str.h`, whose macros say which arguments HIP fills in.
    pub fn hip_text(&self) -> Result<String> {
        Ok(fs::read_to_string(self.find(HIP)?)?)
    }

    /// All of `hip_api_data_t`: too large to commit, and the source of the offsets.
    pub fn hip_api_data(&self) -> Result<String> {
        Ok(self.hip()?.allowlist_type("hip_api_data_t").formatter(Formatter::None).generate()?.to_string())
    }

    pub fn hip_types(&self) -> Result<String> {
        let builder = self.hip()?.allowlist_type(HIP_STRUCTS.join("|")).allowlist_type(HIP_ENUMS);
        Ok(builder.opaque_type(HIP_UNREAD).generate()?.to_string())
    }

    fn hsa(&self) -> Result<Builder> {
        Ok(self.builder(&format!("#include \"{}\"\n", self.find(HSA)?.canonicalize()?.display())))
    }

    /// The tables with every function's type: too large to commit, and the source of the lists of names.
    pub fn hsa_tables(&self) -> Result<String> {
        let builder = self.hsa()?.allowlist_type("CoreApiTable|AmdExtTable").allowlist_var("HSA_STATUS_.*");
        Ok(builder.formatter(Formatter::None).generate()?.to_string())
    }

    pub fn has_rccl(&self) -> bool {
        self.find(RCCL).is_ok()
    }

    pub fn rccl_types(&self) -> Result<String> {
        self.find(RCCL)?;
        // It includes two headers that it does not need, and that take a HIP compiler.
        let builder = self.builder(&format!(
            "#define HIP_INCLUDE_HIP_HIP_FP16_H\n#define HIP_INCLUDE_HIP_HIP_RUNTIME_H\n\
             #include <hip/hip_runtime_api.h>\n#include <{RCCL}>\n"
        ));
        Ok(builder.allowlist_type("ncclUniqueId|ncclResult_t|ncclDataType_t|ncclRedOp_t").generate()?.to_string())
    }

    pub fn hsa_types(&self) -> Result<String> {
        Ok(self.hsa()?.allowlist_type(HSA_TYPES).generate()?.to_string())
    }
}
