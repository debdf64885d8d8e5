//! Which format a path is in, and which of a folder's files belong to the table.

use std::fmt;

use clap::ValueEnum;

use crate::ReadOptions;
use crate::arrays::{hugectr, npy, npz, safetensors};
use crate::block::Contents;
use crate::error::{Result, Within, bail, ensure, listed};
use crate::source::{Listing, Source, read_up_to};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Npy,
    Npz,
    Safetensors,
    Hugectr,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

impl Format {
    pub(crate) fn read(self, files: &[Source], options: &ReadOptions) -> Result<Contents> {
        let first = &files[0];
        match self {
            Self::Npy => npy::read(first, options).within(&first.name),
            Self::Npz => npz::read(first, options).within(&first.name),
            Self::Safetensors => safetensors::read(first, options).within(&first.name),
            Self::Hugectr => hugectr::read(first, &files[1], options),
        }
    }
}

/// The format, and the files to read: at least one.
pub(crate) fn detect(listing: &Listing, given: Option<Format>) -> Result<(Format, Vec<Source>)> {
    if let Some(files) = hugectr::files(listing) {
        return Ok((Format::Hugectr, files));
    }
    ensure!(!listing.is_folder, "{}: this is a folder; expected a file", listing.path);
    let head = read_up_to(&mut listing.files[0].stream()?, 16)?;
    let format = match given {
        Some(format) => format,
        None if head.starts_with(npy::MAGIC) => Format::Npy,
        None if head.starts_with(b"PK") => Format::Npz,
        None if listing.path.contains(".safetensors") => Format::Safetensors,
        None => bail!(
            "{}: the format is unknown; --format takes {}",
            listing.path,
            listed(Format::value_variants().iter().map(Format::to_string))
        ),
    };
    Ok((format, listing.files.clone()))
}
