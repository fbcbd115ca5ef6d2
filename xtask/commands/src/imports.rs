//! Checks that imports point one way: between the product's crates, and between the layers of `bridge/src`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use rocm_otel_runtimes::tool;
use rocm_otel_runtimes::workspace::{self, cargo};
use serde_json::Value;

/// What each crate of the product may depend on, by folder. `*` stands for [`COMMON`].
const CRATES: &[(&str, &str)] = &[
    ("kernel-name", ""),
    ("preload", ""),
    ("model", "kernel-name"),
    ("hip-sys", "preload"),
    ("hsa-sys", "preload"),
    ("rccl-sys", "preload"),
    ("rocprofiler-sys", "preload"),
    ("config", "*"),
    ("last-launches", "*"),
    ("rocprofiler-tool", "*"),
    ("rocm-compat", "* config hip-sys hsa-sys rccl-sys rocprofiler-sys"),
    ("host", "* config"),
    ("control", "* config"),
    ("stacks", "* config"),
    ("analysis", "model"),
    ("pipeline", "model kernel-name config analysis"),
    ("export", "* config"),
    ("import", "* pipeline host config hip-sys"),
    ("report", "* analysis import last-launches"),
    (
        "bridge",
        "* config control export host last-launches pipeline rocm-compat stacks hip-sys hsa-sys rccl-sys \
         rocprofiler-sys",
    ),
    (
        "cli",
        "* config control export host import last-launches pipeline report rocm-compat hip-sys hsa-sys rccl-sys \
         rocprofiler-sys",
    ),
];
const COMMON: [&str; 3] = ["model", "kernel-name", "preload"];
/// The folders of crates that are not the product's.
const OTHER_FOLDERS: [&str; 5] = ["api", "benches", "examples", "tests", "xtask"];

/// The modules of `bridge/src`. One may import only itself and those of earlier lines. `*` stands for each child.
const LAYERS: &[&str] = &[
    "os",
    "channel",
    "context",
    "sampling",
    "state",
    "recorder",
    "domains::rccl",
    "domains::hip",
    "domains::hsa",
    "domains::roctx",
    "domains",
    "sources::source",
    "sources::*",
    "sources",
    "worker control",
    "lifecycle",
    "entry channel_tests",
];

pub fn check() -> Result<()> {
    let mut faults = crate_faults()?;
    layer_faults(&workspace::root().join("bridge/src"), &[], &mut faults)?;
    ensure!(faults.is_empty(), "see docs/contributing/architecture.md:\n{}", faults.join("\n"));
    Ok(())
}

fn crate_faults() -> Result<Vec<String>> {
    let metadata = tool::capture(cargo().args(["metadata", "--no-deps", "--format-version", "1"]))?;
    let (metadata, mut faults) = (serde_json::from_str::<Value>(&metadata)?, Vec::new());
    let name = |folder: &Path| folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let folder =
            package["manifest_path"].as_str().and_then(|it| Path::new(it).parent()).context("no folder")?;
        if OTHER_FOLDERS.iter().any(|other| folder.starts_with(workspace::root().join(other))) {
            continue;
        }
        let dependencies = package["dependencies"].as_array().into_iter().flatten();
        let paths = dependencies.filter(|it| it["kind"] != "dev").filter_map(|it| it["path"].as_str());
        faults.extend(paths.filter_map(|path| crate_fault(&name(folder), &name(Path::new(path)))));
    }
    Ok(faults)
}

fn crate_fault(user: &str, used: &str) -> Option<String> {
    let allowed = CRATES.iter().find(|(name, _)| *name == user).map_or("", |(_, allowed)| allowed);
    let is_allowed = allowed.split_whitespace().any(|it| it == used || (it == "*" && COMMON.contains(&used)));
    (!is_allowed).then(|| format!("the crate {user} may not depend on {used}"))
}

fn layer_faults(folder: &Path, module: &[String], faults: &mut Vec<String>) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let module = [module, &Vec::from_iter(Some(stem).filter(|it| it != "mod" && it != "lib"))].concat();
        if path.is_dir() {
            layer_faults(&path, &module, faults)?;
        } else if !module.is_empty() {
            let found = file_faults(&fs::read_to_string(&path)?, &module)?;
            faults.extend(found.into_iter().map(|fault| format!("{}: {fault}", path.display())));
        }
    }
    Ok(())
}

fn file_faults(text: &str, module: &[String]) -> Result<Vec<String>> {
    let (rank, own) = layer(module).with_context(|| format!("{} is in no layer", module.join("::")))?;
    let mut paths = Vec::new();
    find_paths(text.parse().map_err(|error| anyhow!("{error}"))?, module, &mut paths);
    let layers = paths.iter().filter_map(|path| layer(path));
    let upward = BTreeSet::from_iter(layers.filter(|(its_rank, its)| *its_rank >= rank && *its != own));
    Ok(upward.into_iter().map(|(_, its)| format!("{own} may not import {its}")).collect())
}

