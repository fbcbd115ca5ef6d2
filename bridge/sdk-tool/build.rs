//! Links the library as `librocm_otel.so` is linked.

#[path = "../build.rs"]
mod bridge;

fn main() -> std::io::Result<()> {
    bridge::main()
}
