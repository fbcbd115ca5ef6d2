//! Names that a compiler or a kernel generator composes. Their form says more than their words, which also
//! list tuning parameters, data types and the operations around the kernel.

use crate::outline::Outline;

/// What the form of a name tells.
#[derive(Default)]
pub struct Generated {
    /// The name without what a reader has no use for, if that differs from the function's.
    pub short: Option<String>,
    /// The categories that such a kernel can have. The first whose rule matches holds, or else the last.
    /// With none, any rule may match.
    pub categories: &'static [&'static str],
}

const POINTWISE: &[&str] = &["activation", "elementwise"];

/// Reads the function of `name`, which is demangled if it could be.
pub fn read(name: &str, outline: &Outline) -> Generated {
    if !outline.scope.is_empty() {
        return Generated::default();
    }
    let function = outline.function;
    [tensile, miopen, cupy, inductor, xla, tinygrad]
        .iter()
        .find_map(|read| read(function))
        .unwrap_or_else(|| Generated { short: ggml(name, function), categories: &[] })
}

fn among(categories: &'static [&'static str]) -> Option<Generated> {
    Some(Generated { short: None, categories })
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Tensile spells out every tuning parameter. This keeps the layouts, the data types and the macro tile, or
/// `PostGSU` for the kernel that adds up the parts of a split product.
fn tensile(function: &str) -> Option<Generated> {
    let fields = function.strip_prefix("Custom_").unwrap_or(function).strip_prefix("Cijk_")?.split('_');
    let is_tile = |field: &&str| field.strip_prefix("MT").is_some_and(|size| size.contains('x'));
    let (kept, last) = match fields.clone().find(is_tile) {
        Some(tile) => (3, Some(tile)),
        None => (1, function.contains("_PostGSU").then_some("PostGSU")),
    };
    let problem = fields.take_while(|field| !is_tile(field)).take(kept);
    let short =
        last.map(|last| ["Cijk"].into_iter().chain(problem).chain([last]).collect::<Vec<_>>().join("_"));
    Some(Generated { short, categories: &["gemm"] })
}

/// The same for MIOpen's implicit products: the direction, the layout, the data type and the block tile.
fn miopen(function: &str) -> Option<Generated> {
    let (problem, tuning) = function.strip_prefix("igemm_")?.split_once("_bx")?;
    let tile = tuning.split('_').find(|field| field.starts_with("bt"))?;
    Some(Generated { short: Some(format!("igemm_{problem}_{tile}")), categories: &["convolution"] })
}

/// A ufunc's name ends in `__` and the type of each argument.
fn cupy(function: &str) -> Option<Generated> {
    #[rustfmt::skip]
    const REDUCTIONS: &[&str] = &[
        "all", "any", "argmax", "argmin", "max", "min", "mean", "sum", "prod", "var", "count", "bsum", "bincount",
        "histogram", "cub",
    ];
    const COPIES: &[&str] = &["copy", "take", "put", "putmask", "getitem", "flatiter"];
    let operation = function.strip_prefix("cupy_").or(function.strip_prefix("cupyx_"))?;
    let ufunc = function.rsplit_once("__").map(|(ufunc, _types)| ufunc.to_owned());
    let first = operation.split('_').next().unwrap_or(operation);
    let categories: &[&str] = if COPIES.contains(&first) {
        &["memory"]
    } else if ufunc.is_some() {
        POINTWISE
    } else if REDUCTIONS.contains(&first.trim_start_matches("nan")) {
        &["reduction"]
    } else if first == "random" {
        &["random"]
    } else {
        &["reduction", "memory", "convolution", "sort", "elementwise"]
    };
    Some(Generated { short: ufunc, categories })
}

/// TorchInductor gives a kernel's kind, and lists the operations around it too, `addmm` among them.
fn inductor(function: &str) -> Option<Generated> {
    among(match function.strip_prefix("triton_")?.split_once('_')?.0 {
        "poi" | "for" => POINTWISE,
        "red" | "per" => &["normalization", "reduction"],
        "tem" => &["attention", "convolution", "gemm"],
        _ => return None,
    })
}

/// XLA names a fusion for its last operation, or for the reduction or transpose that shapes its loop. The
/// others in it are pointwise.
fn xla(function: &str) -> Option<Generated> {
    let unnumbered = function.rsplit_once('_').filter(|(_, end)| is_number(end)).map_or(function, |it| it.0);
    let (kind, _operations) = unnumbered.strip_suffix("_fusion")?.split_once('_')?;
    among(&["reduction", "activation", "elementwise"]).filter(|_| matches!(kind, "loop" | "input"))
}

/// A letter and the sizes of the loops, as in `r_64_16_4`. A second kernel of one shape ends in `n1`.
fn tinygrad(function: &str) -> Option<Generated> {
    let (kind, sizes) = function.split_once('_')?;
    let categories: &[&str] = match kind {
        "E" => &["elementwise"],
        "r" => &["reduction"],
        _ => return None,
    };
    among(categories).filter(|_| sizes.split(['_', 'n']).next().is_some_and(is_number))
}

/// The values of `ggml_type`, which model files store and so never change. Some are no longer in use.
#[rustfmt::skip]
const GGML_TYPES: &[&str] = &[
    "f32", "f16", "q4_0", "q4_1", "", "", "q5_0", "q5_1", "q8_0", "q8_1", "q2_K", "q3_K", "q4_K", "q5_K", "q6_K",
    "q8_K", "iq2_xxs", "iq2_xs", "iq3_xxs", "iq1_s", "iq4_nl", "iq3_s", "iq2_s", "iq4_xs", "i8", "i16", "i32",
    "i64", "f64", "iq1_m", "bf16", "", "", "", "tq1_0", "tq2_0", "", "", "", "mxfp4", "nvfp4",
];

/// A model runs several forms of each of ggml's main kernels, which only their few template arguments tell apart.
fn ggml(name: &str, function: &str) -> Option<String> {
    ["mul_mat_", "flash_attn_", "rope_"].iter().find(|family| function.starts_with(**family))?;
    let (arguments, _) = name.split_once(function)?.1.strip_prefix('<')?.split_once('>')?;
    let plain = |argument| {
        let argument = str::trim(argument);
        let Some(number) = argument.strip_prefix("(ggml_type)") else {
            return (!argument.contains(['<', '(', ':'])).then(|| argument.trim_start_matches('_'));
        };
        let known = number.parse().ok().and_then(|number: usize| GGML_TYPES.get(number).copied());
        Some(known.filter(|name| !name.is_empty()).unwrap_or(number))
    };
    let arguments: Vec<_> = arguments.split(',').map(plain).collect::<Option<_>>()?;
    Some(format!("{function}<{}>", arguments.join(",")))
}
