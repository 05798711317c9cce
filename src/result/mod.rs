//! The versioned result format: what every command's JSON has in common.

mod env;
pub mod figures;
pub mod latency;
mod warning;

use std::path::Path;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::text::show;
use crate::base::units::GIB;
use crate::base::version;
pub use env::Env;
pub use figures::{Figure, Values};
use latency::Latencies;
pub use warning::{Code, Warning, Warnings, read_text};

pub const FORMAT_VERSION: u64 = 1;

/// One command's result. `body` holds its resolved `options` and its figures.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunResult<Body> {
    pub format_version: u64,
    pub command: String,
    #[serde(default)]
    pub label: Option<String>,
    #[serde(default)]
    pub env: Env,
    #[serde(flatten)]
    pub body: Body,
    #[serde(default)]
    pub warnings: Warnings,
    #[serde(default)]
    pub latency: Latencies,
}

impl<Body: Serialize> RunResult<Body> {
    pub fn new(command: &str, env: Env, body: Body) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            command: command.to_owned(),
            label: None,
            env,
            body,
            warnings: Warnings::default(),
            latency: Latencies::new(),
        }
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        crate::base::outfile::replace(path, self.to_json()?.as_bytes())
    }
}

/// The body of what a command leaves for the study that started it, in place of a result.
#[derive(Serialize, Deserialize)]
pub struct Failed {
    pub error: String,
}

/// A saved result whose version is known to be readable.
pub struct Saved {
    pub command: String,
    /// `fsage`, or the program whose output was turned into this.
    pub program: &'static str,
    name: String,
    pub json: serde_json::Value,
}

impl Saved {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_with(path, Self::parse)
    }

    /// `parse` is given the file's text and name.
    pub fn read_with(path: &Path, parse: impl FnOnce(&str, &str) -> Result<Self>) -> Result<Self> {
        let mut warnings = Warnings::default();
        let mut saved = parse(&read_text(path, GIB, &mut warnings)?, &show(path))?;
        if !warnings.is_empty() {
            warnings.extend(saved.decode::<serde::de::IgnoredAny>()?.warnings);
            saved.json["warnings"] = serde_json::to_value(warnings)?;
        }
        Ok(saved)
    }

    pub fn parse(text: &str, name: &str) -> Result<Self> {
        let json: serde_json::Value =
            serde_json::from_str(text).map_err(|error| bad_input!("{name} is not an fsage result: {error}"))?;
        let (Some(found), Some(command)) = (json["format_version"].as_u64(), json["command"].as_str()) else {
            refuse!("{name} is not an fsage result: it lacks format_version or command")
        };
        version::check(found, FORMAT_VERSION).map_err(|fault| bad_input!("{name} {fault}"))?;
        Ok(Self { command: command.to_owned(), program: "fsage", name: name.to_owned(), json })
    }

    /// Another program's measurements, as the `command` of fsage that comes nearest would give them.
    pub fn imported(name: &str, program: &'static str, result: &RunResult<serde_json::Value>) -> Result<Self> {
        Ok(Self {
            command: result.command.clone(),
            program,
            name: name.to_owned(),
            json: serde_json::to_value(result)?,
        })
    }

    pub fn decode<Body: DeserializeOwned>(&self) -> Result<RunResult<Body>> {
        RunResult::deserialize(&self.json)
            .map_err(|error| bad_input!("{} is a damaged {} result: {error}", self.name, self.command))
    }
}
