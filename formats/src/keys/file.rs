//! The file that `--keys` names.

use crate::ReadOptions;
use crate::arrays::npy;
use crate::block::Contents;
use crate::error::{Result, Within};
use crate::source::Source;

pub fn read(path: &str, _options: &ReadOptions) -> Result<Contents> {
    npy::array_in(&Source::at(path)?).and_then(|array| array.into_keys()).within(path)
}
