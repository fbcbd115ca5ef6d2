//! Generates the service's client and server. It is described here and not in a `.proto`, so no `protoc` is needed.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let normalize = Method::builder()
        .name("normalize")
        .route_name("Normalize")
        .input_type("crate::Rows")
        .output_type("crate::Rows")
        .codec_path("tonic_prost::ProstCodec")
        .build();
    Builder::new().compile(&[Service::builder()
        .package("example")
        .name("Vectors")
        .method(normalize)
        .build()]);
    println!("cargo::rerun-if-changed=build.rs");
}
