use anyhow::{Result, bail};
use serde::Serialize;
use shardvec_protocol::{KeyKind, Keys, Lookup, Missing, Strings, json};

use crate::remote::Remote;

/// Print the vectors of some keys.
#[derive(clap::Args)]
pub struct Get {
    table: String,
    #[arg(required = true, value_name = "KEY", allow_negative_numbers = true)]
    keys: Vec<String>,
    /// Read this live or staged version.
    #[arg(long)]
    version: Option<u64>,
    #[command(flatten)]
    remote: Remote,
}

/// The same shape as the reply to a JSON lookup.
#[derive(Serialize)]
struct Found<'a> {
    vectors: Vec<&'a [f32]>,
    missing: &'a [u64],
    version: u64,
}

impl Get {
    pub async fn run(self) -> Result<()> {
        let ids = Keys::from(Strings::from_iter(&self.keys));
        // So that the keys that are there print, even if the table would fail the call.
        let missing = (!self.remote.json).then_some(Missing::Zeros);
        let request = Lookup { version: self.version, missing, ..Lookup::new(&self.table, ids) };
        let reply = self.remote.client()?.lookup(&request).await?;

        let values = reply.vectors.to_f32();
        let vectors = values.chunks(reply.vectors.dim()).collect();
        let found = Found { vectors, missing: &reply.missing, version: reply.version };
        self.remote.print(&found, |found| self.lines(found))?;
        if let (Some(&first), false) = (reply.missing.first(), self.remote.json) {
            let (count, key) =
                (reply.missing.len(), request.ids.key(first as usize, KeyKind::String));
            bail!("{count} of {} keys have no row, starting with {key}", self.keys.len());
        }
        Ok(())
    }

    fn lines(&self, found: &Found) -> String {
        let line = |(at, key): (usize, &String)| {
            if found.missing.binary_search(&(at as u64)).is_ok() {
                return format!("{key}\tmissing");
            }
            let mut vector = Vec::new();
            json::write_floats(&mut vector, found.vectors[at]);
            format!("{key}\t{}", String::from_utf8_lossy(&vector))
        };
        self.keys.iter().enumerate().map(line).collect::<Vec<_>>().join("\n")
    }
}
