//! Free space on ZFS, which only `zdb -mm` can tell, and only by power of two.

use anyhow::{Context, Result};

use super::{FreeSummary, FreeTally};
use crate::base::units::parse_size;
use crate::result::{Code, Warning};
use crate::sys::mounts::Mount;
use crate::sys::programs;

pub fn measure(mount: &Mount) -> Result<(FreeSummary, Warning)> {
    let dataset = mount.source.to_string_lossy();
    let pool = dataset.split(['/', '@']).next().filter(|pool| pool.starts_with(char::is_alphabetic));
    let pool = pool.with_context(|| format!("{dataset} names no pool"))?;
    let output = programs::run(programs::packaged("zdb", "zfsutils-linux")?.args(["-mm", pool]))?;
    read(&String::from_utf8_lossy(&output))
}

pub fn read(output: &str) -> Result<(FreeSummary, Warning)> {
    let free = parse(output).context("zdb -mm printed no free-space histogram")?;
    let caveat = "zdb gives free runs by power of two, so their sizes are lower bounds";
    Ok((free, Warning::new(Code::FreeSpaceApproximate, caveat)))
}

/// Counts each run at the lower edge of its row, as ZFS does. `None` if no metaslab has a histogram.
pub fn parse(output: &str) -> Option<FreeSummary> {
    let mut runs: Vec<(u64, u64)> = Vec::new();
    // Where the rows of the current metaslab begin in `runs`.
    let mut metaslab: Option<usize> = None;
    let mut any_rows = false;
    for line in output.lines() {
        match (line.split_whitespace().collect::<Vec<_>>().as_slice(), metaslab) {
            (["metaslab", rest @ ..], _) => {
                metaslab = Some(runs.len());
                // One that was never used has no space map, and is a single run.
                if let [.., "spacemap", "0", "free", size] = rest {
                    runs.extend(parse_size(size).map(|size| (size, 1)));
                }
            }
            // These head totals, which would count the metaslabs again.
            (["vdev" | "pool", ..], _) => metaslab = None,
            // The same space may be listed from memory first, and then from disk.
            ([_, "histogram:", ..], Some(first)) => runs.truncate(first),
            ([power, count, ..], Some(_)) => {
                let length = power.strip_suffix(':').and_then(|power| 1_u64.checked_shl(power.parse().ok()?));
                let row = length.zip(count.parse().ok());
                any_rows |= row.is_some();
                runs.extend(row);
            }
            _ => {}
        }
    }
    let mut tally = FreeTally::default();
    runs.iter().for_each(|&(length, count)| tally.add_sizes(length, count));
    any_rows.then(|| FreeSummary { huge_page_share: None, ..tally.finish("zdb") })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::units::{KIB, MIB};

    const SAMPLE: &str = "
Metaslabs:
\tvdev          0
\tmetaslabs     3   offset                spacemap          free
\t---------------   -------------------   ---------------   ------------
\tmetaslab      0   offset            0   spacemap     41   free    9.00M
\t                  segments        257   maxsize   8.00M   freepct   56%
\tIn-memory histogram:
\t\t\t 12:    256 ****************************************
\t\t\t 23:      1 *
\tOn-disk histogram:\t\tfragmentation 15
\t\t\t 12:    256 ****************************************
\t\t\t 13:      0
\t\t\t 23:      1 *
space map object 41:
  smp_length = 0x118
\tmetaslab      1   offset      1000000   spacemap     44   free    7.00M
\tOn-disk histogram:\t\tfragmentation 20
\t\t\t 20:      7 *******
\tmetaslab      2   offset      2000000   spacemap      0   free      16M

\tpool tank\tfragmentation\t  9%
\t\t\t 12:    256 ****************************************
";

    #[test]
    fn each_metaslab_counts_once() {
        let (free, caveat) = read(SAMPLE).unwrap();
        assert_eq!(caveat.code, Code::FreeSpaceApproximate);
        assert_eq!((free.bytes, free.extents), (32 * MIB, 265));
        assert_eq!((free.smallest, free.largest, free.huge_page_share), (Some(4 * KIB), Some(16 * MIB), None));
        assert_eq!(free.score, Some((95.0 + 8.0 * 5.0 + 7.0 * 20.0) / 32.0));
    }

    #[test]
    fn output_without_a_histogram_is_unknown_and_wild_rows_are_harmless() {
        assert_eq!(parse("zdb: can't open 'tank'"), None);
        assert_eq!(parse("metaslab 0 offset 0 spacemap 37 free 483M\n 64: 1\n -1: 1"), None);
        assert_eq!(parse("metaslab 0\n 63: 18446744073709551615\n 62: 9").unwrap().bytes, u64::MAX);
    }
}
