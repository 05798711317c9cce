//! What benches/ and .fuzz/ need of the crate. It is no interface.

pub mod fuzz;
pub mod planner;

pub use crate::result::latency::{Recorder, Timed};
