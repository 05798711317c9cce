//! Project chores. `peers` and `dist` are packages of their own, so that `test` need not build what they use.

mod test;

use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::{Context, Result};

const USAGE: &str = "\
Usage: cargo xtask CHORE

Chores:
  test [ARGUMENTS]  Run cargo test. As root, install what the ignored tests need, and run them too
  peers [ROWS]      Run fsage and its peers in turn on fresh images, and print the ratios (see peers --help)
  dist              Make a static binary, a .deb, man pages and completions in target/dist";

fn main() -> Result<ExitCode> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.split_first().map(|(chore, rest)| (chore.as_str(), rest)) {
        Some(("test", rest)) => test::run(rest)?,
        Some((chore @ ("peers" | "dist"), rest)) => {
            let mut cargo = xtask::cargo();
            cargo.args([
                "run",
                "--quiet",
                "--locked",
                "--package",
                &format!("xtask-{chore}"),
                "--example",
                chore,
                "--",
            ]);
            // Paths among the arguments are from where the user stands.
            return Err(cargo.args(rest).current_dir(".").exec()).context("cannot run cargo");
        }
        Some(("help" | "-h" | "--help", _)) => println!("{USAGE}"),
        _ => {
            eprintln!("{USAGE}");
            return Ok(ExitCode::from(2));
        }
    }
    Ok(ExitCode::SUCCESS)
}
