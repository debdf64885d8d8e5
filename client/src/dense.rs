//! Dense parameters.
