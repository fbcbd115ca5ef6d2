//! The bridge's C ABI, as `api/c/rocm_otel.h` declares it, and the search for its functions.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;
use std::{io, mem};

#[repr(C)]
pub struct Link {
    pub trace_id: [u8; 16],
    pub span_id: [u8; 8],
}

#[repr(C)]
pub struct Context {
    pub size: usize,
    pub trace_id: [u8; 16],
    pub span_id: [u8; 8],
    pub flags: u8,
    pub has_threshold: u8,
    pub threshold: u64,
    pub links: *const Link,
    pub link_count: usize,
    pub randomness: u64,
    pub has_randomness: u8,
}

#[repr(C)]
pub struct Request {
    pub trace_id: [u8; 16],
    pub span_id: [u8; 8],
    pub flags: u8,
    pub phase: *const c_char,
    pub weight: f64,
    pub randomness: u64,
    pub has_randomness: u8,
    pub arrival: u64,
    pub preemptions: u32,
    pub is_root: u8,
}

#[repr(C)]
pub struct Step {
    pub size: usize,
    pub name: *const c_char,
    pub number: u64,
    pub requests: *const Request,
    pub request_count: usize,
    pub request_size: usize,
    pub tokens: [u64; 2],
}

macro_rules! functions {
    ($($(#[$attribute:meta])* $name:ident($($parameter:ty),*);)*) => {
        /// Each is absent without the bridge, or if the bridge is older than it.
        pub struct Functions {
            $($(#[$attribute])* pub $name: Option<unsafe extern "C" fn($($parameter),*) -> c_int>,)*
        }

        pub static BRIDGE: LazyLock<Functions> = LazyLock::new(|| Functions {$(
            $(#[$attribute])*
            // SAFETY: the bridge's function of this name has this type, and null is `None`.
            $name: unsafe {
                mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($parameter),*) -> c_int>>(find(
                    concat!("rocm_otel_", stringify!($name), "\0"),
                ))
            },
        )*});
    };
}

functions! {
    push_context(*const [u8; 16], *const [u8; 8], u8);
    push(*const Context);
    push_traceparent(*const c_char, *const c_char);
    pop_context();
    end_context(*const [u8; 16], *const [u8; 8]);
    #[cfg(feature = "opentelemetry")]
    add_context_provider(unsafe extern "C" fn(*mut Context) -> c_int);
    begin_step(*const Step);
    end_step();
    end_request(*const Request, usize);
    set_rank(u32, u32, u32);
    push_range(*const c_char);
    pop_range();
    mark(*const c_char);
    set_detail(*const c_char);
    flush(u32);
}

fn find(name: &str) -> *mut c_void {
    let name = CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default();
    // SAFETY: `name` ends in a NUL.
    let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    if found.is_null() {
        // SAFETY: it takes no argument. It clears the failure, which the application must not find later.
        unsafe { libc::dlerror() };
    }
    found
}

/// The outcome of a call, where `None` is that of a function which is absent.
pub fn result(status: Option<c_int>) -> io::Result<()> {
    match status {
        None | Some(0) => Ok(()),
        Some(code) => Err(io::Error::from_raw_os_error(code)),
    }
}

/// A C string on the stack, with room for more than the 256 bytes that the bridge keeps of a name.
pub struct Name([u8; 264]);

impl Name {
    pub fn new(text: &str) -> Self {
        let mut bytes = [0; 264];
        let end = (0..=text.len().min(bytes.len() - 1)).rfind(|&end| text.is_char_boundary(end)).unwrap_or(0);
        bytes[..end].copy_from_slice(&text.as_bytes()[..end]);
        Self(bytes)
    }

    pub fn as_ptr(&self) -> *const c_char {
        self.0.as_ptr().cast()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_cut_between_characters_and_always_ends() {
        let kept =
            |text: &str| CStr::from_bytes_until_nul(&Name::new(text).0).unwrap().to_str().unwrap().to_owned();
        assert_eq!(kept(""), "");
        assert_eq!(kept("decode"), "decode");
        assert_eq!(kept(&"x".repeat(1000)), "x".repeat(263));
        assert_eq!(kept(&"é".repeat(1000)), "é".repeat(131));
    }
}
