//! The pipeline alone, on records and a clock that the tests make up.

mod account;
mod rig;
mod steps;
mod times;
