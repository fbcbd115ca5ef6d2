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
        ("_ZL13mul_mat_vec_qIL9ggml_type12ELi1EEvPKv", "mul_mat_vec_q", "gemm"),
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
    for (symbol, short, category) in cases {
        let name = describe(symbol);
        assert_eq!((&*name.short, &*name.category), (short, category), "{symbol}");
    }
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
