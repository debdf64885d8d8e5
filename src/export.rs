/// Write a table to a file.
#[derive(clap::Args)]
pub struct Export {}

impl Export {
    pub fn run(self) -> anyhow::Result<()> {
        anyhow::bail!("this command is not built yet")
    }
}
