//! Makes, recognises and removes the benchmark's table, off the timed path. Nothing is written to
//! data that does not carry the benchmark's mark.

mod redis;
mod shardvec;

use anyhow::Result;

use crate::driver::Load;
use crate::target::Peer;

pub trait Store {
    /// Creates the table, or makes sure that the one there is ours. Returns the rows that it holds.
    fn claim(&mut self) -> Result<u64>;

    /// Removes a table that was claimed.
    fn remove(&mut self) -> Result<()>;

    /// Fails unless a push changes rows. The checks during a run would pass if none did.
    fn check_push(&mut self) -> Result<()>;
}

pub fn connect<'a>(load: &Load<'a>) -> Result<Box<dyn Store + 'a>> {
    Ok(match load.target.peer {
        Peer::Shardvec => Box::new(shardvec::Shardvec::new(*load)?),
        Peer::Redis => Box::new(redis::Redis::new(*load)),
    })
}
