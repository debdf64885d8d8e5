//! Files and folders, on a disk or in an object store.

pub mod s3;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::read::MultiGzDecoder;

use crate::error::{Result, Within, ensure};

pub type Stream = Box<dyn Read + Send>;

/// What a path names: one file, or the files under a folder.
pub struct Listing {
    pub path: String,
    pub is_folder: bool,
    /// In the order of their names.
    pub files: Vec<Source>,
}

impl Listing {
    pub fn of(path: &str) -> Result<Self> {
        let listed = if s3::is_url(path) { s3::list(path) } else { list_local(path) };
        let (is_folder, mut files) = listed.within(path)?;
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { path: path.to_owned(), is_folder, files })
    }

    /// A file's path below the folder.
    pub fn relative<'a>(&self, file: &'a Source) -> &'a str {
        let below = file.name.strip_prefix(self.path.trim_end_matches('/'));
        below.unwrap_or(&file.name).trim_start_matches('/')
    }

    pub fn find(&self, relative: &str) -> Option<&Source> {
        self.files.iter().find(|file| self.relative(file) == relative)
    }
}

fn list_local(path: &str) -> Result<(bool, Vec<Source>)> {
    let metadata = std::fs::metadata(path)?;
    let source = |path: &Path, size| {
        Source::new(&path.to_string_lossy(), size, Location::Local(path.to_owned()))
    };
    if !metadata.is_dir() {
        ensure!(metadata.is_file(), "this is a pipe or a device; expected a file or a folder");
        return Ok((false, vec![source(Path::new(path), metadata.len())]));
    }
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(path).follow_links(true) {
        let entry = entry.map_err(io::Error::from)?;
        if entry.file_type().is_file() {
            files.push(source(entry.path(), entry.metadata().map_err(io::Error::from)?.len()));
        }
    }
    Ok((true, files))
}

/// A file that can be read any number of times. It holds nothing open.
#[derive(Clone)]
pub struct Source {
    pub name: Arc<str>,
    pub size: u64,
    location: Location,
    bytes_read: Arc<AtomicU64>,
}

#[derive(Clone)]
enum Location {
    Local(PathBuf),
    Remote(s3::Object),
}

impl Source {
    fn new(name: &str, size: u64, location: Location) -> Self {
        Self { name: name.into(), size, location, bytes_read: Arc::default() }
    }

    pub fn at(path: &str) -> Result<Self> {
        let mut listing = Listing::of(path)?;
        ensure!(!listing.is_folder, "{path}: this is a folder; expected a file");
        Ok(listing.files.remove(0))
    }

    /// Like [`Self::at`], for a file that need not be there.
    pub fn if_present(path: &str) -> Result<Option<Self>> {
        if s3::is_url(path) {
            return s3::find(path).within(path);
        }
        Path::new(path).is_file().then(|| Self::at(path)).transpose()
    }

    /// The path of another file in the same folder.
    pub fn sibling(&self, name: &str) -> String {
        format!("{}{name}", &self.name[..self.name.len() - self.file_name().len()])
    }

    pub fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// The bytes as they are stored.
    pub fn open(&self) -> io::Result<Cursor> {
        let handle = match &self.location {
            Location::Local(path) => Handle::Local(Arc::new(File::open(path)?)),
            Location::Remote(object) => Handle::Remote(s3::Ranges::new(object.clone())),
        };
        Ok(Cursor { handle, position: 0, size: self.size, bytes_read: self.bytes_read.clone() })
    }

    pub fn is_gzip(&self) -> io::Result<bool> {
        Ok(read_up_to(&mut self.open()?, 3)? == b"\x1f\x8b\x08")
    }

    /// The contents, unpacked if they are gzip.
    pub fn stream(&self) -> io::Result<Stream> {
        let stored = self.open()?;
        Ok(if self.is_gzip()? { Box::new(MultiGzDecoder::new(stored)) } else { Box::new(stored) })
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed).min(self.size)
    }

    /// Forgets what has been read so far, which was only to learn the layout.
    pub fn restart_progress(&self) {
        self.bytes_read.store(0, Ordering::Relaxed);
    }
}

/// Reads `limit` bytes, or fewer at the end.
pub fn read_up_to(stream: &mut dyn Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    append_up_to(stream, limit, &mut bytes)?;
    Ok(bytes)
}

/// Appends `limit` bytes, or fewer at the end, in as few reads as the stream allows.
pub fn append_up_to(stream: &mut dyn Read, limit: usize, bytes: &mut Vec<u8>) -> io::Result<usize> {
    let start = bytes.len();
    bytes.resize(start + limit, 0);
    let mut end = start;
    while end < bytes.len() {
        match stream.read(&mut bytes[end..]) {
            Ok(0) => break,
            Ok(count) => end += count,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    bytes.truncate(end);
    Ok(end - start)
}

/// A position in an open file. Files are read, not mapped: mapped pages count as resident memory.
pub struct Cursor {
    handle: Handle,
    position: u64,
    size: u64,
    bytes_read: Arc<AtomicU64>,
}

enum Handle {
    Local(Arc<File>),
    Remote(s3::Ranges),
}

impl Cursor {
    /// Another cursor on the same open file.
    pub fn at(&self, position: u64) -> Self {
        let handle = match &self.handle {
            Handle::Local(file) => Handle::Local(file.clone()),
            Handle::Remote(ranges) => Handle::Remote(s3::Ranges::new(ranges.object.clone())),
        };
        Self { handle, position, size: self.size, bytes_read: self.bytes_read.clone() }
    }

    pub fn size(&self) -> u64 {
        self.size
    }
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &mut self.handle {
            Handle::Local(file) => file.read_at(buffer, self.position)?,
            Handle::Remote(ranges) => ranges.read_at(buffer, self.position)?,
        };
        self.position += count as u64;
        self.bytes_read.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
