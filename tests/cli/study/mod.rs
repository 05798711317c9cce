//! Tests of `fsage study`.
