//! The compare module.