/// The line of [`LAYERS`] that a path leads into, and the module there.
fn layer(path: &[String]) -> Option<(usize, String)> {
    let is_child = |name: &String| {
        let child = workspace::root().join("bridge/src").join(&path[0]).join(name);
        child.is_dir() || child.with_extension("rs").exists()
    };
    let modules =
        LAYERS.iter().enumerate().flat_map(|(rank, line)| line.split(' ').map(move |it| (rank, it)));
    modules.into_iter().find_map(|(rank, module)| {
        let start = path.get(..module.split("::").count())?;
        let matches =
            module.split("::").zip(start).all(|(part, name)| part == name || (part == "*" && is_child(name)));
        matches.then(|| (rank, start.join("::")))
    })
}

/// Adds each path that begins with `crate`, `super` or `self`, in macros too, as seen from the crate's root.
fn find_paths(tokens: TokenStream, module: &[String], paths: &mut Vec<Vec<String>>) {
    let tokens = Vec::from_iter(tokens);
    let is_colon =
        |place: usize| matches!(tokens.get(place), Some(TokenTree::Punct(it)) if it.as_char() == ':');
    for (place, token) in tokens.iter().enumerate() {
        match (&tokens[..place], token) {
            ([.., keyword, name], TokenTree::Group(body)) if keyword.to_string() == "mod" => {
                find_paths(body.stream(), &[module, &[name.to_string()]].concat(), paths);
            }
            (_, TokenTree::Group(group)) => find_paths(group.stream(), module, paths),
            (_, TokenTree::Ident(word)) if ["crate", "super", "self"].iter().any(|it| word == it) => {
                let continues_a_path = place >= 2 && is_colon(place - 1) && is_colon(place - 2);
                if is_colon(place + 1) && is_colon(place + 2) && !continues_a_path {
                    follow(&tokens[place..], module.to_vec(), paths);
                }
            }
            _ => {}
        }
    }
}

fn follow(tokens: &[TokenTree], mut path: Vec<String>, paths: &mut Vec<Vec<String>>) {
    for token in tokens {
        match token {
            TokenTree::Ident(word) if word == "as" => break,
            TokenTree::Ident(word) if word == "crate" => path.clear(),
            TokenTree::Ident(word) if word == "super" => _ = path.pop(),
            TokenTree::Ident(word) if word == "self" => {}
            TokenTree::Ident(word) => path.push(word.to_string()),
            TokenTree::Punct(mark) if mark.as_char() == ':' => {}
            TokenTree::Group(list) if list.delimiter() == Delimiter::Brace => {
                let list = Vec::from_iter(list.stream());
                let items = list.split(|it| it.to_string() == ",").filter(|item| !item.is_empty());
                return items.for_each(|item| follow(item, path.clone(), paths));
            }
            _ => break,
        }
    }
    paths.push(path);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn faults(module: &str, text: &str) -> Vec<String> {
        file_faults(text, &Vec::from_iter(module.split("::").map(str::to_owned))).unwrap()
    }

    #[test]
    fn an_import_from_a_later_layer_or_another_source_is_found_however_it_is_written() {
        for (module, text, fault) in [
            ("os::guard", "use crate::state::Bridge;", "os may not import state"),
            ("context", "use crate::{os, recorder::{self, Thread}};", "context may not import recorder"),
            ("state::exit", "fn f() { m!(super::super::worker::run()) }", "state may not import worker"),
            ("domains::rccl", "use super::hip as it;", "domains::rccl may not import domains::hip"),
            ("sources::roctx", "use super::rccl::plugin;", "sources::roctx may not import sources::rccl"),
            ("sources::roctx", "use super::tick;", "sources::roctx may not import sources"),
            ("worker", "mod a { use super::super::control; }", "worker may not import control"),
        ] {
            assert_eq!(faults(module, text), [fault]);
        }
        let allowed = "use super::source::Source; use crate::{domains::roctx, os}; mod t { use super::*; }";
        assert_eq!(faults("sources::roctx", allowed), [""; 0]);
        assert!(file_faults("", &["unlisted".to_owned()]).is_err());
    }

    #[test]
    fn a_crate_may_use_only_what_its_line_names() {
        let pairs =
            [("export", "model"), ("export", "pipeline"), ("pipeline", "preload"), ("unlisted", "model")];
        assert_eq!(pairs.map(|(user, used)| crate_fault(user, used).is_some()), [false, true, true, true]);
    }
}
