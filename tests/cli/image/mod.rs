//! Tests of `fsage image`.
