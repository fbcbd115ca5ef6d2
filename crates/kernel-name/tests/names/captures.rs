//! The names in profiles from real GPUs, which are kept beside the repository in `../shared/captures`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use rocm_otel_runtimes::{available, workspace};

use crate::describe;

/// Every kernel that a PyTorch program loaded: its symbol, and rocprofv3's demangling of it.
fn pytorch_symbols(profile: &Path) -> BTreeSet<(String, String)> {
    let file = File::open(profile).unwrap();
    let mut json = String::new();
    flate2::read::GzDecoder::new(file).read_to_string(&mut json).unwrap();
    let (_, from_symbols) = json.split_once("\"kernel_symbols\":").unwrap();
    let mut values = serde_json::Deserializer::from_str(from_symbols).into_iter::<Vec<serde_json::Value>>();
    let text = |symbol: &serde_json::Value, key: &str| symbol[key].as_str().unwrap().to_owned();
    let symbols = values.next().unwrap().unwrap();
    symbols
        .iter()
        .map(|symbol| (text(symbol, "kernel_name"), text(symbol, "demangled_kernel_name")))
        .collect()
}

#[test]
fn a_symbol_and_the_profilers_text_for_it_are_described_alike() {
    let Some(profile) = available(workspace::capture("json-tracelens-mi350x/908_results.json.gz")) else {
        return;
    };
    let (mut mangled, mut same_id) = (0, 0);
    let mut symbol_of_id = HashMap::new();
    for (symbol, text) in pytorch_symbols(&profile).into_iter().filter(|(symbol, _)| symbol.starts_with("_Z"))
    {
        let (ours, theirs) = (describe(&symbol), describe(&text));
        assert!(!ours.full.starts_with("_Z"), "{symbol}");
        assert_eq!((&ours.short, &ours.category), (&theirs.short, &theirs.category), "{symbol}");
        mangled += 1;
        same_id += usize::from(ours.id == theirs.id);
        let bare = symbol.split('.').next().unwrap().to_owned();
        assert_eq!(*symbol_of_id.entry(ours.id).or_insert(bare.clone()), bare);
    }
    println!("{same_id} of {mangled} symbols have the id of their text");
    assert!(mangled > 4000 && same_id * 100 >= mangled * 99);
}

#[test]
fn every_kernel_of_llama_cpp_has_a_category_and_a_bare_name() {
    let Some(trace) = available(workspace::capture("csv-llamacpp-hip-graph/prefill_kernel_trace.csv")) else {
        return;
    };
    let trace = fs::read(trace).unwrap();
    let rows = csv::Reader::from_reader(&*trace).into_deserialize::<HashMap<String, String>>();
    let kernels: BTreeSet<_> = rows.map(|row| row.unwrap().remove("Kernel_Name").unwrap()).collect();
    assert!(kernels.len() > 20);
    for name in kernels.iter().map(|kernel| describe(kernel)) {
        assert!(&*name.category != "other" && !name.short.contains([' ', '(', ':', '…']), "{name:?}");
    }
    let products =
        kernels.iter().map(|kernel| describe(kernel).short).filter(|it| it.starts_with("mul_mat_q<"));
    let formats: Vec<_> = products.map(|short| short[10..14].to_owned()).collect();
    assert_eq!(formats, ["q4_K", "q5_K", "q6_K", "q8_0"]);
}

#[test]
fn every_kernel_of_vllm_torch_inductor_and_miopen_has_a_category_and_an_uncut_name() {
    let mut categories = BTreeMap::new();
    for capture in [
        "kineto-vllm-decode/graph_execution.json.gz",
        "kineto-triton/trace.json.gz",
        "kineto-mi210-gpu-only/gpu_only_trace.json.gz",
    ] {
        let Some(path) = available(workspace::capture(capture)) else { return };
        let mut json = String::new();
        flate2::read::GzDecoder::new(File::open(path).unwrap()).read_to_string(&mut json).unwrap();
        let trace: serde_json::Value = serde_json::from_str(&json).unwrap();
        let kernels =
            trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] == "kernel");
        for symbol in kernels.map(|event| event["name"].as_str().unwrap()).collect::<BTreeSet<_>>() {
            let name = describe(symbol);
            let is_cut = name.short.contains('…') && !symbol.contains("at::native");
            assert!(&*name.category != "other" && !is_cut, "{name:?}");
            categories.insert(name.short, name.category);
        }
    }
    for (short, category) in [
        ("kentry<Rmsnorm2dFwd>", "normalization"),
        ("Cijk_Alik_Bljk_BBS_MT448x32x64", "gemm"),
        ("_combined_routing_memset", "moe"),
        ("_matmul_ogs_NNT_bf16xbf16xmxfp4_16x128x256x1_swiglu", "moe"),
        ("_topk_forward", "moe"),
        ("reduce_segments", "attention"),
        ("triton_poi_fused_constant_pad_nd_moe_forward_0", "elementwise"),
        ("triton_poi_fused__unsafe_view_mul_silu_2", "activation"),
        ("triton_red_fused_add_mean_mul_pow_rsqrt_0", "normalization"),
        ("igemm_wrw_gtcx2_nhwc_bf16_bt64x32x32", "convolution"),
    ] {
        assert_eq!(categories.get(short).map(|found| &**found), Some(category), "{short}");
    }
}

#[test]
fn every_kernel_of_hipblaslt_is_a_product_with_a_brief_name() {
    let Some(profile) = available(workspace::capture("json-tracelens-mi350x/908_results.json.gz")) else {
        return;
    };
    let symbols = pytorch_symbols(&profile).into_iter().filter(|(symbol, _)| symbol.contains("Cijk_"));
    let names: Vec<_> = symbols.map(|(symbol, _)| describe(&symbol)).collect();
    assert!(names.len() > 5_000);
    assert_eq!(names.iter().find(|name| &*name.category != "gemm" || name.short.len() > 36), None);
}
