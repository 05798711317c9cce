//! Puts a step's flags through the checks of its own command that need no disk.

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgMatches;

use crate::age::{self, Request};
use crate::bench::{self, Test};
use crate::console::Silent;
use crate::frag;
use crate::profile::{Amount, Churn};
use crate::study::Checked;
use crate::text::encode_path;

pub fn check(words: &[String], budget: Option<u64>) -> Result<Checked> {
    let parsed = crate::cli::command().no_binary_name(true).try_get_matches_from(words).map_err(|error| {
        let text = error.to_string();
        let complaint: Vec<&str> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
        bad_input!("{}", complaint.join(" ").trim_start_matches("error: "))
    })?;
    match (parsed.subcommand(), budget) {
        (Some(("bench", flags)), _) => return check_bench(flags),
        (Some(("frag", flags)), _) => frag::Options { exclude: all(flags, "exclude"), ..Default::default() }.check()?,
        (Some(("age", flags)), Some(budget)) => check_age(flags, budget)?,
        _ => {}
    }
    Ok(Checked::default())
}

fn one<T: Clone + Send + Sync + 'static>(flags: &ArgMatches, name: &str) -> Option<T> {
    flags.get_one(name).cloned()
}

fn all<T: Clone + Send + Sync + 'static>(flags: &ArgMatches, name: &str) -> Vec<T> {
    flags.get_many(name).into_iter().flatten().cloned().collect()
}

fn check_bench(flags: &ArgMatches) -> Result<Checked> {
    let usual = bench::Options::default();
    let options = bench::Options {
        tests: all(flags, "test"),
        sizes: all(flags, "size"),
        blocks: all(flags, "block"),
        threads: one(flags, "threads").unwrap_or(usual.threads),
        iodepth: one(flags, "iodepth").unwrap_or(usual.iodepth),
        file_size: one(flags, "file_size").unwrap_or(usual.file_size),
        verify: flags.get_flag("verify"),
        ..usual
    }
    .with_default_files();
    bench::check_options(&options)?;
    let large = if options.uses_test_file() { options.largest_size() } else { 0 };
    let files = if options.has(Test::Files) { one(flags, "files").unwrap_or(options.files) } else { 0 };
    let room = large.max(files.saturating_mul(options.file_size)).saturating_mul(options.threads.into());
    Ok(Checked { room, reads_tree: options.has(Test::Tree) })
}

/// Plans the first operation.
fn check_age(flags: &ArgMatches, budget: u64) -> Result<()> {
    let (mut profile, mut assignments) = (one::<PathBuf>(flags, "profile"), all::<String>(flags, "set"));
    if let Some(repo) = one::<PathBuf>(flags, "repo") {
        assignments.push(format!("repo={}", encode_path(std::path::absolute(repo)?)));
        profile.get_or_insert_with(|| "git".into());
    }
    // A churn in bytes, the profile's too, can be judged only against the true budget.
    let churn = one::<Churn>(flags, "churn").filter(|churn| matches!(churn.0, Some(Amount::Capacities(_))));
    let request = Request {
        profile,
        assignments,
        churn: Some(churn.unwrap_or(Churn(None))),
        fill: one(flags, "fill"),
        backend: one(flags, "backend"),
        compress_ratio: one(flags, "compress_ratio"),
        dedupe: one(flags, "dedupe"),
        materialize: flags.get_flag("materialize"),
        capacity: Some(budget),
        ops: Some(1),
        ..Request::default()
    };
    age::dry_run(&request, None, &Silent).map(drop)
}
