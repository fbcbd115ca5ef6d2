//! Links the library so that it needs only libc, stays loaded, and outlasts a lack of memory.

use std::path::PathBuf;
use std::{env, fs, io};

/// Also run for `librocm_otel_sdk.so`.
pub fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?);
    // Rust's std asks for the shared libgcc_s. Preloaded, that would load the system's copy ahead of the
    // newer one that an application brings. This linker script answers with the static unwinder.
    fs::write(out.join("libgcc_s.so"), "INPUT(-lgcc_eh -lgcc)\n")?;
    println!("cargo::rustc-link-search=native={}", out.display());
    // Its threads and exit handler outlive any dlclose.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    // `src/os/memory/wrappers.rs` defines what these then lead to.
    if env::var_os("CARGO_PKG_NAME").is_some_and(|name| name == "rocm-otel-bridge") {
        for function in ["malloc", "calloc", "realloc", "posix_memalign", "free", "__cxa_thread_atexit_impl"]
        {
            println!("cargo::rustc-link-arg=-Wl,--wrap={function}");
        }
    }
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}
