use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use serde::Serialize;
use shardvec_formats::{Schema, WriteOptions, Writer, Written};
use tokio::signal::unix::{SignalKind, signal};

use crate::import::progress::Progress;
use crate::import::summary::counted;
use crate::remote::{self, Remote};

/// Write a table to a file, in the order of its keys.
#[derive(clap::Args)]
pub struct Export {
    table: String,
    /// A file or an s3:// URL: .npy, .safetensors, .parquet, .csv, .tsv, .jsonl, or word2vec's
    /// .txt, .vec or .bin. The last six may end in .gz.
    path: String,
    /// Export this live or staged version.
    #[arg(long)]
    version: Option<u64>,
    #[command(flatten)]
    write: WriteOptions,
    #[command(flatten)]
    remote: Remote,
}

#[derive(Serialize)]
struct Summary {
    table: String,
    version: u64,
    dim: usize,
    format: String,
    #[serde(flatten)]
    written: Written,
    seconds: f64,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let summary = remote::block_on(async {
            // Dropping the writer removes its temporary file, which dying of the signal would not.
            let mut interrupt = signal(SignalKind::interrupt())?;
            let mut terminate = signal(SignalKind::terminate())?;
            tokio::select! {
                summary = self.export() => return summary,
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            bail!("interrupted; nothing was written")
        })?;
        self.remote.print(&summary, Summary::describe)
    }

    async fn export(&self) -> Result<Summary> {
        let client = self.remote.client()?;
        let table = client.table(&self.table).await?;
        let version = self.version.or(table.version);
        let version = version.context("the table has no live version; name one with --version")?;
        let versions = client.versions(&self.table).await?;
        let expected =
            versions.iter().find(|info| info.version == version).map_or(0, |info| info.rows);

        let progress = Progress::start(&self.path);
        let mut scan = client.scan(&self.table, version).await?;
        let mut next = scan.next().await?;
        let schema = Schema::of(next.as_ref().context("the server sent no rows, nor their width")?);
        let mut writer = Writer::create(&self.path, &self.write, schema, expected)?;
        let mut rows = 0;
        while let Some(batch) = next {
            writer.write(&batch)?;
            rows += batch.keys.len();
            progress.advance(batch.keys.len(), rows as f64 / expected.max(1) as f64);
            next = scan.next().await?;
        }
        let (format, written) = (writer.format().to_string(), writer.finish()?);
        Ok(Summary {
            table: table.name,
            version,
            dim: schema.dim,
            format,
            written,
            seconds: progress.seconds(),
        })
    }
}

impl Summary {
    fn describe(&self) -> String {
        let Self { table, version, dim, format, written, seconds } = self;
        format!(
            "{table}: exported {} of width {dim} from version {version} to {} ({format}, {}) in {seconds:.2} s",
            counted(written.rows, "row"),
            written.files.join(" and "),
            ByteSize(written.bytes)
        )
    }
}
