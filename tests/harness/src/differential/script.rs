//! A program as a tree of operations, and as the text that `tests/programs/differential.c` runs.

use std::fmt::{self, Display};
use std::str::FromStr;

/// A line of a script.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Op {
    /// What it does.
    pub name: String,
    /// Its `key=value` words.
    pub arguments: Vec<(String, String)>,
    /// The lines between its braces, if it has any.
    pub body: Option<Vec<Op>>,
}

impl Op {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.into(), arguments: Vec::new(), body: None }
    }

    /// Sets an argument. The interpreter takes one that is left out for 0 or nothing, so those are left out.
    pub(super) fn with(mut self, key: &str, value: impl Display) -> Self {
        let value = value.to_string();
        match self.arguments.iter_mut().find(|(own, _)| own == key) {
            Some((_, own)) => *own = value,
            None => self.arguments.push((key.into(), value)),
        }
        self.arguments.retain(|(_, value)| !matches!(value.as_str(), "" | "0"));
        self
    }

    pub(super) fn around(self, body: Vec<Op>) -> Self {
        Self { body: Some(body), ..self }
    }

    /// An argument, which is empty if it is left out.
    pub fn text(&self, key: &str) -> &str {
        self.arguments.iter().find(|(own, _)| own == key).map_or("", |(_, value)| value)
    }

    /// An argument, which is 0 if it is left out.
    pub fn number(&self, key: &str) -> u64 {
        self.text(key).parse().unwrap_or(0)
    }

    fn write(&self, out: &mut fmt::Formatter, indent: usize) -> fmt::Result {
        write!(out, "{:indent$}{}", "", self.name)?;
        self.arguments.iter().try_for_each(|(key, value)| write!(out, " {key}={value}"))?;
        let Some(body) = &self.body else { return writeln!(out) };
        writeln!(out, " {{")?;
        body.iter().try_for_each(|op| op.write(out, indent + 2))?;
        writeln!(out, "{:indent$}}}", "")
    }
}

/// A whole program: a `machine` line, and a `thread` block for each thread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script(pub Vec<Op>);

impl Script {
    /// An argument of the `machine` line.
    pub fn machine(&self, key: &str) -> Option<u64> {
        self.0.iter().find(|op| op.name == "machine").map(|op| op.number(key)).filter(|&number| number != 0)
    }

    /// Every line, in the order of the text.
    pub fn ops(&self) -> Vec<&Op> {
        let (mut all, mut left) = (Vec::new(), self.0.iter().rev().collect::<Vec<_>>());
        while let Some(op) = left.pop() {
            all.push(op);
            left.extend(op.body.iter().flatten().rev());
        }
        all
    }
}

impl Display for Script {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().try_for_each(|op| op.write(out, 0))
    }
}

impl FromStr for Script {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (mut open, mut block) = (Vec::<(Op, Vec<Op>)>::new(), Vec::new());
        for (number, line) in (1..).zip(text.lines()) {
            let mut words: Vec<_> = line.split_whitespace().collect();
            let opens = words.pop_if(|word| *word == "{").is_some();
            match words[..] {
                [] => {}
                [name, ..] if name.starts_with('#') => {}
                ["}"] => {
                    let (op, outer) = open.pop().ok_or(format!("line {number} closes no block"))?;
                    let body = std::mem::replace(&mut block, outer);
                    block.push(op.around(body));
                }
                [name, ref arguments @ ..] => {
                    let op = arguments.iter().try_fold(Op::new(name), |op, word| {
                        let (key, value) =
                            word.split_once('=').ok_or(format!("line {number}: {word} is not KEY=VALUE"))?;
                        Ok::<_, String>(op.with(key, value))
                    })?;
                    if opens { open.push((op, std::mem::take(&mut block))) } else { block.push(op) }
                }
            }
        }
        open.last().map_or(Ok(Self(block)), |(op, _)| Err(format!("a `{}` block is not closed", op.name)))
    }
}
