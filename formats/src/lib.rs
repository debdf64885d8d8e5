//! Readers and writers for embedding files.
