/// Measure a server under load.
#[derive(clap::Args)]
pub struct Bench {}

impl Bench {
    pub fn run(self) -> anyhow::Result<()> {
        anyhow::bail!("this command is not built yet")
    }
}
