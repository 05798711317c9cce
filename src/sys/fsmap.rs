//! The fsmap interface.
