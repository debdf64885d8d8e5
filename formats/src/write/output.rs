//! A file that is written under a temporary name.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::error::{Result, ensure};
use crate::source::s3;

pub struct Output {
    pub path: String,
    /// Where a local file goes, past any symbolic link.
    target: Option<PathBuf>,
    file: NamedTempFile,
    /// Bytes left free at the start.
    reserved: u64,
}

impl Output {
    pub fn create(path: &str) -> Result<Self> {
        let local = || fs::canonicalize(path).or_else(|_| std::path::absolute(path));
        let target = (!s3::is_url(path)).then(local).transpose()?;
        let file = match &target {
            None => NamedTempFile::new()?,
            Some(target) => {
                let old = fs::metadata(target).ok();
                ensure!(
                    old.as_ref().is_none_or(|old| old.is_file()) && !path.ends_with('/'),
                    "this is a folder, a pipe or a device; expected a file"
                );
                ensure!(folder(target).is_dir(), "there is no folder {}", folder(target).display());
                // A private file stays private; a new one gets what the umask allows.
                let permissions =
                    old.map_or(Permissions::from_mode(0o666), |old| old.permissions());
                let mut builder = tempfile::Builder::new();
                builder
                    .prefix(".shardvec-export-")
                    .permissions(permissions)
                    .tempfile_in(folder(target))?
            }
        };
        Ok(Self { path: path.to_owned(), target, file, reserved: 0 })
    }

    /// A nameless file on the same disk.
    pub fn scratch(&self) -> io::Result<File> {
        tempfile::tempfile_in(folder(self.file.path()))
    }

    /// Leaves room for a head that depends on the rows to come.
    pub fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        self.reserved = self.file.seek(SeekFrom::Start(bytes))?;
        Ok(())
    }

    /// Puts `head` in front of what has been written, which moves if the room was misjudged.
    pub fn with_head(mut self, mut head: impl Read, length: u64) -> Result<Self> {
        if length == self.reserved {
            self.file.rewind()?;
            io::copy(&mut head, self.file.as_file_mut())?;
            return Ok(self);
        }
        let mut moved = Self::create(&self.path)?;
        self.file.seek(SeekFrom::Start(self.reserved))?;
        io::copy(&mut head.chain(self.file.as_file()), moved.file.as_file_mut())?;
        Ok(moved)
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.as_file_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn folder(file: &Path) -> &Path {
    file.parent().unwrap_or(file)
}

/// Gives the files their names, and returns their size. The last is the one that a reader starts
/// from, and its old copy goes first, so that it is never seen beside another export's keys.
pub fn publish(outputs: Vec<Output>) -> Result<u64> {
    let mut bytes = 0;
    for Output { file, target, .. } in &outputs {
        bytes += file.as_file().metadata()?.len();
        if target.is_some() {
            file.as_file().sync_all()?;
        }
    }
    match &outputs[..] {
        [_, .., Output { target: Some(target), .. }] if target.exists() => fs::remove_file(target)?,
        [_, .., Output { target: None, path, .. }] => s3::remove(path)?,
        _ => {}
    }
    for Output { path, target, file, .. } in outputs {
        let Some(target) = target else {
            s3::upload(file.reopen()?, &path)?;
            continue;
        };
        file.persist(&target).map_err(io::Error::from)?;
        File::open(folder(&target))?.sync_all()?;
    }
    Ok(bytes)
}
