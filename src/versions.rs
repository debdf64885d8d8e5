use anyhow::Result;
use shardvec_protocol::admin::{VersionInfo, VersionList};

use crate::remote::{Remote, columns};

/// List a table's versions.
#[derive(clap::Args)]
pub struct Versions {
    table: String,
    /// First drop this staged or retained version.
    #[arg(long, value_name = "VERSION")]
    drop: Option<u64>,
    #[command(flatten)]
    remote: Remote,
}

impl Versions {
    pub async fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let mut list = VersionList { versions: client.versions(&self.table).await? };
        if let Some(dropped) = self.drop {
            client.drop_version(&self.table, dropped).await?;
            list.versions.retain(|version| version.version != dropped);
        }
        let row = |version: &VersionInfo| {
            [
                version.version.to_string(),
                version.state.to_string(),
                version.rows.to_string(),
                version.spec.dim.to_string(),
                version.spec.dtype.to_string(),
                format!("{:.0}", version.created),
            ]
        };
        let headings = ["VERSION", "STATE", "ROWS", "DIM", "DTYPE", "CREATED"];
        self.remote.print(&list, |list| columns(headings, list.versions.iter().map(row)))
    }
}
