//! What the server and the client share: the protocol, and an ordinary set-up of OpenTelemetry.

pub mod gpu;
pub mod telemetry;

/// The numbers in a row.
pub const WIDTH: usize = 64;

/// Rows of [`WIDTH`] numbers, one after another.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Rows {
    /// The numbers.
    #[prost(float, repeated, tag = "1")]
    pub values: Vec<f32>,
}

/// The service `example.Vectors`. Its method `Normalize` gives each row a mean of 0 and a length of 1.
#[allow(missing_docs)]
pub mod service {
    include!(concat!(env!("OUT_DIR"), "/example.Vectors.rs"));
}
