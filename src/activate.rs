use anyhow::{Context, Result, ensure};
use shardvec_protocol::admin::{self, Switch, Switched};

use crate::remote::Remote;

/// Make staged or retained versions live: all at once, or none.
#[derive(clap::Args)]
pub struct Activate {
    #[arg(required = true, value_name = "TABLE=VERSION", value_parser = parse_target)]
    targets: Vec<(String, u64)>,
    #[command(flatten)]
    remote: Remote,
}

impl Activate {
    pub async fn run(self) -> Result<()> {
        let mut request = admin::Activate::default();
        for (table, version) in self.targets {
            ensure!(
                request.tables.insert(table.clone(), version).is_none(),
                "{table} is named twice"
            );
        }
        self.remote.print(&self.remote.client()?.activate(&request).await?, describe)
    }
}

fn parse_target(text: &str) -> Result<(String, u64)> {
    let (table, version) = text.split_once('=').context("expected TABLE=VERSION")?;
    Ok((table.to_owned(), version.parse().context("the version is not a whole number")?))
}

pub fn describe(switched: &Switched) -> String {
    let name = |version: Option<u64>| version.map_or("none".into(), |version| version.to_string());
    let line = |(table, switch): (&String, &Switch)| {
        format!("{table}: live version {} -> {}", name(switch.from), name(switch.to))
    };
    switched.tables.iter().map(line).collect::<Vec<_>>().join("\n")
}
