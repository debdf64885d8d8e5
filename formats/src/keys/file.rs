//! The file that `--keys` names.

use crate::ReadOptions;
use crate::arrays::npy;
use crate::block::Contents;
use crate::error::{Result, Within, ensure};
use crate::format::{extension, refuse_foreign};
use crate::source::{Source, read_up_to};
use crate::text::csv;

pub fn read(path: &str, options: &ReadOptions) -> Result<Contents> {
    read_source(&Source::at(path)?, options).within(path)
}

fn read_source(file: &Source, options: &ReadOptions) -> Result<Contents> {
    let head = read_up_to(&mut file.stream()?, 512)?;
    if head.starts_with(npy::MAGIC) {
        return npy::array_in(file)?.into_keys();
    }
    refuse_foreign(file, &head)?;
    let other = ["json", "jsonl", "npz", "parquet", "safetensors"];
    ensure!(
        !other.contains(&extension(&file.name).as_str()),
        "--keys takes a .npy file, a text file with one key to a line, or CSV or TSV with a header"
    );
    csv::read_keys(file, options)
}
