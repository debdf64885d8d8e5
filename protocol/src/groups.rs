//! Bodies of the calls on groups.
