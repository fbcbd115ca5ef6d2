//! What a check has found, and how that is shown.

use std::io;

use rocm_otel_report::text::Page;

use crate::console;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Fine,
    Note,
    /// Something may be missed, or go wrong.
    Warning,
    /// Tracing will not work.
    Problem,
}

#[derive(Debug)]
pub struct Finding {
    pub level: Level,
    pub text: String,
    /// What to do. Every warning and problem has some.
    pub advice: Option<String>,
}

impl Finding {
    pub fn fine(text: impl Into<String>) -> Self {
        Self { level: Level::Fine, text: text.into(), advice: None }
    }

    pub fn note(text: impl Into<String>) -> Self {
        Self { level: Level::Note, ..Self::fine(text) }
    }

    pub fn warning(text: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { level: Level::Warning, text: text.into(), advice: Some(advice.into()) }
    }

    pub fn problem(text: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { level: Level::Problem, ..Self::warning(text, advice) }
    }
}

/// The levels of what has been shown.
#[derive(Default)]
pub struct Findings(Vec<Level>);

impl Findings {
    /// Prints a section, unless it is empty.
    pub fn show(&mut self, heading: &str, findings: impl IntoIterator<Item = Finding>) -> anyhow::Result<()> {
        let (mut page, before) = (Page::for_stream(&io::stdout()), self.0.len());
        page.heading(heading);
        for Finding { level, text, advice } in findings {
            let label = match level {
                Level::Fine => "ok",
                Level::Note => "note",
                Level::Warning => "warning",
                Level::Problem => "PROBLEM",
            };
            page.line(&format!("{label:<8} {text}"));
            if let Some(advice) = advice {
                page.line(&format!("{:<8} {advice}", ""));
            }
            self.0.push(level);
        }
        if self.0.len() == before { Ok(()) } else { console::print(format!("\n{}", page.into_text())) }
    }

    pub fn has_problems(&self) -> bool {
        self.0.contains(&Level::Problem)
    }

    pub fn conclusion(&self) -> String {
        let count = |level, noun| match self.0.iter().filter(|shown| **shown == level).count() {
            0 => format!("no {noun}s"),
            1 => format!("1 {noun}"),
            many => format!("{many} {noun}s"),
        };
        format!("Found {} and {}.", count(Level::Problem, "problem"), count(Level::Warning, "warning"))
    }
}
