use shardvec_protocol::{Code, Error};

pub type Result<T> = std::result::Result<T, ClientError>;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// The call was refused, with the documented error body.
    #[error(transparent)]
    Refused(#[from] Error),
    #[error("{0:?} is not a server's URL; expected one like http://127.0.0.1:7070")]
    BadUrl(String),
    /// No whole reply came, so a write may or may not have been applied.
    #[error("no answer from {url}")]
    Transport { url: String, source: Box<dyn std::error::Error + Send + Sync> },
    #[error("the reply is not what a shardvec server sends: {0}")]
    BadReply(String),
}

impl ClientError {
    /// The code that the server gave, if it answered.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(error) => Some(error.code),
            _ => None,
        }
    }

    pub(crate) fn bad_reply(cause: impl ToString) -> Self {
        Self::BadReply(cause.to_string())
    }
}
