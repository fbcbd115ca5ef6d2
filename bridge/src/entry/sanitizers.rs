//! Lets a program that is built with a sanitizer run with the library preloaded.

use std::ffi::c_char;

/// AddressSanitizer's shared runtime refuses to start behind any preloaded library, which might take the place of
/// functions that it intercepts. This one defines none of them. The program's own defaults win over these, and
/// `ASAN_OPTIONS` over both.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// ThreadSanitizer sees the library's calls of `free` and `memcpy`, but not the atomics that order them. These are
/// added to the user's own suppressions.
#[unsafe(no_mangle)]
extern "C" fn __tsan_default_suppressions() -> *const c_char {
    c"race:librocm_otel.so\n".as_ptr()
}
