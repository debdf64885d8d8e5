//! Groups. After an error that leaves the outcome unknown, make the same call again.

use shardvec_protocol::check_name;
use shardvec_protocol::frame::Part;
use shardvec_protocol::groups::{Arrival, GroupCall, Reduce, Reduced};

use crate::{Client, Result};

impl Client {
    /// Waits until every rank has come to this step.
    pub async fn barrier(&self, group: &str, arrival: &Arrival) -> Result<()> {
        self.meet(group, GroupCall::Barrier, arrival.to_part(None)).await.map(drop)
    }

    /// Waits until every rank has come to this step, and returns the sum or mean of their data.
    pub async fn reduce(&self, group: &str, arrival: &Arrival, reduce: &Reduce) -> Result<Reduced> {
        reduce.data.validate()?;
        self.meet(group, GroupCall::Reduce, arrival.to_part(Some(reduce))).await
    }

    async fn meet(&self, group: &str, call: GroupCall, part: Part) -> Result<Reduced> {
        check_name("group", group)?;
        self.call_part(&format!("/v1/groups/{group}/{call}"), part, Reduced::from_part).await
    }
}
