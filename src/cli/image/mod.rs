//! `fsage image`.

use anyhow::Result;

use crate::error::Exit;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args) -> Result<Exit> {
    anyhow::bail!("fsage image is not built yet")
}
