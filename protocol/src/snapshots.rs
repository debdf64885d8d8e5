//! Bodies of the snapshot calls.
