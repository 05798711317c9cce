//! The workloads besides the histograms, and `fsage profile learn`.

mod findings;
mod git;
mod learn;
mod on_disk;
mod table;
mod tree;
