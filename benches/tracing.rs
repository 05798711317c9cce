//! What `--disk` costs the command that it traces. `cargo bench --bench tracing`, as root.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

const PAIRS: usize = 41;

fn main() -> Result<()> {
    let scratch = tempfile::tempdir_in("/var/tmp")?;
    let aging = "age --image a.img --image-size 128M --profile fsfb --set rounds=20 --set directories=50 --fill 0.7";
    fsage(scratch.path(), aging, &[])?;
    fsage(scratch.path(), "image run a.img -- sh -c", &["head -c 16M /dev/urandom >file"])?;
    println!("traced over untraced: quartiles of {PAIRS} pairs");
    for script in ["tar -c . | wc -c", "dd if=file of=/dev/null bs=4k iflag=direct", "cp -a file copy"] {
        let seconds = |flags: &str| {
            let words = format!("time --image a.img --repeat 1 --format json {flags} -- sh -c");
            let result: serde_json::Value = serde_json::from_slice(&fsage(scratch.path(), &words, &[script])?)?;
            result["targets"][0]["seconds"][0].as_f64().context("the result lacks its seconds")
        };
        // Each of the two goes first as often as the other.
        let pair = |number: usize| match number % 2 {
            0 => Ok(seconds("--disk hdd")? / seconds("")?),
            _ => Ok(seconds("")?.recip() * seconds("--disk hdd")?),
        };
        let mut ratios = (0..PAIRS).map(pair).collect::<Result<Vec<f64>>>()?;
        ratios.sort_by(f64::total_cmp);
        println!("{:.3} {:.3} {:.3}  {script}", ratios[PAIRS / 4], ratios[PAIRS / 2], ratios[3 * PAIRS / 4]);
    }
    Ok(())
}

fn fsage(folder: &Path, words: &str, rest: &[&str]) -> Result<Vec<u8>> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fsage"));
    let output = command.args(words.split_whitespace()).args(rest).current_dir(folder).output()?;
    ensure!(output.status.success(), "fsage {words}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}
