//! The same calls on a real server and on a node with a simulated disk.

use shardvec_actors::Write;
use shardvec_client::ClientError;
use shardvec_protocol::admin::{Activate, ImportOptions, LoadMode, Switched};
use shardvec_protocol::{Batch, Error, Lookup, LookupReply, Result, error};

use crate::disk_faults::Simulated;
use crate::harness::{Server, block_on};

pub trait Service: Sync {
    fn lookup(&self, request: Lookup) -> Result<LookupReply>;
    fn write(&self, write: Write) -> Result<()>;
    fn clear(&self, table: &str) -> Result<()>;
    fn import(&self, table: &str, mode: LoadMode, batch: Batch) -> Result<u64>;
    fn activate(&self, request: &Activate) -> Result<Switched>;
    fn rollback(&self, table: &str) -> Result<Switched>;
}

fn remote<T>(result: Result<T, ClientError>) -> Result<T> {
    result.map_err(|error| match error {
        ClientError::Refused(error) => error,
        other => error!(OutcomeUnknown, "{other}"),
    })
}

impl Service for Server {
    fn lookup(&self, request: Lookup) -> Result<LookupReply> {
        remote(block_on(self.client().lookup(&request)))
    }

    fn write(&self, write: Write) -> Result<()> {
        let client = self.client();
        remote(match write {
            Write::Upsert(upsert) => block_on(client.upsert(&upsert)).map(drop),
            Write::Delete(delete) => block_on(client.delete(&delete)).map(drop),
            Write::Push(pushes) => block_on(client.push_many(&pushes)).map(drop),
        })
    }

    fn clear(&self, table: &str) -> Result<()> {
        remote(block_on(self.client().clear(table))).map(drop)
    }

    fn import(&self, table: &str, mode: LoadMode, batch: Batch) -> Result<u64> {
        remote(crate::versions::import(self, table, mode, &batch))
    }

    fn activate(&self, request: &Activate) -> Result<Switched> {
        remote(block_on(self.client().activate(request)))
    }

    fn rollback(&self, table: &str) -> Result<Switched> {
        remote(block_on(self.client().rollback(table)))
    }
}

impl Service for Simulated {
    fn lookup(&self, request: Lookup) -> Result<LookupReply> {
        Ok(block_on(self.node.lookup(vec![request], None, &mut self.node.admit()?))?.remove(0))
    }

    fn write(&self, write: Write) -> Result<()> {
        block_on(self.node.write(write, None)).map(drop)
    }

    fn clear(&self, table: &str) -> Result<()> {
        self.node.clear(table, None).map(drop)
    }

    fn import(&self, table: &str, mode: LoadMode, batch: Batch) -> Result<u64> {
        let options = ImportOptions { mode, ..Default::default() };
        Ok(self.node.import::<Error>(table, &options, [Ok(batch)])?.version)
    }

    fn activate(&self, request: &Activate) -> Result<Switched> {
        self.node.activate(request, None)
    }

    fn rollback(&self, table: &str) -> Result<Switched> {
        self.node.rollback(table, None)
    }
}
