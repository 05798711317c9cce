//! The study module.
