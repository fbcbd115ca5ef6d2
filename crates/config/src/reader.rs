//! Looks variables up in order of precedence, and collects their problems.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::lists::{List, Pairs};
use crate::{Invalid, Problem, quantity, var};

pub(crate) struct Reader<'a> {
    pub(crate) lookup: &'a dyn Fn(&str) -> Option<OsString>,
    pub(crate) problems: Vec<Problem>,
}

/// Standard variables in order of precedence: the `ROCM_` twins of all, then the variables themselves.
pub(crate) fn standard(names: &[&str]) -> Vec<String> {
    let twins = names.iter().map(|name| format!("ROCM_{name}"));
    twins.chain(names.iter().map(|name| (*name).to_owned())).collect()
}

impl Reader<'_> {
    /// Keeps only the first problem of a variable, which may be read once for each signal.
    pub(crate) fn report(&mut self, name: &str, cause: Invalid) {
        if self.problems.iter().all(|problem| problem.subject() != name) {
            self.problems.push(Problem::new(name, cause));
        }
    }

    /// The value of one variable. An empty or bad one counts as unset.
    pub(crate) fn one<T>(&mut self, name: &str, parse: impl Fn(&str) -> Result<T, Invalid>) -> Option<T> {
        let value = (self.lookup)(name)?;
        let parsed = match value.to_str().map(str::trim) {
            Some("") => return None,
            Some(text) => parse(text),
            None => Err(Invalid::new("the value is not UTF-8")),
        };
        parsed.map_err(|cause| self.report(name, cause)).ok()
    }

    /// The first good value. Variables after it are not looked at, so a twin silences a problem.
    pub(crate) fn first<T>(
        &mut self,
        names: &[String],
        parse: impl Fn(&str) -> Result<T, Invalid>,
    ) -> Option<T> {
        names.iter().find_map(|name| self.one(name, &parse))
    }

    /// The value of a standard variable or its twin.
    pub(crate) fn standard<T>(
        &mut self,
        name: &str,
        parse: impl Fn(&str) -> Result<T, Invalid>,
    ) -> Option<T> {
        self.first(&standard(&[name]), parse)
    }

    /// The entries of a list. One bad entry discards all of one of rocm-otel's own variables. A shared variable
    /// keeps its good entries, since the application's SDK may accept it as it is.
    pub(crate) fn list(&mut self, name: &str, parse: impl Fn(&str) -> List) -> Option<Pairs> {
        let List { entries, error } = self.one(name, |text| Ok(parse(text)))?;
        let Some(error) = error else { return Some(entries) };
        self.report(name, error);
        Some(entries).filter(|entries| !entries.is_empty() && !var::is_own(name))
    }

    /// A limit of at least `min` from the first of `names` or their twins. A limit that suits the application's
    /// spans would cut those of GPU work, so a shared one counts as at least `floor`.
    pub(crate) fn limit(&mut self, names: &[&str], min: u64, floor: usize) -> Option<usize> {
        standard(names).iter().find_map(|name| {
            let limit = self.one(name, |text| quantity::limit(text, min))?;
            if var::is_own(name) || limit >= floor {
                return Some(limit);
            }
            self.report(name, Invalid::remark(format!("only ROCM_{name} takes rocm-otel's below {floor}")));
            Some(floor)
        })
    }

    /// Whether a variable has a value, good or bad.
    pub(crate) fn is_set(&self, name: &str) -> bool {
        (self.lookup)(name).is_some_and(|value| !value.as_encoded_bytes().trim_ascii().is_empty())
    }

    /// A path need not be UTF-8, and its spaces count.
    pub(crate) fn path(&self, name: &str) -> Option<PathBuf> {
        (self.lookup)(name).filter(|value| !value.is_empty()).map(PathBuf::from)
    }
}
