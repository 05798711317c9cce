//! `fsage report`.

use anyhow::Result;

use crate::error::Exit;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<Exit> {
    anyhow::bail!("fsage report is not built yet")
}
