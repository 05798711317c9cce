//! `cargo xtask dist`: what a release is made of.

mod deb;
mod manuals;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use xtask::{cargo, output, run, target_dir};

/// Each program that this runs, with its Debian package. gcc comes with the static C library.
const NEEDS: &[(&str, &str)] =
    &[("gcc", "build-essential"), ("ldd", "libc-bin"), ("dpkg-deb", "dpkg"), ("gzip", "gzip")];

/// Make a static binary, a .deb, man pages and completions in target/dist
#[derive(Parser)]
#[command(bin_name = "cargo xtask dist")]
struct Args {}

fn main() -> Result<()> {
    Args::parse();
    xtask::packages::install(NEEDS)?;
    let dist = target_dir().join("dist");
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    fs::create_dir_all(&dist)?;

    build_static(&dist.join("fsage"))?;
    manuals::man_pages(&dist.join("man"))?;
    manuals::completions(&dist.join("completions"))?;
    let package = deb::build(&dist)?;
    for made in [dist.join("fsage"), package, dist.join("man"), dist.join("completions")] {
        println!("{}", made.display());
    }
    Ok(())
}

fn build_static(binary: &Path) -> Result<()> {
    let about = output(cargo().arg("-vV"))?;
    let host = about.lines().find_map(|line| line.strip_prefix("host: ")).context("cargo -vV names no host")?;
    // Naming the target keeps the flags off procedural macros, which cannot be static.
    run(cargo()
        .args(["build", "--release", "--locked", "--package", "fsage", "--target", host])
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Cstrip=symbols"))?;
    fs::copy(target_dir().join(host).join("release/fsage"), binary)?;

    // ldd fails on some kinds of static binary, so only its words count.
    let ldd = Command::new("ldd").arg(binary).env("LC_ALL", "C").output().context("cannot run ldd")?;
    let verdict = String::from_utf8_lossy(&ldd.stdout) + String::from_utf8_lossy(&ldd.stderr);
    ensure!(
        verdict.contains("statically linked") || verdict.contains("not a dynamic executable"),
        "the binary is not static:\n{verdict}"
    );
    output(Command::new(binary).arg("--version")).map(drop)
}
