//! Unwinds the calling thread's native stack by its objects' `.eh_frame`, so that it needs no frame pointers.

mod objects;

use std::arch::asm;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Unwinder};

pub use self::objects::find;
use self::objects::{FoundObject, LoadedObject};
use crate::hash;
use crate::raw::RawFrame;

/// A deeper stack keeps this many of its innermost frames.
const MAX_FRAMES: usize = 256;
/// Frames that are left out are unwound too. Python 3.10 has several for each of its own.
const MAX_STEPS: usize = 4 * MAX_FRAMES;
/// A thread with less of its stack left is not unwound. Reading an unwind table takes up to half of this.
const MIN_FREE_STACK: usize = 48 << 10;
/// A stack without a limit is reported to reach down to the next mapping, and others may have come between since.
const MAX_STACK: usize = 1 << 30;
/// Each of the unwinder's caches holds 509 rules, which is too few for PyTorch.
const CACHES: usize = 4;

/// When an object's frames are left out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hidden {
    Never,
    /// This library.
    Always,
    /// HIP, and what stands between it and this library.
    WhileInnermost,
    /// The interpreter, when the frames that it evaluates stand in its place.
    BesidePython,
}

impl Hidden {
    fn of(object: &LoadedObject) -> Self {
        const TRACED: [&str; 4] = ["libamdhip64", "librocprofiler-", "libhsa-runtime64", "librocm_otel_sdk"];
        let name = object.file.name.as_str();
        if object.addresses.contains(&(Self::of as *const ()).addr()) {
            Self::Always
        } else if TRACED.iter().any(|it| name.starts_with(it)) {
            Self::WhileInnermost
        } else if is_interpreter(name) {
            Self::BesidePython
        } else {
            Self::Never
        }
    }
}

/// Whether the object with this file name is Python, or its means of calling C.
pub fn is_interpreter(name: &str) -> bool {
    name.strip_prefix("python").is_some_and(|version| version.chars().all(|c| "0123456789.dt".contains(c)))
        || ["libpython3", "libffi", "_ctypes."].iter().any(|it| name.starts_with(it))
}

struct KnownObject {
    object: LoadedObject,
    hidden: Hidden,
    /// The last walk in which it was found to be loaded.
    walk: u64,
}

pub struct NativeFrame {
    /// Within the call instruction.
    pub address: usize,
    pub stack_pointer: usize,
    /// Stands for its object and its address there.
    pub hash: u64,
}

/// The thread's frames when they were last walked, the innermost first.
#[derive(Default)]
pub struct NativeWalker {
    pub frames: Vec<NativeFrame>,
    pub hash: u64,
    is_truncated: bool,
    walks: u64,
    stack: Option<Range<usize>>,
    /// Ordered by address.
    objects: Vec<KnownObject>,
    unwinder: UnwinderX86_64<&'static [u8]>,
    caches: [Option<CacheX86_64>; CACHES],
}

impl NativeWalker {
    /// Leaves no frames.
    #[inline]
    pub fn skip(&mut self) -> &Self {
        self.frames.clear();
        (self.hash, self.is_truncated) = (0, false);
        self
    }

    /// Only within the thread's own stack is it known how much is left and what can be read, so a coroutine's stack or
    /// a signal stack has no frames.
    pub fn walk(&mut self, has_python: bool) -> &Self {
        self.skip();
        if objects::can_be_found() {
            let stack = self.stack.get_or_insert_with(|| thread_stack().unwrap_or_default()).clone();
            if (stack.start + MIN_FREE_STACK..stack.end).contains(&stack_pointer()) {
                self.unwind(stack.end, has_python);
            }
        }
        self
    }

