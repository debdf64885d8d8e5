//! Readers and writers for embedding files.
//!
//! ```no_run
//! use shardvec_formats::ReadOptions;
//!
//! for batch in shardvec_formats::open("glove.6B.50d.txt", &ReadOptions::default())? {
//!     println!("{} more rows", batch?.keys.len());
//! }
//! # Ok::<(), shardvec_formats::Error>(())
//! ```

#![allow(dead_code)]

mod arrays;
mod block;
mod error;
mod format;
mod keys;
mod options;
mod reader;
mod source;

pub use error::{Error, Result};
pub use format::Format;
pub use options::{ReadOptions, choice};
pub use reader::{Reader, Skipped, open};
