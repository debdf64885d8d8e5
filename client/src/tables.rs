//! Managing tables, their versions and the server.

use hyper::Method;
use serde::de::IgnoredAny;
use shardvec_protocol::admin::{
    Activate, Shrink, Switched, TableInfo, TableList, VersionInfo, VersionList,
};
use shardvec_protocol::{SpecChanges, TableSpec, WriteReply};

use crate::transport::table_path;
use crate::{Client, Result};

impl Client {
    pub async fn tables(&self) -> Result<Vec<TableInfo>> {
        Ok(self.call::<TableList>(Method::GET, "/v1/tables").await?.tables)
    }

    pub async fn table(&self, table: &str) -> Result<TableInfo> {
        self.call(Method::GET, &table_path(table, "")?).await
    }

    /// Succeeds too if the table exists with the same spec.
    pub async fn create_table(&self, table: &str, spec: &TableSpec) -> Result<TableInfo> {
        self.call_json(Method::PUT, &table_path(table, "")?, spec).await
    }

    pub async fn patch_table(&self, table: &str, changes: &SpecChanges) -> Result<TableInfo> {
        self.call_json(Method::PATCH, &table_path(table, "")?, changes).await
    }

    /// Drops the table with all its versions, and returns what it was.
    pub async fn drop_table(&self, table: &str) -> Result<TableInfo> {
        self.call(Method::DELETE, &table_path(table, "")?).await
    }

    /// Removes every row of the live version.
    pub async fn clear(&self, table: &str) -> Result<WriteReply> {
        self.call(Method::POST, &table_path(table, "/clear")?).await
    }

    /// Removes the rows that are too old or too seldom updated.
    pub async fn shrink(&self, table: &str, rules: &Shrink) -> Result<WriteReply> {
        self.call_json(Method::POST, &table_path(table, "/shrink")?, rules).await
    }

    pub async fn versions(&self, table: &str) -> Result<Vec<VersionInfo>> {
        Ok(self.call::<VersionList>(Method::GET, &table_path(table, "/versions")?).await?.versions)
    }

    /// Stages an empty version whose spec is the table's, but for `changes`.
    pub async fn stage(&self, table: &str, changes: &SpecChanges) -> Result<VersionInfo> {
        self.call_json(Method::POST, &table_path(table, "/versions")?, changes).await
    }

    /// Drops a staged or retained version.
    pub async fn drop_version(&self, table: &str, version: u64) -> Result<VersionInfo> {
        self.call(Method::DELETE, &table_path(table, &format!("/versions/{version}"))?).await
    }

    /// Switches all these tables at once, or none.
    pub async fn activate(&self, tables: &Activate) -> Result<Switched> {
        self.call_json(Method::POST, "/v1/activate", tables).await
    }

    /// Undoes the table's last activation, for every table that was part of it.
    pub async fn rollback(&self, table: &str) -> Result<Switched> {
        self.call(Method::POST, &table_path(table, "/rollback")?).await
    }

    /// Returns once every acknowledged write is on disk.
    pub async fn flush(&self) -> Result<()> {
        self.call(Method::POST, "/v1/flush").await.map(|IgnoredAny| ())
    }

    /// Asks the server to drain, flush and exit.
    pub async fn shutdown(&self) -> Result<()> {
        self.call(Method::POST, "/v1/shutdown").await.map(|IgnoredAny| ())
    }
}
