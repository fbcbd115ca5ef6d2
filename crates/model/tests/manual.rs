//! The manual has every name of an attribute or a metric that the code exports, and no other.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use rocm_otel_model::SpanType;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// The text of each file with this extension, at any depth, but for tests.
fn texts(folder: &Path, extension: &str) -> Vec<String> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: std::path::PathBuf| match path.extension() {
        None if path.is_dir() && !path.ends_with("tests") => texts(&path, extension),
        Some(its) if its == extension => vec![fs::read_to_string(path).unwrap()],
        _ => Vec::new(),
    };
    paths.flat_map(read).collect()
}

fn is_name(text: &str) -> bool {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_lowercase() || b"._".contains(&byte));
    is_plain && !text.ends_with('.') && ["rocm.", "hw.", "otel."].iter().any(|it| text.starts_with(it))
}

fn in_code() -> BTreeSet<String> {
    let sources = ["bridge", "crates"].into_iter().flat_map(|folder| texts(&root().join(folder), "rs"));
    let names = |source: String| {
        let product = source.split("#[cfg(test)]").next().unwrap();
        product.split('"').filter(|it| is_name(it)).map(str::to_owned).collect::<Vec<_>>()
    };
    sources.flat_map(names).collect()
}

/// Each name in backticks. One that is given as `.last` after another stands for any one of several. A table
/// may have the start of its names in its first heading.
fn in_manual() -> Vec<Vec<String>> {
    let (mut names, mut prefix) = (Vec::new(), None);
    for line in texts(&root().join("docs"), "md").iter().flat_map(|page| page.lines()) {
        let mut previous = "";
        let first_cell = line.strip_prefix('|').and_then(|row| row.split('|').next());
        prefix = prefix.filter(|_| first_cell.is_some());
        for quoted in first_cell.unwrap_or_default().split('`').skip(1).step_by(2) {
            match prefix {
                Some(prefix) => names.push(vec![format!("{prefix}{quoted}")]),
                None => prefix = (quoted.starts_with("rocm.") && quoted.ends_with('.')).then_some(quoted),
            }
        }
        for quoted in line.split('`').skip(1).step_by(2).filter_map(|it| it.split('=').next()) {
            if is_name(quoted) {
                names.push(vec![quoted.to_owned()]);
                previous = quoted;
            } else if quoted.starts_with('.') && is_name(&format!("{previous}{quoted}")) {
                let stems = previous.match_indices('.').map(|(end, _)| &previous[..end]).chain([previous]);
                names.push(stems.map(|stem| format!("{stem}{quoted}")).collect());
            }
        }
    }
    names
}

#[test]
fn every_name_in_the_code_is_in_the_manual() {
    let (code, manual) = (in_code(), in_manual().into_iter().flatten().collect());
    assert!(code.len() > 100);
    assert_eq!(code.difference(&manual).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_name_in_the_manual_is_in_the_code() {
    let code = in_code();
    let unknown: Vec<_> =
        in_manual().into_iter().filter(|names| !names.iter().any(|it| code.contains(it))).collect();
    assert!(unknown.is_empty(), "{unknown:?}");
}

#[test]
fn every_type_of_span_is_in_the_manual() {
    let page = fs::read_to_string(root().join("docs/spans.md")).unwrap();
    for span_type in SpanType::ALL {
        assert!(page.contains(&format!("`{}`", span_type.as_str())), "{span_type:?}");
    }
}
