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

mod arrays;
mod block;
mod columns;
mod error;
mod format;
mod keys;
mod options;
mod parquet;
mod parts;
mod reader;
mod source;
mod text;
mod word2vec;
mod write;

pub use error::{Error, Result};
pub use format::Format;
pub use options::{Decimal, ReadOptions, choice};
pub use reader::{Reader, Skipped, open};
pub use text::paddle::PaddleRule;
pub use write::{Schema, WriteOptions, Writer, Written};
