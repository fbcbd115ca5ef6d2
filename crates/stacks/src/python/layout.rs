//! Where each release of CPython keeps what a stack is read from, on x86-64. None of it is a stable ABI.

/// How the frames of a thread are found, and where on the native stack each is being evaluated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FrameKind {
    /// 3.10: frame objects, each with a `CFrame` on the native stack.
    Object,
    /// 3.11: a `_PyCFrame` on the native stack for each frame that `is_entry`.
    WithCFrame,
    /// From 3.12: an entry frame on the native stack precedes the frames that one call of the interpreter evaluates.
    WithEntryFrame,
}

/// Offsets in bytes. Those within objects count from the end of the object's header.
#[derive(Clone, Copy)]
pub struct Layout {
    pub frame_kind: FrameKind,
    /// The size of `PyObject`, which ends with `ob_type`.
    pub header: usize,
    /// `cframe` in the thread state, if it has one.
    pub cframe: Option<usize>,
    pub cframe_previous: usize,
    /// In the `cframe` on 3.11 and 3.12, and otherwise in the thread state.
    pub current_frame: usize,
    pub previous: usize,
    pub code: usize,
    /// `f_lasti`, `prev_instr` or `instr_ptr`.
    pub instruction: usize,
    /// `is_entry` or `owner`.
    pub entry_flag: usize,
    /// A frame's `tlbc_index`, and the code's `co_tlbc`, where threads have their own copies of the bytecode.
    pub thread_local_bytecode: Option<(usize, usize)>,
    pub filename: usize,
    pub name: usize,
    /// On 3.10 this is the name too.
    pub qualified_name: usize,
    pub line_table: usize,
    pub first_line: usize,
    /// `co_code_adaptive`, which 3.10 lacks.
    pub bytecode: usize,
    /// The lowest bit of `kind` in a string's state. `compact` and `ascii` follow its three bits.
    pub kind_shift: u32,
    /// Where the characters of a compact string begin, if they are ASCII and if not.
    pub characters: (usize, usize),
}

/// `ob_size` of bytes and of types, and `length` of a string.
pub const LENGTH: usize = 0;
pub const STRING_HASH: usize = 8;
pub const STRING_STATE: usize = 16;
pub const BYTES_DATA: usize = 16;
pub const TYPE_BASIC_SIZE: usize = 16;
/// The lowest `owner` of a frame that runs no code of the program's.
pub const OWNED_BY_INTERPRETER: u8 = 3;
pub const HEADER: usize = 16;
pub const FREE_THREADED_HEADER: usize = 32;

const PYTHON_3_10: Layout = Layout {
    frame_kind: FrameKind::Object,
    header: HEADER,
    cframe: Some(48),
    cframe_previous: 8,
    current_frame: 24,
    previous: 24,
    code: 32,
    instruction: 96,
    entry_flag: 0,
    thread_local_bytecode: None,
    filename: 88,
    name: 96,
    qualified_name: 96,
    line_table: 104,
    first_line: 24,
    bytecode: 0,
    kind_shift: 2,
    characters: (32, 56),
};

const PYTHON_3_11: Layout = Layout {
    frame_kind: FrameKind::WithCFrame,
    cframe: Some(56),
    cframe_previous: 16,
    current_frame: 8,
    previous: 48,
    instruction: 56,
    entry_flag: 68,
    filename: 96,
    name: 104,
    qualified_name: 112,
    line_table: 120,
    first_line: 56,
    bytecode: 168,
    ..PYTHON_3_10
};

const PYTHON_3_12: Layout = Layout {
    frame_kind: FrameKind::WithEntryFrame,
    current_frame: 0,
    previous: 8,
    code: 0,
    entry_flag: 70,
    first_line: 52,
    bytecode: 176,
    characters: (24, 40),
    ..PYTHON_3_11
};

const PYTHON_3_13: Layout = Layout { cframe: None, current_frame: 72, bytecode: 184, ..PYTHON_3_12 };
const PYTHON_3_14: Layout = Layout { entry_flag: 74, bytecode: 192, ..PYTHON_3_13 };

impl Layout {
    /// The layout of Python 3.`minor`, in a build whose objects have this `header`.
    pub fn of(minor: u32, header: usize) -> Option<Self> {
        Some(match (minor, header) {
            (10, HEADER) => PYTHON_3_10,
            (11, HEADER) => PYTHON_3_11,
            (12, HEADER) => PYTHON_3_12,
            (13, _) => Self { header, ..PYTHON_3_13 },
            (14 | 15, HEADER) => PYTHON_3_14,
            (14, _) => Self {
                header,
                entry_flag: 78,
                thread_local_bytecode: Some((72, 192)),
                bytecode: 200,
                kind_shift: 8,
                ..PYTHON_3_14
            },
            _ => return None,
        })
    }
}
