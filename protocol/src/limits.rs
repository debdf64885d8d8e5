use crate::{Result, ensure};

/// The most that one request may carry or ask for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    pub request_bytes: usize,
    pub ids: usize,
    pub reply_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { request_bytes: 64 << 20, ids: 1 << 20, reply_bytes: 512 << 20 }
    }
}

impl Limits {
    /// The most features in a many-table request.
    pub const FEATURES: usize = 4096;

    pub fn check_ids(&self, count: usize) -> Result<()> {
        let limit = self.ids;
        ensure!(
            count <= limit,
            TooLarge,
            "`ids`: the request holds {count} or more ids; the limit is {limit}"
        );
        Ok(())
    }

    /// Bags may be empty, so the limit on ids does not bound them by itself.
    pub fn check_offsets(&self, count: usize) -> Result<()> {
        let limit = self.ids;
        ensure!(
            count <= limit + Self::FEATURES,
            TooLarge,
            "`offsets`: the request holds more than {limit} bags, which is the limit"
        );
        Ok(())
    }

    pub fn check_features(count: usize) -> Result<()> {
        let limit = Self::FEATURES;
        ensure!(
            count <= limit,
            TooLarge,
            "`features`: the request holds {count} or more features; the limit is {limit}"
        );
        Ok(())
    }

    pub fn check_request_bytes(&self, bytes: usize) -> Result<()> {
        let limit = self.request_bytes;
        ensure!(
            bytes <= limit,
            TooLarge,
            "the request takes {bytes} bytes or more; the limit is {limit}"
        );
        Ok(())
    }

    pub fn check_reply_bytes(&self, bytes: usize) -> Result<()> {
        let limit = self.reply_bytes;
        ensure!(
            bytes <= limit,
            TooLarge,
            "the reply would take up to {bytes} bytes; the limit is {limit}: send fewer ids"
        );
        Ok(())
    }
}
