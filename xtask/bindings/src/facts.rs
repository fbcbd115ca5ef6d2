//! Reduces generated code to named sizes, offsets and values, so that releases can be compared whatever
//! their spelling.

use std::collections::BTreeMap;

use regex::Regex;

pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are literals")
}

/// The facts that `code` states. Those about a traced function are named `function.argument`.
pub fn of(code: &str) -> BTreeMap<String, String> {
    let mut facts = BTreeMap::new();
    let assertion = pattern(r#"\[\s*"([^"]+)"\s*\]\s*\[[^\]]*-\s*(\d+)usize\s*\]"#);
    let constant = pattern(r"(?m)^pub const (\w+): [\w:]+ =\s+(\d+);");
    for found in assertion.captures_iter(code).chain(constant.captures_iter(code)) {
        facts.insert(found[1].to_owned(), found[2].to_owned());
    }
    let field = pattern(r"(\w+): Field<(.*?)> = at\(([\d, ]+)\)");
    for module in pattern(r"(?m)^pub mod (\w+) (.*)").captures_iter(code) {
        for found in field.captures_iter(&module[2]) {
            facts.insert(format!("{}.{}", &module[1], &found[1]), format!("{} at {}", &found[2], &found[3]));
        }
    }
    let row = pattern(r#"\("(\w+)", at\(([\d, ]+)\)\)"#);
    for table in pattern(r"pub static (\w+):[^=]*=([^;]*);").captures_iter(code) {
        for found in row.captures_iter(&table[2]) {
            facts.insert(format!("{}.{}", &found[1], &table[1]), found[2].to_owned());
        }
    }
    facts
}

/// The traced function that a fact is about.
pub fn function(fact: &str) -> Option<&str> {
    fact.split_once('.').map(|(function, _)| function)
}
