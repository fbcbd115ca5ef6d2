//! What an RCCL call asks for, according to its arguments.

use std::ffi::{c_int, c_uint};
use std::hash::Hasher;

use fnv::FnvHasher;
use rccl_sys::{Comm as Handle, DataType, UniqueId};
use rocm_otel_model::{Pattern, Payload};

#[derive(Clone, Copy)]
pub enum Request {
    Transfer(Transfer),
    /// Communicators are created, and their handles written to `handles`.
    Create {
        handles: *const Handle,
        origin: Origin,
    },
    /// A communicator is destroyed or aborted.
    End(Pattern, Handle),
    GroupStart,
    GroupEnd,
    /// A group is ended, and its calls are not carried out.
    GroupDiscard,
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub pattern: Pattern,
    pub comm: Handle,
    pub stream: usize,
    pub data_type: c_uint,
    pub count: Count,
    pub reduction: Option<c_uint>,
    /// The root or the peer.
    pub counterpart: Option<c_int>,
}

#[derive(Clone, Copy)]
pub enum Count {
    Elements(u64),
    /// An array of what is sent to each rank, which is valid during the call.
    ForEachRank(*const usize),
}

/// What a new communicator is created from.
#[derive(Clone, Copy)]
pub enum Origin {
    /// An id that all ranks have been given, by its [`hash`].
    Shared { id: u64, size: c_int, rank: c_int },
    /// This many GPUs of the process, each with a rank.
    Local(c_int),
    /// The parent communicator and the split's color.
    Split(Handle, c_int),
}

/// FNV-1a. Ranks of different releases have to agree on it.
pub fn fnv1a(seed: u64, bytes: impl IntoIterator<Item = u8>) -> u64 {
    let mut hasher = FnvHasher::with_key(seed);
    bytes.into_iter().for_each(|byte| hasher.write_u8(byte));
    hasher.finish()
}

pub fn hash(id: &UniqueId) -> u64 {
    fnv1a(FnvHasher::default().finish(), id.internal.map(|byte| byte as u8))
}

impl Transfer {
    pub fn payload(&self) -> Option<Payload> {
        let (DataType { name, bytes }, Count::Elements(elements)) =
            (DataType::of(self.data_type)?, self.count)
        else {
            return None;
        };
        Some(Payload { data_type: name, element_bytes: bytes, elements })
    }

    pub fn counterpart(&self) -> Option<u32> {
        self.counterpart?.try_into().ok()
    }
}

impl Origin {
    pub fn count(self) -> u32 {
        match self {
            Self::Local(count) => count.try_into().unwrap_or(0),
            _ => 1,
        }
    }
}
