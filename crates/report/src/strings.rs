//! Stores each distinct text once.

use indexmap::IndexSet;

/// Gives each distinct text a number. That of the empty text is 0.
pub struct Strings(IndexSet<Box<str>>);

impl Default for Strings {
    fn default() -> Self {
        Self(IndexSet::from(["".into()]))
    }
}

impl Strings {
    pub fn number(&mut self, text: &str) -> u32 {
        // Most attributes are absent from most spans, so this saves most look-ups.
        if text.is_empty() {
            return 0;
        }
        self.0.get_index_of(text).unwrap_or_else(|| self.0.insert_full(text.into()).0) as u32
    }

    pub fn text(&self, number: u32) -> &str {
        &self.0[number as usize]
    }

    /// The texts, in the order of their numbers.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|text| &**text)
    }
}
