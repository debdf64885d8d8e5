use std::io::{self, ErrorKind};

use shardvec_protocol::{Code, Error};

use crate::FORMAT_VERSION;

pub type Result<T, E = StorageError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} {file}: {cause}")]
    Io { action: &'static str, file: String, cause: io::Error },
    #[error(
        "{file} is damaged: {problem}. Nothing was loaded from it. Put back a good copy, or \
         restore a whole snapshot into a new data folder"
    )]
    Damaged { file: String, problem: String },
    #[error(
        "{file} has format version {found}, and this release reads {FORMAT_VERSION}: run the \
         release that wrote it, or a later one"
    )]
    UnknownFormat { file: String, found: u32 },
    #[error("another server is using {folder}: stop it, or choose another `data-dir`")]
    Locked { folder: String },
}

impl StorageError {
    pub(crate) fn damaged(file: &str, problem: impl Into<String>) -> Self {
        Self::Damaged { file: file.to_owned(), problem: problem.into() }
    }

    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if means_disk_full(cause.kind()))
    }
}

pub(crate) fn means_disk_full(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge)
}

/// For a failure that is known to have changed nothing.
impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        let code = match error {
            _ if error.is_disk_full() => Code::DiskFull,
            StorageError::Damaged { .. } | StorageError::UnknownFormat { .. } => Code::DamagedData,
            StorageError::Io { .. } | StorageError::Locked { .. } => Code::Unavailable,
        };
        Self::new(code, error.to_string())
    }
}
