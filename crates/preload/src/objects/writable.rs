//! Searches an object's variables.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{PF_R, PF_W, PF_X, PT_GNU_RELRO, PT_LOAD};

use super::Object;

impl Object {
    /// The addresses of its code.
    pub fn code(&self) -> Vec<Range<usize>> {
        self.read_image(|image| Some(image.ranges_with(PT_LOAD, PF_X).collect())).unwrap_or_default()
    }

    /// The words of each segment that are still writable after relocation. The object must stay loaded.
    pub fn variables(&self) -> Vec<&'static [AtomicUsize]> {
        self.writable_from(
            self.read_image(|image| image.ranges(PT_GNU_RELRO).map(|it| it.end).max()).unwrap_or(0),
        )
    }

    /// The one word of its writable segments that holds `value`, if there is exactly one. The object must be pinned.
    pub fn variable_holding(&self, value: usize) -> Option<&'static AtomicUsize> {
        let mut holders =
            self.writable_from(0).into_iter().flatten().filter(|word| word.load(Relaxed) == value);
        holders.next().filter(|_| holders.next().is_none())
    }

    fn writable_from(&self, first: usize) -> Vec<&'static [AtomicUsize]> {
        let words = |segment: Range<usize>| {
            let start = segment.start.max(first).next_multiple_of(size_of::<usize>());
            let count = segment.end.saturating_sub(start) / size_of::<usize>();
            // SAFETY: these are aligned words of a segment that stays mapped, and they are only used atomically.
            unsafe { std::slice::from_raw_parts(start as *const AtomicUsize, count) }
        };
        self.read_image(|image| Some(image.ranges_with(PT_LOAD, PF_R | PF_W).map(words).collect()))
            .unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_found_only_while_no_other_has_its_value() {
        static WORDS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
        let (program, value) =
            (Object::containing((&raw const WORDS).cast()).unwrap(), 0x5eed_0123_4567_89ab);
        assert!(program.variable_holding(value).is_none());
        WORDS[1].store(value, Relaxed);
        assert_eq!(program.variable_holding(value).map(AtomicUsize::as_ptr), Some(WORDS[1].as_ptr()));
        WORDS[0].store(value, Relaxed);
        assert!(program.variable_holding(value).is_none());
    }
}
