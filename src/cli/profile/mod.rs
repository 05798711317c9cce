//! `fsage profile`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

use super::output::{Format, print};
use super::table::{csv, table};
use super::terminal::{harmless, say};
use crate::error::Exit;
use crate::profile::{self, BUILT_IN, Profile, toml_form};

const EXAMPLES: &str = "\
Examples:
  fsage profile list
  fsage profile show agrawal > mine.toml";

/// List and show aging profiles
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List the built-in profiles
    #[command(after_help = "Examples:\n  fsage profile list\n  fsage profile list --format json")]
    List {
        #[arg(long, value_enum, default_value_t, ignore_case = true)]
        format: Format,
    },
    /// Check a profile and print it as TOML
    #[command(
        after_help = "Examples:\n  fsage profile show agrawal > mine.toml\n  fsage profile show geriatrix/profiles/meyer"
    )]
    Show {
        /// A built-in name, a file, or a Geriatrix profile folder
        profile: PathBuf,

        /// Override one of the profile's keys
        #[arg(long, value_name = "KEY=VALUE")]
        set: Vec<String>,
    },
}

pub fn run(args: Args) -> Result<Exit> {
    match args.action {
        Action::List { format } => print(&list(format)?)?,
        Action::Show { profile: source, set } => {
            let loaded = Profile::load(&source, &set)?;
            for warning in &loaded.warnings {
                say(&format!("warning [{}]: {}", warning.code, warning.message));
            }
            match profile::built_in(&source) {
                Some((_, commented)) if set.is_empty() => print(commented)?,
                _ => print(&harmless(&toml_form::render(&loaded.keys)))?,
            }
        }
    }
    Ok(Exit::Done)
}

fn list(format: Format) -> Result<String> {
    const HEADER: [&str; 3] = ["name", "backend", "description"];
    let profiles =
        BUILT_IN.iter().map(|(name, _)| Profile::load(name.as_ref(), &[])).collect::<Result<Vec<Profile>>>()?;
    let rows = profiles.into_iter().map(|profile| vec![profile.name, profile.backend.to_string(), profile.description]);
    Ok(match format {
        Format::Text => table(&HEADER, HEADER.len(), rows),
        Format::Csv => csv(&HEADER, rows)?,
        Format::Json => {
            let objects: Vec<serde_json::Value> = rows.map(|row| HEADER.into_iter().zip(row).collect()).collect();
            format!("{:#}\n", serde_json::json!({ "format_version": 1, "profiles": objects }))
        }
    })
}
