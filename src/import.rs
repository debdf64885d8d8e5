/// Load a file into a table.
#[derive(clap::Args)]
pub struct Import {}

impl Import {
    pub fn run(self) -> anyhow::Result<()> {
        anyhow::bail!("this command is not built yet")
    }
}
