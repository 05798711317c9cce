//! The frag module.
