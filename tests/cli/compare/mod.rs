//! Tests of `fsage compare`.
