//! Names in the forms that GPU libraries give them.

use rocm_otel_kernel_name::Namer;

use crate::describe;

#[test]
fn kernels_get_the_name_and_category_that_a_reader_expects() {
    #[rustfmt::skip]
    let cases = [
        ("gemm", "gemm", "gemm"),
        ("_Z4gemmPKfS0_Pfi.kd", "gemm", "gemm"),
        ("_ZN12_GLOBAL__N_14stepEv", "step", "other"),
        ("std::enable_if<true, void>::type solver::relax<4>(float*)", "relax", "other"),
        ("__amd_rocclr_copyBuffer.kd", "__amd_rocclr_copyBuffer", "memory"),
        ("__omp_offloading_fd00_1a2b_main_l12", "__omp_offloading_fd00_1a2b_main_l12", "other"),
        ("_Z7convertPU3AS1KDF16_PU3AS3DF16b", "convert", "elementwise"),
        ("_ZL11k_bin_bcastIXadL_ZL6op_addffEEfffJPKfEEvPKT0_", "k_bin_bcast<op_add>", "elementwise"),
        ("void unary_gated_op_kernel<&(op_silu(float)), float>(float*)", "unary_gated_op_kernel<op_silu>", "activation"),
        ("_ZL13mul_mat_vec_qIL9ggml_type12ELi1EEvPKv", "mul_mat_vec_q<q4_K,1>", "gemm"),
        ("_ZL13quantize_q8_1PKfPv", "quantize_q8_1", "quantization"),
        ("_ZL12rms_norm_f32ILi1024EEvPKfPf", "rms_norm_f32", "normalization"),
        (
            "_ZN4vllm18act_and_mul_kernelIN3c108BFloat16ETnPFT_RKS3_EXadL_ZNS_11silu_kernelIS2_EES3_S5_EELb1EEEvPS3_PS4_i",
            "act_and_mul_kernel<silu_kernel>", "activation",
        ),
        ("_ZN5aiter26cross_device_reduce_1stageIDF16bLi2EEEvPNS_8RankDataE", "cross_device_reduce_1stage", "collective"),
        ("ncclDevKernel_Generic_1(ncclDevKernelArgsStorage<4096ul>)", "ncclDevKernel_Generic_1", "collective"),
        ("void vllm::paged_attention_v2_reduce_kernel<float, 128>(float*)", "paged_attention_v2_reduce_kernel", "attention"),
        ("fused_moe_kernel", "fused_moe_kernel", "moe"),
        ("_ZN7ck_tile6kentryILi2ENS_13FmhaFwdKernelIDF16_EEJiEEEvDpT1_", "kentry<FmhaFwdKernel>", "attention"),
        (
            "void at::native::vectorized_elementwise_kernel<4, at::native::BinaryFunctor<c10::Half, c10::Half, \
             c10::Half, at::native::binary_internal::MulFunctor<float> >, std::array<char*, 3ul> >(int)",
            "vectorized_elementwise_kernel<MulFunctor>", "elementwise",
        ),
        (
            "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::NormTwoOps<float> > >(int)",
            "reduce_kernel<NormTwoOps>", "reduction",
        ),
        (
            "void rocprim::detail::trampoline_kernel<rocprim::detail::wrapped_scan_config<rocprim::default_config, long> >(int)",
            "trampoline_kernel<scan>", "reduction",
        ),
        (
            "void Kokkos::Impl::hip_parallel_launch_local_memory<Kokkos::Impl::ParallelFor<md::PairForce<3>, \
             Kokkos::RangePolicy<Kokkos::HIP>, Kokkos::HIP>, 1024u, 1u>(int)",
            "hip_parallel_launch_local_memory<PairForce>", "other",
        ),
        (
            "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT64x80x256_MI16x16x1_SN_LDSB0_AFC0_WG32_8_1",
            "Cijk_Alik_Bljk_BBS_MT64x80x256", "gemm",
        ),
        (
            "triton_poi_fused__to_copy_add_addmm_clone_mul_native_dropout_transpose_unsqueeze_view_17",
            "triton_poi_fused__to_copy_add_addmm_clone_mul_n…nsqueeze_view_17", "elementwise",
        ),
    ];
    check(&cases);
}

/// An empty short name stands for the symbol itself.
fn check(cases: &[(&str, &str, &str)]) {
    let wrong = cases.iter().filter_map(|&(symbol, short, category)| {
        let (name, short) = (describe(symbol), if short.is_empty() { symbol } else { short });
        ((&*name.short, &*name.category) != (short, category)).then_some(name)
    });
    assert_eq!(wrong.collect::<Vec<_>>(), []);
}

