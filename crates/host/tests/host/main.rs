//! The crate on small machines made of files.

mod election;
mod machine;
mod readings;
mod resources;
mod topology;
mod warnings;
