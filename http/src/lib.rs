//! The HTTP edge. It turns bytes into requests and replies into bytes; the node does the rest.

mod body;
mod call;
mod error;
mod origin;
mod routes;
mod server;

pub use server::{bind, serve};
