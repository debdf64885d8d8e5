//! Lookups and writes, in the frame encoding.

use hyper::Method;
use shardvec_protocol::frame::Part;
use shardvec_protocol::{
    self as protocol, Delete, Lookup, LookupReply, Push, Request, Upsert, WriteReply,
};

use crate::transport::table_path;
use crate::{Client, ClientError, Result};

impl Client {
    pub async fn lookup(&self, request: &Lookup) -> Result<LookupReply> {
        self.one(&request.table, request, LookupReply::from_part).await
    }

    /// Looks up in many tables at once. The replies come from one state of the catalog.
    pub async fn lookup_many(&self, requests: &[Lookup]) -> Result<Vec<LookupReply>> {
        self.exchange("/v1/lookup", requests, LookupReply::from_part).await
    }

    pub async fn upsert(&self, request: &Upsert) -> Result<WriteReply> {
        self.one(&request.table, request, WriteReply::from_part).await
    }

    pub async fn push(&self, request: &Push) -> Result<WriteReply> {
        self.one(&request.table, request, WriteReply::from_part).await
    }

    pub async fn push_many(&self, requests: &[Push]) -> Result<Vec<WriteReply>> {
        self.exchange("/v1/push", requests, WriteReply::from_part).await
    }

    pub async fn delete(&self, request: &Delete) -> Result<WriteReply> {
        self.one(&request.table, request, WriteReply::from_part).await
    }

    async fn one<R: Request, T>(
        &self,
        table: &str,
        request: &R,
        read: fn(&Part) -> protocol::Result<T>,
    ) -> Result<T> {
        let path = table_path(table, &format!("/{}", R::CALL))?;
        self.call_part(&path, request.to_part(), read).await
    }

    async fn exchange<R: Request, T>(
        &self,
        path: &str,
        requests: &[R],
        read: fn(&Part) -> protocol::Result<T>,
    ) -> Result<Vec<T>> {
        let parts = requests.iter().map(R::to_part).collect();
        let parts = self.call_frame(self.request(Method::POST, path), parts).await?;
        if parts.len() != requests.len() {
            let (got, sent) = (parts.len(), requests.len());
            return Err(ClientError::BadReply(format!("{got} results for {sent} requests")));
        }
        parts.iter().map(|part| read(part).map_err(ClientError::bad_reply)).collect()
    }
}