#[test]
fn the_kernels_of_compilers_go_by_their_kind() {
    #[rustfmt::skip]
    check(&[
        // CuPy
        ("cupy_exp__float32_float32", "cupy_exp", "elementwise"),
        ("cupy_greater__float32_float_bool", "cupy_greater", "elementwise"),
        ("cupy_where__bool_float32_float32_float32", "cupy_where", "elementwise"),
        ("cupy_maximum__float32_float_float32", "cupy_maximum", "elementwise"),
        ("cupy_copysign__float32_float32_float32", "cupy_copysign", "elementwise"),
        ("cupy_tanh__float32_float32", "cupy_tanh", "activation"),
        ("cupy_copy__float64_float32", "cupy_copy", "memory"),
        ("cupy_take", "", "memory"),
        ("cupy_scatter_add", "", "memory"),
        ("cupy_max", "", "reduction"),
        ("cupy_argmax", "", "reduction"),
        ("cupy_nanmin", "", "reduction"),
        ("cupy_cub_sum_pass1", "", "reduction"),
        ("cupy_scan_naive", "", "reduction"),
        ("cupy_random_x_mod_1", "", "random"),
        ("cupy_hanning", "", "elementwise"),
        // XLA
        ("input_transpose_fusion", "", "elementwise"),
        ("input_transpose_fusion_3.kd", "input_transpose_fusion_3", "elementwise"),
        ("loop_select_fusion_12", "", "elementwise"),
        ("loop_tanh_fusion", "", "activation"),
        ("input_add_reduce_fusion_1", "", "reduction"),
        ("gemm_fusion_dot_4", "", "gemm"),
        ("wrapped_transpose", "", "memory"),
        ("wrapped_broadcast_1", "", "memory"),
        ("stream_executor::gpu::RedzoneAllocatorKernelImpl(unsigned char*)", "RedzoneAllocatorKernelImpl", "autotuning"),
        ("RepeatBufferKernelImpl", "", "autotuning"),
        ("void stream_executor::gpu::xla_fp_comparison<float>(float*)", "xla_fp_comparison", "autotuning"),
        // Triton and TorchInductor
        ("_fwd_kernel", "", "attention"),
        ("_fwd_kernel_ep_gather", "", "moe"),
        ("_attn_fwd", "", "attention"),
        ("_layer_norm_fwd_fused", "", "normalization"),
        ("_rms_norm_fwd_kernel", "", "normalization"),
        ("add_kernel", "", "elementwise"),
        ("triton_poi_fused_add_gelu_0", "", "activation"),
        ("triton_red_fused_addmm_sum_2", "", "reduction"),
        ("triton_per_fused_convolution_native_layer_norm_1", "", "normalization"),
        ("triton_tem_fused_addmm_relu_0", "", "gemm"),
        ("triton_tem_fused_flex_attention_0", "", "attention"),
        // tinygrad
        ("E_8_8_16_4", "", "elementwise"),
        ("E_4n1", "", "elementwise"),
        ("r_64_16_4", "", "reduction"),
        ("r_squared", "", "other"),
    ]);
}

#[test]
fn the_kernels_of_libraries_keep_what_tells_them_apart() {
    #[rustfmt::skip]
    check(&[
        // ggml
        ("_ZL13mul_mat_vec_fI6__halffLi1ELi64ELb0EEvPKT_", "mul_mat_vec_f<half,float,1,64,false>", "gemm"),
        ("void mul_mat_q<(ggml_type)99, 64, false>(char const*)", "mul_mat_q<99,64,false>", "gemm"),
        ("void rope_norm<true, false, float, __half>(float const*)", "rope_norm<true,false,float,half>", "embedding"),
        ("void flash_attn_tile<64, 64, 2, 1, false>(char const*)", "flash_attn_tile<64,64,2,1,false>", "attention"),
        ("void rope_apply<std::pair<int, int> >(float*)", "rope_apply", "embedding"),
        // ONNX Runtime
        (
            "void onnxruntime::rocm::_UnaryElementWise<float, float, onnxruntime::rocm::OP_Relu<float>, 256, 4>(float*)",
            "_UnaryElementWise<OP_Relu>", "activation",
        ),
        (
            "void onnxruntime::rocm::_BinaryElementWiseSimple<true, true, float, float, float, \
             onnxruntime::rocm::OP_Div<float, float, float>, 256, 4>(float*)",
            "_BinaryElementWiseSimple<OP_Div>", "elementwise",
        ),
        // hipBLASLt and MIOpen
        ("Cijk_SB_GG_BiasS_HAS_ScaleAlphaVec_PostGSU8_VW2", "Cijk_SB_PostGSU", "gemm"),
        ("Custom_Cijk_Alik_Bljk_BBS_BH_MT256x256x64_MI16x16x1_PA_shortname0", "Cijk_Alik_Bljk_BBS_MT256x256x64", "gemm"),
        ("Cijk_B_GA", "", "gemm"),
        ("Dijk_SS_MT64x4_VW1_Reduction", "", "reduction"),
        ("igemm_fwd_gtcx2_nhwc_fp16_bx0_ex1_bt64x64x64_wt16x16x16_ws1x1", "igemm_fwd_gtcx2_nhwc_fp16_bt64x64x64", "convolution"),
        ("Im3d2Col", "", "convolution"),
        // Composable Kernel
        ("void ck::kernel_gemm_xdl_cshuffle_v3<ck::GridwiseGemm<float>, true>(int)", "kernel_gemm_xdl_cshuffle_v3", "gemm"),
        ("void ck::kernel_moe_mxgemm_2lds<ck::GridwiseMoeGemmMX<float> >(int)", "kernel_moe_mxgemm_2lds", "moe"),
        ("kernel_grouped_conv_fwd_xdl_cshuffle_v3", "", "convolution"),
        ("kernel_batched_gemm_xdlops_bwd_weight", "", "convolution"),
        ("kernel_batched_gemm_softmax_gemm_xdl_cshuffle_v1", "", "attention"),
        ("kernel_normalization", "", "normalization"),
        ("void ck_tile::kentry<ck_tile::kernel_attr<true>, 2, ck_tile::FlatmmKernel<int> >(int)", "kentry<FlatmmKernel>", "gemm"),
        ("void ck_tile::kentry<2, ck_tile::MoeSortingKernel<int> >(int)", "kentry<MoeSortingKernel>", "moe"),
        // AITER
        ("_ZN5aiter19topksoftmax_4x256x8E", "topksoftmax_4x256x8", "moe"),
        ("aiter::fmoe_bf16_blockscaleFp8_g1u1_silu_32x256", "fmoe_bf16_blockscaleFp8_g1u1_silu_32x256", "moe"),
        ("aiter::mla_a8w8_qh16_qseqlen1", "mla_a8w8_qh16_qseqlen1", "attention"),
        ("aiter::f4gemm_bf16_per1x32Fp4_BpreShuffle_256x256", "f4gemm_bf16_per1x32Fp4_BpreShuffle_256x256", "gemm"),
        ("kn_entry_2c_sbhd_cached_indirect_inplace", "", "embedding"),
        ("_fused_rms_fp8_group_quant_kernel", "", "normalization"),
        ("_fwd_grouped_kernel_stage1_rope", "", "attention"),
        ("chunk_fwd_kernel_o", "", "attention"),
        ("bwd_kernel_noncausal", "", "attention"),
        ("TopKTopPSamplingFromProbKernel", "", "sampling"),
        ("tgmm_persistent_kernel", "", "gemm"),
        ("void aiter::operator_bcast_tile_kernel<float, 8, aiter::SubOp, true>(void*)", "operator_bcast_tile_kernel<SubOp>", "elementwise"),
    ]);
}

