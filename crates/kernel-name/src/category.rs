//! Sorts kernels into kinds of work, by ordered rules.

use std::sync::Arc;

use crate::outline::Outline;
use crate::text;

const OTHER: &str = "other";

/// The first rule with a matching pattern wins. Patterns are substrings of a name's [`words`], so an
/// underscore at either end marks the edge of a word.
#[rustfmt::skip]
const RULES: &[(&str, &[&str])] = &[
    ("autotuning", &["redzone", "_repeat_buffer_kernel", "_xla_fp_comparison", "_xla_int_comparison", "_flush_icache"]),
    ("collective", &[
        "nccl", "rccl", "msccl", "all_reduce", "allreduce", "all_gather", "allgather", "reduce_scatter",
        "reducescatter", "all_to_all", "alltoall", "all2all", "cross_device", "quick_reduce", "quickreduce",
        "one_rank_reduce", "rocshmem", "deep_ep", "_ep_dispatch", "_ep_combine", "_aiter_ar_",
        "_ggml_cuda_ar_", "_aiter_ag_", "_aiter_rs_",
    ]),
    ("moe", &[
        "_moe", "fmoe", "expert", "_expt_", "topk_gating", "topk_softmax", "topksoftmax", "grouped_topk", "_mm_ids_",
        "_routing_", "_bitmatrix_", "_matmul_ogs_", "_finalize_matmul_", "__topk_forward_", "_ep_scatter", "_ep_gather",
    ]),
    // Attention that applies the rotation as it goes.
    ("attention", &["_fwd_grouped_kernel_"]),
    ("embedding", &["_rope_", "_mrope_", "rotary", "embedding", "_kn_entry_"]),
    ("memory", &["reshape_and_cache", "cat_and_cache", "store_kvcache", "store_kv_cache", "copy_blocks"]),
    ("attention", &[
        "attention", "attn", "fmha", "_mha_", "_mla_", "_pa_", "_attend_", "_flash_", "delta_net", "delta_rule",
        "_bwd_kernel_fuse_", "_bwd_kernel_dk_dv_", "_bwd_kernel_dq_", "_wkv", "lightning_indexer",
        "_gqa_", "_mqa_", "_gemm_softmax_gemm_", "_reduce_segments_", "_gdn_", "_gdr_", "_kda_", "_gla_", "_kkt_",
        "_chunk_fwd_", "_chunk_bwd_", "_solve_tril_", "_dsa_", "_recompute_w_u_",
    ]),
    ("convolution", &[
        "_conv_", "conv1d", "conv2d", "conv3d", "convolution", "_igemm_", "winograd", "im2col", "im2d2", "im3d2",
        "col2im", "col2_im", "_bwd_weight_",
    ]),
    ("gemm", &[
        "_cijk_", "gemm", "gemv", "matmul", "mat_mul", "mul_mat", "_wv_split", "_llmm", "_scaled_mm_", "_bmm_", "gmm_", "flatmm",
        "_splitk_reduce_", "_kernel_contraction_", "matrix_multiply",
    ]),
    ("optimizer", &["_adam", "_sgd_", "adagrad", "_lamb_"]),
    // A vector's norm is a reduction.
    ("reduction", &["_native_reduce_kernel_", "_lp_norm_", "_lpnorm_"]),
    ("normalization", &[
        "norm_", "norm2d", "normalization", "softmax", "soft_max", "gamma_beta", "_rms_", "_mean_mul_pow_rsqrt_",
    ]),
    ("quantization", &["quant"]),
    ("sampling", &[
        "sampling", "_sample", "_topk_", "_top_k_", "_top_p_", "multinomial", "_argmax_", "gumbel", "penalties",
    ]),
    ("activation", &[
        "activation", "act_and_mul", "silu", "gelu", "relu", "_elu_", "glu_", "sigmoid", "softplus", "swish", "_mish_",
        "_tanh_",
    ]),
    ("random", &["_distribution_", "rocrand", "dropout", "randperm"]),
    ("sort", &["sort", "onesweep", "_block_merge_", "_partition_kernel_"]),
    ("reduction", &["reduce", "reduction", "_scan_", "_sum_", "cumsum", "_mean_", "_amax_", "_max_pool", "_avg_pool"]),
    ("memory", &[
        "_amd_rocclr_", "copy", "cpy", "memset", "_fill_", "transpose", "concat", "gather", "scatter", "_get_rows",
        "_set_rows", "_index_kernel", "_index_put", "_index_select", "_pad_", "permute", "_op_with_scalar",
    ]),
    ("elementwise", &[
        "elementwise", "pointwise", "multi_tensor_apply", "bin_bcast", "unary", "_scale_", "_add_", "_mul_", "axpy",
        "_clamp_", "_subtract_", "_multiply_", "_addition_",
        "_convert_", "_cast_", "_transform_kernel_", "element_wise", "_aiter_operator_",
    ]),
    // What the Triton kernels of FlashAttention, vLLM, SGLang and AITER are called when they have no other name.
    ("attention", &["__fwd_kernel_", "__bwd_kernel_", "causal_"]),
    // XLA's operations that are in no fusion.
    ("memory", &["_wrapped_broadcast_", "_wrapped_slice_", "_wrapped_dynamic_", "_wrapped_iota_"]),
];

/// The user's rules, then the built-in ones.
#[derive(Clone, Debug, Default)]
pub struct Categories {
    user: Vec<(Arc<str>, String)>,
}

impl Categories {
    pub fn new(user_rules: &[(String, String)]) -> Self {
        let user = user_rules
            .iter()
            .filter(|(category, _)| !category.is_empty())
            .map(|(category, substring)| (text::sanitize(category.as_bytes()).into(), substring.clone()));
        Self { user: user.collect() }
    }

    /// Built-in rules ignore a kernel's parameters, whose types often come from other kinds of work.
    /// `among` narrows them, as [`Generated::categories`](crate::generated::Generated::categories) says.
    pub fn of(
        &self,
        name: &str,
        outline: &Outline,
        functor: Option<&str>,
        among: &[&'static str],
    ) -> Arc<str> {
        if let Some((category, _)) = self.user.iter().find(|(_, substring)| name.contains(substring)) {
            return category.clone();
        }
        let words = words(outline.scope.iter().copied().chain([outline.function]).chain(functor));
        let matches = |(_, patterns): &&(_, &[&str])| patterns.iter().any(|pattern| words.contains(pattern));
        let rules_of = |wanted: &'static str| RULES.iter().filter(move |(category, _)| *category == wanted);
        let rule = match among.last() {
            Some(last) => among.iter().copied().flat_map(rules_of).find(matches).or(rules_of(last).next()),
            None => RULES.iter().find(matches),
        };
        rule.map_or(OTHER, |(category, _)| category).into()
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
