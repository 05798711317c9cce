//! The uring interface.
