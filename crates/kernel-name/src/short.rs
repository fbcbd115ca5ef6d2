//! The short name: the bare function, and for a generic wrapper the functor that does the work.

use crate::SHORT_NAME_CHARS;
use crate::outline::Outline;
use crate::text::cut_middle;

/// A function whose name contains one of these says little without its functor.
#[rustfmt::skip]
const WRAPPERS: &[&str] = &[
    // PyTorch
    "elementwise_kernel", "elementwise_grid_stride_kernel", "multi_tensor_apply_kernel", "kernelPointwiseApply",
    // vLLM and SGLang
    "act_and_mul_kernel", "activation_kernel",
    // ggml
    "k_bin_bcast", "unary_op_kernel", "unary_gated_op_kernel",
    // AITER
    "operator_bcast", "operator_contiguous", "operator_element", "operator_tn", "unary_operator", "moe_sorting_entry",
    // ONNX Runtime
    "_UnaryElementWise", "_BinaryElementWise",
    // Composable Kernel, rocPRIM, Kokkos, RAJA, AMReX
    "kentry", "trampoline_kernel", "hip_parallel_launch", "forall_hip_kernel", "launch_global",
];

/// Arguments that describe data or adapt a functor, and never say what a kernel does.
#[rustfmt::skip]
const NOT_FUNCTORS: &[&str] = &[
    "void", "bool", "char", "short", "int", "long", "signed", "unsigned", "float", "double", "const", "volatile",
    "true", "false", "auto", "lambda", "operator", "_Float16", "_Complex", "__bf16", "bfloat16_t", "__half",
    "hip_bfloat16", "Half", "BFloat16", "complex", "array", "Array", "tuple", "pair", "OpaqueType",
    "HIP_vector_type", "integral_constant", "BinaryFunctor", "AUnaryFunctor", "BUnaryFunctor", "ReduceOp",
    "func_wrapper_t", "gpu_index_kernel", "ParallelFor", "ParallelReduce", "ParallelScan",
    "ParallelScanWithTotal", "CombinedFunctorReducer", "default_config", "kernel_config", "target_arch",
    "kernel_attr", "comp_target", "target_config", "trampoline_kernel",
];

/// The same, by how they begin.
#[rustfmt::skip]
const NOT_FUNCTOR_PREFIXES: &[&str] = &[
    "gpu_kernel", "opmath_", "TensorList", "FusedOptimizerTensorList", "Float8_", "__hip_", "gfx", "hip_exec",
    "hip_indexer", "_GLOBAL__N", "$_", "lambda",
];

/// What does the work, if the function is a generic wrapper.
pub fn functor<'a>(outline: &Outline<'a>) -> Option<&'a str> {
    let function = outline.function;
    // Other libraries have a `reduce_kernel` too, whose arguments are only types.
    let is_wrapper = WRAPPERS.iter().any(|wrapper| function.contains(wrapper))
        || (function == "reduce_kernel" && outline.arguments.first() == Some(&"ReduceOp"));
    if !is_wrapper {
        return None;
    }
    let functor = outline.arguments.iter().copied().find(|argument| {
        !argument.is_empty()
            && !NOT_FUNCTORS.contains(argument)
            && !NOT_FUNCTOR_PREFIXES.iter().any(|prefix| argument.starts_with(prefix))
    })?;
    // rocPRIM names the algorithm in its configuration: `wrapped_scan_config`, `scan_config_selector`.
    let algorithm = functor.split_once("_config").filter(|_| function == "trampoline_kernel");
    Some(algorithm.map_or(functor, |(algorithm, _)| algorithm.trim_start_matches("wrapped_")))
}

/// The name of a kernel's spans.
pub fn short_name(function: &str, functor: Option<&str>) -> String {
    let Some(functor) = functor else {
        return cut_middle(function, SHORT_NAME_CHARS).into_owned();
    };
    // The functor tells kernels apart, so the wrapper gives way first.
    let room = SHORT_NAME_CHARS - "<>".len();
    let functor = cut_middle(functor, room - function.chars().count().min(20));
    format!("{}<{functor}>", cut_middle(function, room - functor.chars().count()))
}
