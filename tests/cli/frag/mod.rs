//! Tests of `fsage frag`.
