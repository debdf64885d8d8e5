//! `serve --follow`.
