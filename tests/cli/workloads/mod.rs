//! The workloads besides the histograms, and `fsage profile learn`.

mod copies;
mod findings;
mod git;
mod layers;
mod learn;
mod on_disk;
mod sharing;
mod table;
mod tree;
