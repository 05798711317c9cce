pub mod device;
mod dump;
mod run;

use std::path::{Path, PathBuf};

use crate::support::{Run, Scratch, fsage};

fn new_image(scratch: &Scratch, filesystem: &str) -> PathBuf {
    let image = scratch.join(format!("{filesystem}.img"));
    let size = if filesystem == "ext4" { "32M" } else { "300M" };
    fsage(&format!("image create --fs {filesystem} --image-size {size}")).arg(&image).ok();
    image
}

fn shell_in(image: &Path, script: &str) -> Run {
    fsage("image run").arg(image).words("-- sh -ec").arg(script)
}

/// A dump of version 1: 16 MiB of ext4 that holds `notes/hello.txt`, of 12,288 bytes.
fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/image/version-1.dump")
}
