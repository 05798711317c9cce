//! Tests that drive the binary, linked as one program.

// Lifted once every command has its tests.
#![allow(dead_code, unused_macros, unused_imports)]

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
