//! A new stack on its way to the symbolizer. It has copies of all that could be gone by then.

use std::path::PathBuf;
use std::sync::Arc;

/// The file of a loaded executable or shared library.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct ObjectFile {
    /// Where it can be opened.
    pub path: PathBuf,
    /// Its file name.
    pub name: String,
    /// These tell whether the file at `path` is still the one that was loaded. Either may be empty.
    pub build_id: Vec<u8>,
    pub program_headers: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub enum RawFrame {
    Python {
        function: String,
        file: String,
        line: u32,
    },
    /// An address within a call instruction, as the object's file has it.
    Native(Arc<ObjectFile>, u64),
    /// Code in no object, which a compiler has made at run time.
    Generated,
    Operator(Vec<u8>),
    Range(Vec<u8>),
    /// Stands for the outer frames of a stack that is too deep.
    Truncated,
}

impl RawFrame {
    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Python { function, file, .. } => function.len() + file.len(),
                Self::Operator(name) | Self::Range(name) => name.len(),
                Self::Native(..) | Self::Generated | Self::Truncated => 0,
            }
    }
}
