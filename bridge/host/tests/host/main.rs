//! The crate on small machines made of files.

mod machine;
mod resources;
mod topology;
