//! Reads the calling thread's Python frames, whether or not it holds the GIL.

mod code;
mod interpreter;
mod layout;
mod lines;

use self::code::Code;
pub use self::interpreter::{Reader, find, is_unknown};
use self::layout::{FrameKind, Layout, OWNED_BY_INTERPRETER};
use crate::hash;
use crate::raw::RawFrame;

/// A deeper stack keeps this many of its innermost frames.
const MAX_FRAMES: usize = 128;
/// From 3.14 the lowest bits of a frame's references are tags.
const TAGS: usize = 3;

/// # Safety
/// There must be a `T` at `address`.
#[inline(always)]
unsafe fn read<T: Copy>(address: usize) -> T {
    // SAFETY: the caller's promise.
    unsafe { (address as *const T).read() }
}

pub struct PythonFrame {
    code: usize,
    instruction: usize,
    /// An address within the native frame that evaluates it.
    position: usize,
}

/// The thread's frames when they were last read, the innermost first.
#[derive(Default)]
pub struct PythonStack {
    pub frames: Vec<PythonFrame>,
    pub hash: u64,
    is_truncated: bool,
}

impl PythonStack {
    #[inline]
    pub fn read(&mut self, reader: Option<&Reader>) -> &Self {
        self.frames.clear();
        (self.hash, self.is_truncated) = (0, false);
        if let Some(reader) = reader {
            // SAFETY: the state is this thread's, which runs no Python meanwhile, and the layout is its interpreter's.
            unsafe { self.walk(reader) };
        }
        self
    }

    unsafe fn walk(&mut self, reader: &Reader) {
        let (layout, state) = (&reader.interpreter.layout, reader.thread_state);
        // SAFETY: the caller's promise. Each frame links to a live one or to null, and holds an object.
        unsafe {
            let mut cframe = layout.cframe.map_or(0, |offset| read::<usize>(state + offset));
            let holder = if cframe == 0 || layout.frame_kind == FrameKind::Object { state } else { cframe };
            let (mut frame, mut placed) = (read::<usize>(holder + layout.current_frame), 0);
            while frame != 0 && !(self.is_truncated && placed == self.frames.len()) {
                let flag = read::<u8>(frame + layout.entry_flag);
                let (has_code, position) = match layout.frame_kind {
                    FrameKind::WithEntryFrame if flag >= OWNED_BY_INTERPRETER => (false, frame),
                    FrameKind::WithEntryFrame => (true, 0),
                    FrameKind::WithCFrame if flag == 0 => (true, 0),
                    FrameKind::WithCFrame | FrameKind::Object if cframe == 0 => (true, 0),
                    FrameKind::WithCFrame | FrameKind::Object => {
                        let outer = read(cframe + layout.cframe_previous);
                        (true, std::mem::replace(&mut cframe, outer))
                    }
                };
                if has_code {
                    self.push(frame, reader);
                }
                if position != 0 {
                    self.frames.iter_mut().skip(placed).for_each(|it| it.position = position);
                    placed = self.frames.len();
                }
                frame = read(frame + layout.previous);
            }
            self.is_truncated |= self.frames.len() == MAX_FRAMES && frame != 0;
        }
    }

    #[inline(always)]
    unsafe fn push(&mut self, frame: usize, Reader { interpreter, .. }: &Reader) {
        if self.frames.len() == MAX_FRAMES {
            self.is_truncated = true;
            return;
        }
        let layout = &interpreter.layout;
        // SAFETY: the caller's promise, and the object's type is checked.
        unsafe {
            let address = read::<usize>(frame + layout.code) & !TAGS;
            if address == 0 || read::<usize>(address + layout.header - 8) != interpreter.code_type {
                return;
            }
            let code = Code::at(address, layout);
            if code.first_line() != 0 {
                let instruction = instruction(frame, address, layout);
                self.hash = hash::add(self.hash, code.hash().wrapping_add(instruction as u64));
                self.frames.push(PythonFrame { code: address, instruction, position: usize::MAX });
            }
        }
    }

    /// The frames with their positions. The `reader` must be the one that they were read with.
    pub fn raw_frames(&self, reader: Option<&Reader>) -> impl Iterator<Item = (usize, RawFrame)> {
        let frames = self.frames.iter().filter_map(move |frame| {
            // SAFETY: the thread has run no Python since it read the frame, and the reader is still open.
            let code = unsafe { Code::at(frame.code, &reader?.interpreter.layout) };
            Some((frame.position, code.raw_frame(frame.instruction)))
        });
        frames.chain(
            self.frames.last().filter(|_| self.is_truncated).map(|it| (it.position, RawFrame::Truncated)),
        )
    }
}

/// The index of the instruction that `frame` is at.
#[inline(always)]
unsafe fn instruction(frame: usize, code: usize, layout: &Layout) -> usize {
    // SAFETY: the caller's promise. A frame's index is within its code's array of copies, which begins with its size.
    unsafe {
        if layout.frame_kind == FrameKind::Object {
            return usize::try_from(read::<i32>(frame + layout.instruction)).unwrap_or(0);
        }
        let copy = layout.thread_local_bytecode.map(|(index, copies)| (read::<u32>(frame + index), copies));
        let start = match copy {
            Some((index @ 1.., copies)) => {
                read(read::<usize>(code + layout.header + copies) + 8 * (1 + index as usize))
            }
            _ => code + layout.header + layout.bytecode,
        };
        read::<usize>(frame + layout.instruction).saturating_sub(start) / 2
    }
}
