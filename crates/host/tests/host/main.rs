//! The crate on small machines made of files.

mod leases;
mod machine;
mod readings;
mod resources;
mod topology;
mod warnings;
