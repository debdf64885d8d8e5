use anyhow::Result;
use bytesize::ByteSize;
use serde::Serialize;
use shardvec_protocol::snapshots::FollowStatus;

use crate::remote::Remote;

/// Show whether the server is ready, what it holds, and how far behind a follower is.
#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    remote: Remote,
}

#[derive(Serialize)]
struct Report {
    url: String,
    ready: bool,
    /// Why it is not ready.
    reason: Option<String>,
    tables: usize,
    rows: u64,
    bytes: u64,
    follow: Option<FollowStatus>,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let (reason, tables) = (client.why_not_ready().await?, client.tables().await?);
        let report = Report {
            url: client.url().to_owned(),
            ready: reason.is_none(),
            reason,
            tables: tables.len(),
            rows: tables.iter().map(|table| table.rows).sum(),
            bytes: tables.iter().map(|table| table.bytes).sum(),
            follow: client.follow_status().await?,
        };
        self.remote.print(&report, describe)
    }
}

fn describe(report: &Report) -> String {
    let Report { url, reason, tables, rows, bytes, follow, .. } = report;
    let ready = reason.as_ref().map_or("ready".into(), |reason| format!("not ready: {reason}"));
    let mut lines = vec![
        format!("server   {url}, {ready}"),
        format!("tables   {tables}, with {rows} rows in {}", ByteSize(*bytes)),
    ];
    if let Some(follow) = follow {
        lines.push(format!("follows  {}, {}", follow.store, follow.state));
        if let (Some(snapshot), Some(age)) = (&follow.snapshot, follow.age_seconds) {
            lines.push(format!("serves   snapshot {snapshot}, taken {age:.1} s ago"));
        }
        lines.push(format!("lag      {} snapshots, {:.1} s", follow.behind, follow.lag_seconds));
        lines.extend(follow.problem.iter().map(|problem| format!("problem  {problem}")));
    }
    lines.join("\n")
}
