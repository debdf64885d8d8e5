//! What the commands that talk to a server share.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use serde::Serialize;
use shardvec_client::Client;

#[derive(clap::Args)]
pub struct Remote {
    /// The server.
    #[arg(long, env = "SHARDVEC_URL", default_value = "http://127.0.0.1:7070", global = true)]
    pub url: String,
    /// Print JSON instead of text.
    #[arg(long, global = true)]
    pub json: bool,
}

impl Remote {
    pub fn client(&self) -> Result<Client> {
        Ok(Client::new(&self.url)?)
    }

    /// Prints `value` as JSON or as `text` describes it, whichever was asked for.
    pub fn print<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        let output = if self.json { serde_json::to_string(value)? } else { text(value) };
        match writeln!(std::io::stdout(), "{output}") {
            // Whoever reads, such as `head`, has seen enough.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
}

pub fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

/// Lines up rows under their headings.
pub fn columns<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(headings).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
