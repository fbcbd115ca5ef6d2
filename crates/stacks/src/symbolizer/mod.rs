//! Gives the frames of new stacks their names, and chooses each stack's code location and operator.

mod origin;
mod symbols;

use std::path::Path;
use std::sync::Arc;
use std::{env, fs};

use rocm_otel_kernel_name::{cut_end, qualified_name, sanitize};
use rocm_otel_model::{Frame, FrameType, ResolvedStack};
use rustc_hash::FxHashMap;

use self::origin::{Origin, Paths};
use self::symbols::Symbol;
use crate::raw::{ObjectFile, RawFrame};

const MAX_TEXT_BYTES: usize = 256;
/// What a frame takes besides its texts.
const FRAME_BYTES: usize = 160;
/// Autograd runs each backward operator within one that has this before the same name.
const AUTOGRAD_PREFIX: &str = "autograd::engine::evaluate_function: ";
/// The C library's frames at the root of every stack.
const START_UP: [&str; 6] =
    ["_start", "__libc_start_main", "__libc_start_call_main", "start_thread", "clone", "clone3"];

type NamedFrame = (Arc<Frame>, Origin);

pub struct Symbolizer {
    paths: Paths,
    /// A native frame stands for several if functions were inlined.
    frames: FxHashMap<RawFrame, Vec<NamedFrame>>,
    bytes: usize,
}

impl Symbolizer {
    pub fn new() -> Self {
        Self { paths: Paths::new(env::current_dir().ok()), frames: FxHashMap::default(), bytes: 0 }
    }

    /// The memory of the frames that it has named since it was cleared.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn clear(&mut self) {
        (self.frames, self.bytes) = Default::default();
    }

    /// Names the new native frames among `frames`, reading each object's file once.
    pub fn read_symbols<'a>(&mut self, frames: impl Iterator<Item = &'a RawFrame>) {
        let mut wanted = FxHashMap::<&Arc<ObjectFile>, Vec<u64>>::default();
        for frame in frames.filter(|frame| !self.frames.contains_key(frame)) {
            if let RawFrame::Native(object, address) = frame {
                wanted.entry(object).or_default().push(*address);
            }
        }
        for (object, mut addresses) in wanted {
            addresses.sort_unstable();
            addresses.dedup();
            let origin = origin::of_object(
                &fs::canonicalize(&object.path).unwrap_or_else(|_| object.name.clone().into()),
            );
            // The debug information of runtimes is large, and their lines are of little use.
            let mut found =
                symbols::look_up(object, &addresses, origin > Origin::Runtime).into_iter().flatten();
            for address in addresses {
                let symbols = found.next().unwrap_or_else(|| vec![Symbol::default()]);
                let frames =
                    symbols.iter().map(|it| self.native_frame(it, (object, address), origin)).collect();
                self.insert(RawFrame::Native(Arc::clone(object), address), frames);
            }
        }
    }

    /// A frame without a name can be looked up later by its object and address, and is never a location.
    fn native_frame(
        &self,
        symbol: &Symbol,
        (object, address): (&ObjectFile, u64),
        origin: Origin,
    ) -> NamedFrame {
        let (function, origin) = match rustc_demangle::try_demangle(&symbol.name) {
            _ if symbol.name.is_empty() => (format!("{}+{address:#x}", object.name), Origin::Runtime),
            Ok(rust) => (format!("{rust:#}"), origin),
            Err(_) => (qualified_name(&symbol.name), origin),
        };
        let file = self.paths.native(&symbol.file, &symbol.build_folder);
        let origin = origin.min(origin::of_function(&function, &symbol.file));
        (frame(FrameType::Native, function.as_bytes(), &file, symbol.line), origin)
    }

    fn insert(&mut self, raw: RawFrame, frames: Vec<NamedFrame>) -> &[NamedFrame] {
        self.bytes += raw.bytes();
        self.bytes +=
            frames.iter().map(|(it, _)| FRAME_BYTES + it.function.len() + it.file.len()).sum::<usize>();
        self.frames.entry(raw).insert_entry(frames).into_mut()
    }

    fn name(&mut self, raw: RawFrame) -> Vec<NamedFrame> {
        if let Some(known) = self.frames.get(&raw) {
            return known.clone();
        }
        let plain = |frame_type, name: &[u8]| (frame(frame_type, name, Path::new(""), 0), Origin::Runtime);
        let named = match &raw {
            RawFrame::Python { function, file, line } => {
                let (origin, file) = self.paths.python(file);
                (frame(FrameType::Python, function.as_bytes(), &file, *line), origin)
            }
            RawFrame::Operator(name) => {
                plain(FrameType::Operator, name.strip_prefix(AUTOGRAD_PREFIX.as_bytes()).unwrap_or(name))
            }
            RawFrame::Range(name) => plain(FrameType::Range, if name.is_empty() { b"range" } else { name }),
            RawFrame::Native(..) | RawFrame::Generated => plain(FrameType::Native, b"[unknown]"),
            RawFrame::Truncated => plain(FrameType::Native, b"[truncated]"),
        };
        self.insert(raw, vec![named]).to_vec()
    }

    /// Call [`Symbolizer::read_symbols`] for the frames first.
    pub fn resolve(&mut self, raw: Vec<RawFrame>) -> ResolvedStack {
        let mut frames: Vec<_> = raw.into_iter().flat_map(|it| self.name(it)).collect();
        while frames.pop_if(|(it, _)| is_start_up(it)).is_some() {}
        // Of autograd's two operators with one name, the outer also covers the sums of gradients.
        let mut outer = None;
        frames.reverse();
        frames.retain(|(it, _)| {
            it.frame_type != FrameType::Operator || outer.replace(Arc::clone(it)).as_ref() != Some(it)
        });
        // Of equal frames this gives the last, which is now the innermost.
        let location =
            frames.iter().filter(|(_, origin)| *origin > Origin::Runtime).max_by_key(|(_, origin)| *origin);
        let location = location.map(|(frame, _)| Arc::clone(frame));
        let frames: Vec<_> = frames.into_iter().rev().map(|(frame, _)| frame).collect();
        ResolvedStack { operator: called_operator(&frames).cloned(), location, frames }
    }
}

fn frame(frame_type: FrameType, function: &[u8], file: &Path, line: u32) -> Arc<Frame> {
    let text = |bytes| cut_end(&sanitize(bytes), MAX_TEXT_BYTES).into_owned();
    Arc::new(Frame {
        frame_type,
        function: text(function),
        file: text(file.as_os_str().as_encoded_bytes()),
        line,
    })
}

fn is_start_up(frame: &Frame) -> bool {
    frame.frame_type == FrameType::Native
        && (START_UP.contains(&frame.function.as_str()) || frame.function.starts_with("libc.so.6+"))
}

/// Operators call others, as `aten::linear` calls `aten::addmm`. This is the one that Python or autograd has called.
fn called_operator(frames: &[Arc<Frame>]) -> Option<&Arc<Frame>> {
    let is_operator = |frame: &&Arc<Frame>| frame.frame_type == FrameType::Operator;
    let from_innermost = frames.iter().skip_while(|frame| !is_operator(frame));
    from_innermost.take_while(|frame| frame.frame_type != FrameType::Python).filter(is_operator).last()
}
