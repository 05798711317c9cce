//! Tests of `fsage bench`.
