//! Which rows a table keeps.
