//! Tests of the workloads other than the histogram profiles.
