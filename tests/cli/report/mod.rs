//! Tests of `fsage report`.