    #[inline(never)]
    fn unwind(&mut self, top: usize, has_python: bool) {
        let (ip, sp, bp): (u64, u64, u64);
        // SAFETY: it only copies registers.
        unsafe {
            asm!("lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp", out("rax") ip, out("rcx") sp, out("rdx") bp,
                options(nomem, nostack, preserves_flags));
        }
        let mut read_stack = |address: u64| match address >= sp && address <= top as u64 - 8 {
            // SAFETY: the stack is mapped from this frame to its top.
            true => Ok(unsafe { (address as *const u64).read_unaligned() }),
            false => Err(()),
        };
        let (mut registers, mut frame) =
            (UnwindRegsX86_64::new(ip, sp, bp), FrameAddress::InstructionPointer(ip));
        let mut index = 0;
        self.walks += 1;
        for _ in 0..MAX_STEPS {
            let address = frame.address_for_lookup() as usize;
            let known = self.check_object(address, &mut index);
            let (hidden, identity) =
                known.map_or((Hidden::Never, 0), |KnownObject { object, hidden, .. }| {
                    (*hidden, object.hash.wrapping_add(address.wrapping_sub(object.base) as u64))
                });
            let is_shown = match hidden {
                Hidden::Never => true,
                Hidden::Always => false,
                Hidden::WhileInnermost => !self.frames.is_empty(),
                Hidden::BesidePython => !has_python,
            };
            if is_shown {
                if self.frames.len() == MAX_FRAMES {
                    break;
                }
                self.hash = hash::add(self.hash, identity);
                self.frames.push(NativeFrame {
                    address,
                    stack_pointer: registers.sp() as usize,
                    hash: identity,
                });
            }
            let Some(cache) = self.caches.get_mut((address >> 4) % CACHES) else { return };
            let cache = if let Some(cache) = cache { cache } else { new_cache(cache) };
            let next = self.unwinder.unwind_frame(frame, &mut registers, cache, &mut read_stack);
            let Some(next) = next.ok().flatten().and_then(FrameAddress::from_return_address) else { return };
            frame = next;
        }
        self.frames.push(NativeFrame { address: 0, stack_pointer: registers.sp() as usize, hash: 0 });
        self.is_truncated = true;
    }

    /// The object at `address`, of which the unwinder then has the current tables. `index` is where the last was.
    #[inline(always)]
    fn check_object(&mut self, address: usize, index: &mut usize) -> Option<&KnownObject> {
        let holds = |known: &&KnownObject| known.object.addresses.contains(&address);
        if self.objects.get(*index).filter(holds).is_none() {
            *index = self.position(address);
        }
        if self.objects.get(*index).filter(holds).is_none_or(|known| known.walk != self.walks) {
            *index = self.find_object(address, *index)?;
        }
        self.objects.get(*index)
    }

    #[inline]
    fn position(&self, address: usize) -> usize {
        self.objects.partition_point(|known| known.object.addresses.end <= address)
    }

    fn find_object(&mut self, address: usize, index: usize) -> Option<usize> {
        // SAFETY: the object has a frame on this thread's stack.
        let found = unsafe { FoundObject::at(address) };
        if let (Some(found), Some(known)) = (&found, self.objects.get_mut(index))
            && known.object.is(found)
        {
            known.walk = self.walks;
            return Some(index);
        }
        self.replace_objects(address, found)
    }

    /// Forgets the objects that have been unloaded from where `found` is.
    #[cold]
    #[inline(never)]
    fn replace_objects(&mut self, address: usize, found: Option<FoundObject>) -> Option<usize> {
        let place = found.as_ref().map_or(address..address + 1, FoundObject::addresses);
        let overlaps = |it: &mut KnownObject| {
            it.object.addresses.start < place.end && place.start < it.object.addresses.end
        };
        for unloaded in self.objects.extract_if(.., overlaps) {
            self.unwinder.remove_module(unloaded.object.addresses.start as u64);
        }
        let ((object, module), index) = (LoadedObject::of(&found?), self.position(address));
        self.unwinder.add_module(module);
        self.objects.insert(index, KnownObject { hidden: Hidden::of(&object), object, walk: self.walks });
        Some(index)
    }

    /// The frames with their positions on the stack.
    pub fn raw_frames(&self) -> impl Iterator<Item = (usize, RawFrame)> {
        self.frames.iter().map(|&NativeFrame { address, stack_pointer, .. }| {
            let object = self.objects.get(self.position(address)).map(|known| &known.object);
            let frame = match object.filter(|object| object.addresses.contains(&address)) {
                Some(object) => {
                    RawFrame::Native(Arc::clone(&object.file), address.wrapping_sub(object.base) as u64)
                }
                None if address == 0 && self.is_truncated => RawFrame::Truncated,
                None => RawFrame::Generated,
            };
            (stack_pointer, frame)
        })
    }
}

/// It is built on the stack, which the frame of every walk should not have to make room for.
#[cold]
#[inline(never)]
fn new_cache(place: &mut Option<CacheX86_64>) -> &mut CacheX86_64 {
    place.insert(CacheX86_64::new())
}

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only copies a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// For the main thread glibc reads `/proc`, so this is asked once.
#[cold]
fn thread_stack() -> Option<Range<usize>> {
    let (mut attributes, mut start, mut size) = (MaybeUninit::uninit(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read and destroyed only once they have been made.
    rocm_otel_preload::uncancellable(|| unsafe {
        (libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) == 0).then_some(())?;
        libc::pthread_attr_getstack(attributes.as_ptr(), &mut start, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        let end = start.addr() + size;
        Some(end - size.min(MAX_STACK)..end)
    })
}
