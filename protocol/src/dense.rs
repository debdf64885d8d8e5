//! Bodies of the calls on dense parameters.
