//! Files of entries that are written once: checkpoints and imports.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::JoinHandle;

use serde::{Deserialize, Serialize};

use crate::disk::{Disk, File};
use crate::framing::{EntryBuffer, EntryReader, Item};
use crate::{Entry, Result, StorageError};

const EXTENSION: &str = ".rows";
/// Small enough that the log's writes do not wait long behind one.
const WRITE_BYTES: usize = 2 << 20;

/// Whether a name is one that row files get.
pub(crate) fn is_named(name: &str) -> bool {
    let number = name.strip_suffix(EXTENSION);
    number.is_some_and(|number| number.len() == 16 && u64::from_str_radix(number, 16).is_ok())
}

/// A finished row file, as the manifest names it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowFile {
    pub name: String,
    pub bytes: u64,
    /// The one in its header, which tells it from any other file put in its place.
    pub salt: u32,
}

impl RowFile {
    /// Visits every entry. A file that is not whole is an error, perhaps after some visits.
    pub fn read<E: From<StorageError>>(
        &self,
        disk: &Disk,
        mut visit: impl FnMut(Entry) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut reader = EntryReader::open(self.open(disk)?)?;
        if reader.salt != self.salt {
            return Err(reader.damaged("it is not the file that the manifest names").into());
        }
        loop {
            match reader.next_item()? {
                Item::Entry(entry) => visit(entry)?,
                Item::End => return Ok(()),
                Item::Break(problem) => return Err(reader.damaged(problem).into()),
            }
        }
    }

    pub(crate) fn open(&self, disk: &Disk) -> Result<File> {
        let file = disk.open(&self.name)?;
        match file.size()? {
            size if size == self.bytes => Ok(file),
            size => {
                let problem = format!("it has {size} bytes, and should have {}", self.bytes);
                Err(StorageError::damaged(&file.path, problem))
            }
        }
    }
}

/// Writes a row file, filling one buffer while another thread writes the other.
/// Dropped unfinished, it removes the file.
pub struct RowFileWriter {
    disk: Disk,
    name: String,
    buffer: EntryBuffer,
    full: Option<SyncSender<EntryBuffer>>,
    empty: Receiver<EntryBuffer>,
    /// Gives the file's size, once it is synced.
    thread: Option<JoinHandle<Result<u64>>>,
    finished: bool,
}

impl RowFileWriter {
    pub fn create(disk: &Disk) -> Result<Self> {
        let name = format!("{:016x}{EXTENSION}", rand::random::<u64>());
        let file = disk.create(&name)?;
        let (full, to_write) = mpsc::sync_channel::<EntryBuffer>(1);
        let (written, empty) = mpsc::channel();
        let thread = std::thread::spawn(move || {
            let mut size = 0;
            for mut buffer in to_write {
                file.write_at(buffer.padded(), size)?;
                size += buffer.len() as u64;
                let _writer_gone = written.send(buffer);
            }
            file.sync().map(|()| size)
        });
        let (disk, buffer) = (disk.clone(), EntryBuffer::start(0));
        Ok(Self {
            disk,
            name,
            buffer,
            full: Some(full),
            empty,
            thread: Some(thread),
            finished: false,
        })
    }

    pub fn push(&mut self, entry: &Entry) -> Result<()> {
        self.buffer.push(entry, 0);
        if self.buffer.len() >= WRITE_BYTES {
            self.hand_over()?;
        }
        Ok(())
    }

    /// Returns once the file and its name are on disk.
    pub fn finish(mut self) -> Result<RowFile> {
        self.buffer.push_end();
        self.hand_over()?;
        let bytes = self.join()?;
        self.disk.sync_names()?;
        self.finished = true;
        Ok(RowFile { name: self.name.clone(), bytes, salt: self.buffer.salt })
    }

    fn hand_over(&mut self) -> Result<()> {
        let mut fresh = self.empty.try_recv().unwrap_or_default();
        fresh.truncate(0);
        (fresh.salt, fresh.next) = (self.buffer.salt, self.buffer.next);
        let full = std::mem::replace(&mut self.buffer, fresh);
        match self.full.as_ref().map(|sender| sender.send(full)) {
            Some(Ok(())) => Ok(()),
            // The thread stops early only with an error.
            _ => self.join().map(drop),
        }
    }

    fn join(&mut self) -> Result<u64> {
        self.full = None;
        match self.thread.take().map(JoinHandle::join) {
            Some(Ok(outcome)) => outcome,
            _ => Err(StorageError::damaged(&self.disk.describe(&self.name), "writing it failed")),
        }
    }
}

impl Drop for RowFileWriter {
    fn drop(&mut self) {
        if !self.finished {
            let _abandoned = self.join();
            self.disk.discard(&self.name);
        }
    }
}
