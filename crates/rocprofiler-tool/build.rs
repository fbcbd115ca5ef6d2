//! Links the library as `librocm_otel.so` is linked.

#[path = "../../bridge/build.rs"]
mod bridge;

fn main() -> std::io::Result<()> {
    bridge::main()
}
