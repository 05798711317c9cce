//! Tests that drive the binary, linked as one program.

#[macro_use]
mod support;

mod age;
mod bench;
mod compare;
mod frag;
mod image;
mod report;
mod study;
mod workloads;
