//! Turns ROCr's tables of functions, and its statuses, into lists of names.

use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use syn::{GenericArgument, Item, PathArguments, ReturnType, Type, TypeBareFn};

use crate::facts::pattern;
use crate::headers::Headers;

const TABLES: [(&str, &str); 2] = [("CORE", "CoreApiTable"), ("AMD", "AmdExtTable")];
/// What hsa-sys's wrappers pass on.
const MAX_WORDS: usize = 12;

/// For each function: its name, its slot, and 1 if it returns a status.
pub fn tables(headers: &Headers) -> Result<String> {
    let code = headers.hsa_tables()?;
    let (file, mut text) = (syn::parse_file(&code)?, String::new());
    let size = pattern(r#""Size of (\w+)"\s*\]\s*\[[^\]]*-\s*(\d+)usize"#);
    let large: Vec<_> = size
        .captures_iter(&code)
        .filter(|found| found[2].parse().is_ok_and(|bytes: usize| bytes > 8))
        .map(|found| found[1].to_owned())
        .collect();
    for (name, table) in TABLES {
        let fields = file.items.iter().find_map(|item| match item {
            Item::Struct(found) if found.ident == table => Some(&found.fields),
            _ => None,
        });
        writeln!(text, "pub static {name}: &[(&str, Slot)] = &[")?;
        for (slot, field) in
            fields.with_context(|| format!("there is no {table}"))?.iter().skip(1).enumerate()
        {
            let field_name = field.ident.as_ref().context("a field has no name")?.to_string();
            let function = field_name.trim_end_matches("_fn");
            let signature = signature(&field.ty).with_context(|| format!("{function} is no function"))?;
            let result = match &signature.output {
                ReturnType::Type(_, result) => Some(&**result),
                ReturnType::Default => None,
            };
            ensure!(signature.inputs.len() <= MAX_WORDS, "{function} has too many arguments");
            for passed in signature.inputs.iter().map(|input| &input.ty).chain(result).filter_map(last_name) {
                if passed.starts_with('f') || large.contains(&resolve(&file, &passed)) {
                    bail!("{function} passes {passed}, which is not one integer word");
                }
            }
            let has_status = result.and_then(last_name).is_some_and(|result| result == "hsa_status_t");
            writeln!(text, "    (\"{function}\", at({slot}, {})),", u8::from(has_status))?;
        }
        text += "];\n";
    }

    text += "pub static STATUSES: &[(u32, &str)] = &[\n";
    for found in pattern(r"pub const (HSA_STATUS_\w+)\s*:\s*\w+\s*=\s*(\d+)").captures_iter(&code) {
        writeln!(text, "    ({}, \"{}\"),", &found[2], &found[1])?;
    }
    Ok(format!("use crate::table::{{Slot, at}};\n\n{text}];\n"))
}

/// Looks into `Option<unsafe extern "C" fn(…)>`.
fn signature(field: &Type) -> Option<&TypeBareFn> {
    let Type::Path(path) = field else { return None };
    let PathArguments::AngleBracketed(inside) = &path.path.segments.last()?.arguments else { return None };
    match inside.args.first()? {
        GenericArgument::Type(Type::BareFn(function)) => Some(function),
        _ => None,
    }
}

fn last_name(named: &Type) -> Option<String> {
    let Type::Path(path) = named else { return None };
    Some(path.path.segments.last()?.ident.to_string())
}

/// Follows aliases.
fn resolve(file: &syn::File, name: &str) -> String {
    let target = file.items.iter().find_map(|item| match item {
        Item::Type(alias) if alias.ident == name => last_name(&alias.ty),
        _ => None,
    });
    target.map_or_else(|| name.to_owned(), |target| resolve(file, &target))
}
