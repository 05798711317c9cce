//! `fsage report`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::base::error::Exit;
use crate::base::text::show;

const EXAMPLES: &str = "\
Results with the same --label describe one state, and share a row. Each state is compared with the
first; with labels such as 'ext4 / aged', with the first of its group.

Examples:
  fsage report age.json frag.json -o report.html
  fsage report fresh.json aged.json defragmented.json -o report.html --title 'Does e4defrag help?'";

/// Turn saved results into one self-contained HTML page
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Results of compare, and whatever compare reads
    #[arg(value_name = "RESULT", required = true)]
    results: Vec<PathBuf>,

    /// The page to write
    #[arg(short, long, value_name = "FILE.html", alias = "output")]
    out: PathBuf,

    /// The page's heading
    #[arg(long, value_name = "TEXT", default_value = "fsage report", allow_hyphen_values = true)]
    title: String,

    /// No notes on stderr
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(args: Args) -> Result<Exit> {
    if args
        .out
        .extension()
        .is_some_and(|found| ["svg", "png", "pdf"].iter().any(|kind| found.eq_ignore_ascii_case(kind)))
    {
        refuse!("-o {}: the report is an HTML page. --figures DIR writes its charts as SVG", show(&args.out));
    }
    let paths: Vec<&Path> = args.results.iter().map(PathBuf::as_path).collect();
    super::outputs::check_all(&[("-o", Some(&args.out))], &paths)?;
    super::outputs::check_not_input("-o", Some(&args.out), |out| crate::compare::read(out).is_ok())?;
    let name = |path: &Path| {
        let is_unique = paths.iter().filter(|other| other.file_name() == path.file_name()).count() == 1;
        if is_unique { show(path.file_name().unwrap_or(path.as_os_str())) } else { show(path) }
    };
    let results = paths.iter().map(|path| Ok((name(path), crate::compare::read(path)?))).collect::<Result<Vec<_>>>()?;
    let page = crate::report::page(&args.title, &results, None)?;
    crate::base::interrupt::check()?;
    crate::base::outfile::replace(&args.out, page.as_bytes())?;
    if !args.quiet {
        super::terminal::say(&format!("wrote {}", show(&args.out)));
    }
    Ok(Exit::Done)
}
