//! The pipeline alone, on records and a clock that the tests make up.

mod collectives;
mod copies;
mod counters;
mod full_tables;
mod limits;
mod overflows;
mod record_counts;
mod rig;
mod scratch;
mod series;
mod steps;
mod times;
