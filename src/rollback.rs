use anyhow::Result;

use crate::activate::describe;
use crate::remote::Remote;

/// Undo a table's last activation, for every table that was part of it.
#[derive(clap::Args)]
pub struct Rollback {
    table: String,
    #[command(flatten)]
    remote: Remote,
}

impl Rollback {
    pub async fn run(self) -> Result<()> {
        self.remote.print(&self.remote.client()?.rollback(&self.table).await?, describe)
    }
}
