//! The names in profiles from real GPUs, which are kept beside the repository in `../shared/captures`.

use std::collections::{BTreeSet, HashMap};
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
}
