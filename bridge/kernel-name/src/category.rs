//! Sorts kernels into kinds of work, by ordered rules.

use std::sync::Arc;

use crate::outline::Outline;
use crate::text;

const OTHER: &str = "other";

/// The first rule with a matching pattern wins. Patterns are substrings of a name's [`words`], so an
/// underscore at either end marks the edge of a word.
#[rustfmt::skip]
const RULES: &[(&str, &[&str])] = &[
    // TorchInductor lists the operations around a fused kernel in its name, `addmm` among them.
    ("elementwise", &["_triton_poi_"]),
    ("collective", &[
        "nccl", "rccl", "msccl", "all_reduce", "allreduce", "all_gather", "allgather", "reduce_scatter",
        "reducescatter", "all_to_all", "alltoall", "all2all", "cross_device", "quick_reduce", "quickreduce",
        "one_rank_reduce", "rocshmem", "deep_ep", "_ep_dispatch", "_ep_combine", "_aiter_ar_",
        "_ggml_cuda_ar_",
    ]),
    ("moe", &["_moe", "fmoe", "expert", "topk_gating", "topk_softmax", "grouped_topk", "_mm_ids_"]),
    ("embedding", &["_rope_", "_mrope_", "rotary", "embedding"]),
    ("memory", &["reshape_and_cache", "concat_and_cache", "store_kvcache", "copy_blocks"]),
    ("attention", &[
        "attention", "attn", "fmha", "_mha_", "_mla_", "_pa_", "_attend_", "_flash_", "delta_net", "delta_rule",
        "_bwd_kernel_fuse_", "_bwd_kernel_dk_dv_", "_bwd_kernel_dq_", "_wkv", "lightning_indexer",
    ]),
    ("convolution", &[
        "_conv_", "conv1d", "conv2d", "conv3d", "convolution", "_igemm_", "winograd", "im2col", "im2d2", "col2im",
    ]),
    ("gemm", &[
        "_cijk_", "gemm", "gemv", "matmul", "mat_mul", "mul_mat", "_wv_split", "_llmm", "_triton_tem_", "_scaled_mm_",
        "_bmm_",
    ]),
    ("optimizer", &["_adam", "_sgd_", "adagrad", "_lamb_"]),
    // A vector's norm is a reduction.
    ("reduction", &["_native_reduce_kernel_", "_lp_norm_", "_lpnorm_"]),
    ("normalization", &["norm_", "norm2d", "softmax", "soft_max", "gamma_beta"]),
    ("quantization", &["quant"]),
    ("sampling", &[
        "_sampling", "_sample", "_topk_", "_top_k_", "_top_p_", "multinomial", "_argmax_", "gumbel", "penalties",
    ]),
    ("activation", &[
        "activation", "act_and_mul", "silu", "gelu", "relu", "_elu_", "glu_", "sigmoid", "softplus", "swish", "_mish_",
        "_tanh_",
    ]),
    ("random", &["_distribution_", "rocrand", "dropout", "randperm"]),
    ("sort", &["sort", "onesweep", "_block_merge_"]),
    ("reduction", &["reduce", "reduction", "_scan_", "_sum_", "cumsum", "_mean_", "_triton_red_", "_triton_per_"]),
    ("memory", &[
        "_amd_rocclr_", "copy", "cpy", "memset", "_fill_", "transpose", "concat", "gather", "scatter", "_get_rows",
        "_set_rows", "_index_kernel", "_index_put", "_index_select", "_pad_", "permute",
    ]),
    ("elementwise", &[
        "elementwise", "pointwise", "multi_tensor_apply", "bin_bcast", "unary", "_scale_", "_add_", "_mul_", "axpy",
        "_clamp_", "_subtract_", "_multiply_", "_addition_",
        "_convert_", "_cast_", "_transform_kernel_",
    ]),
];

/// The user's rules, then the built-in ones.
#[derive(Clone, Debug)]
pub struct Categories {
    user: Vec<(Arc<str>, String)>,
    built_in: Vec<(Arc<str>, &'static [&'static str])>,
    other: Arc<str>,
}

impl Categories {
    pub fn new(user_rules: &[(String, String)]) -> Self {
        let user = user_rules
            .iter()
            .filter(|(category, _)| !category.is_empty())
            .map(|(category, substring)| (text::harmless(category.as_bytes()).into(), substring.clone()));
        Self {
            user: user.collect(),
            built_in: RULES.iter().map(|&(category, patterns)| (category.into(), patterns)).collect(),
            other: OTHER.into(),
        }
    }

    /// Built-in rules ignore a kernel's parameters, whose types often come from other kinds of work.
    pub fn of(&self, name: &str, outline: &Outline, functor: Option<&str>) -> Arc<str> {
        if let Some((category, _)) = self.user.iter().find(|(_, substring)| name.contains(substring)) {
            return category.clone();
        }
        let words = words(outline.scope.iter().copied().chain([outline.function]).chain(functor));
        let rule =
            self.built_in.iter().find(|(_, patterns)| patterns.iter().any(|pattern| words.contains(pattern)));
        rule.map_or(&self.other, |(category, _)| category).clone()
    }
}

/// `["ck", "FmhaFwd"]` as `_ck_fmha_fwd_`.
fn words<'a>(identifiers: impl Iterator<Item = &'a str>) -> String {
    let mut words = String::from("_");
    for identifier in identifiers {
        let mut previous = '_';
        for c in identifier.chars() {
            if c.is_ascii_uppercase() && (previous.is_ascii_lowercase() || previous.is_ascii_digit()) {
                words.push('_');
            }
            words.push(c.to_ascii_lowercase());
            previous = c;
        }
        words.push('_');
    }
    words
}
