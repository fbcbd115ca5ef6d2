//! Restores the names of counters in rocprof's CSV. They are the header's titles, whose case may have been edited.

/// The derived counters that rocprof offers in mixed case. Its others are in capitals.
#[rustfmt::skip]
const MIXED_CASE: [&str; 23] = [
    "ALUStalledByLDS", "FlatLDSInsts", "FlatVMemInsts", "GDSInsts", "GPUBusy", "L2CacheHit",
    "LDSBankConflict", "LDSInsts", "MeanOccupancyPerActiveCU", "MeanOccupancyPerCU", "MemUnitBusy",
    "MemUnitStalled", "MemWrites32B", "SALUBusy", "SALUInsts", "SFetchInsts", "VALUBusy", "VALUInsts",
    "VALUUtilization", "VFetchInsts", "VWriteInsts", "Wavefronts", "WriteUnitStalled",
];
/// Each of these is also a counter in capitals, with an underscore between its words.
const AMBIGUOUS: [&str; 2] = ["FetchSize", "WriteSize"];
const REDUCTIONS: [&str; 4] = ["_sum", "_avr", "_min", "_max"];

/// Whether `titles` are spelled as rocprof or rocprofv2 writes them.
pub fn has_original_titles(titles: &[String]) -> bool {
    let has = |title: &str| titles.iter().any(|own| own == title);
    has("KernelName") || has("Kernel_Name") && has("GPU_ID")
}

/// The counter's real name, from a title in another case or with other separators between its words.
pub fn counter_name(title: &str) -> String {
    let capitals = title.trim().replace([' ', '-'], "_").to_ascii_uppercase();
    let joined = capitals.replace('_', "");
    let is_it =
        |name: &&&str| name.eq_ignore_ascii_case(if AMBIGUOUS.contains(name) { &capitals } else { &joined });
    if let Some(name) = MIXED_CASE.iter().chain(&AMBIGUOUS).find(is_it) {
        return (*name).to_owned();
    }
    let reduced =
        |suffix: &&str| Some(format!("{}{suffix}", capitals.strip_suffix(&suffix.to_ascii_uppercase())?));
    REDUCTIONS.iter().find_map(reduced).unwrap_or(capitals)
}
