//! Searches an object's variables.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Object;
use super::walk::select;

impl Object {
    /// The one word of its writable segments that holds `value`, if there is exactly one. The object must be pinned.
    pub fn variable_holding(&self, value: usize) -> Option<&'static AtomicUsize> {
        let writable = RefCell::new(Vec::new());
        select(|image| {
            if image.segments().eq(self.segments.iter().cloned()) {
                let loaded = image.headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
                let segments = loaded.zip(image.segments()).filter(|(it, _)| it.p_flags & libc::PF_W != 0);
                writable.replace(segments.map(|(_, segment)| segment).collect());
            }
            false
        });
        let step = size_of::<usize>();
        let addresses = writable.take().into_iter().flat_map(|segment| {
            (segment.start.next_multiple_of(step)..=segment.end.saturating_sub(step)).step_by(step)
        });
        // SAFETY: each is an aligned word of a segment that stays mapped.
        let words = addresses.map(|address| unsafe { AtomicUsize::from_ptr(address as *mut usize) });
        let mut holders = words.filter(|word| word.load(Relaxed) == value);
        holders.next().filter(|_| holders.next().is_none())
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