#[test]
fn a_symbol_that_cannot_be_demangled_still_shows_its_function() {
    for (symbol, short) in [
        // A lambda with template parameters, a `requires` clause, and symbols that were cut short.
        ("_Z6launchIZ4mainEUlTyT_E_EvS0_", "launch"),
        ("_ZN2ns5scaleIfQ4RealIT_EEEvS1_", "scale"),
        ("_ZN7ck_tile6kentryILi256ELi2ENS_13FmhaFwdKernelINS_2", "kentry<FmhaFwdKernel>"),
        (
            "_ZN2at6native13reduce_kernelILi512ELi1ENS0_8ReduceOpIDF16_NS0_7MeanOpsIff",
            "reduce_kernel<MeanOps>",
        ),
        ("_ZN12_GLOBAL__N_19Embedding6lookupB5cxx11IL4Kind2E", "lookup"),
    ] {
        let name = describe(symbol);
        assert_eq!((&*name.short, &*name.full), (short, symbol));
    }
}

#[test]
fn every_spelling_of_a_kernel_has_one_id() {
    let symbol = "_Z3runILm4EZ4mainEUlfE0_XadL_Z3addffEEEvT0_";
    let name = describe(symbol);
    assert_eq!(
        &*name.full,
        "void run<4ul, main::{lambda(float)#2}, &add(float, float)>(main::{lambda(float)#2})"
    );
    for spelling in [
        &format!("{symbol}.kd"),
        &format!("{symbol}.intern.b96e08b3df0d779d.kd"),
        "void run<4ul, main::{lambda(float)#2}, &(add(float, float))>(main::{lambda(float)#2}) [clone .kd]",
        "void run<4ul, main::'lambda0'(float), &add(float, float)>(main::'lambda0'(float)) (.kd)",
    ] {
        assert_eq!(describe(spelling).id, name.id, "{spelling}");
    }
}

#[test]
fn ids_are_the_documented_hash() {
    // FNV-1a of "gemm < 4 > float const * int ", computed apart from this crate.
    assert_eq!(&*describe("void gemm<4>(float const*, int)").id, "307ec062687ba481");
}

#[test]
fn kernels_that_differ_past_the_cut_have_different_ids() {
    let [a, b] = ["int", "long"].map(|last| describe(&format!("f({}{last})", "float, ".repeat(500))));
    assert_eq!(a.full, b.full);
    assert_ne!(a.id, b.id);
}

#[test]
fn the_users_rules_come_first_and_in_order() {
    let rules =
        [("solver", "cfd::"), ("mine", "gemm")].map(|(category, text)| (category.into(), text.into()));
    let category = |symbol: &str| Namer::new(&rules).describe(symbol.as_bytes()).category;
    assert_eq!(&*category("_ZN3cfd4gemmEv"), "solver");
    assert_eq!(&*category("gemm"), "mine");
    assert_eq!(&*category("softmax"), "normalization");
}
