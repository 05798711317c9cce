//! One side of a comparison, from whichever program wrote it.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::figures::{self, Values};
use super::{fraggy, ior};
use crate::bench::{BenchBody, TestResult};
use crate::result::{Env, Saved, Warnings};
use crate::text::show;
use crate::units::GIB;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Bench,
    Frag,
    /// Also `replay` and `merge`.
    Age,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bench => "bench",
            Self::Frag => "frag",
            Self::Age => "age",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Input {
    pub name: String,
    pub label: Option<String>,
    /// `fsage`, `IOR` or `fraggy`.
    pub program: &'static str,
    pub kind: Kind,
    pub env: Env,
    pub options: Value,
    pub digest: Option<String>,
    pub warnings: Warnings,
    pub tests: Vec<TestResult>,
    pub figures: Values,
}

impl Input {
    pub(super) fn new(name: &str, program: &'static str, kind: Kind) -> Self {
        Self {
            name: name.to_owned(),
            label: None,
            program,
            kind,
            env: Env::default(),
            options: Value::Null,
            digest: None,
            warnings: Warnings::default(),
            tests: Vec::new(),
            figures: Values::new(),
        }
    }

    /// Names each by its label, or by its path where the label does not tell it from the others.
    pub fn read_all(paths: &[&Path]) -> Result<Vec<Self>> {
        let mut inputs = paths.iter().map(|path| Self::read(path)).collect::<Result<Vec<_>>>()?;
        let labels: Vec<Option<String>> = inputs.iter().map(|input| input.label.clone()).collect();
        for input in &mut inputs {
            let is_unique = labels.iter().filter(|label| **label == input.label).count() == 1;
            if let Some(label) = input.label.as_ref().filter(|label| is_unique && !label.trim().is_empty()) {
                input.name.clone_from(label);
            }
        }
        Ok(inputs)
    }

    fn read(path: &Path) -> Result<Self> {
        let (name, text) = (show(path), crate::text::read_file(path, GIB)?);
        if let Some(json) = ior::find_summary(&text) {
            ior::read(&name, json)
        } else if text.trim_start().starts_with(['{', '[']) {
            Self::from_saved(&name, &Saved::parse(&text, &name)?)
        } else {
            fraggy::read(&name, &text)
        }
    }

    pub fn from_saved(name: &str, saved: &Saved) -> Result<Self> {
        let kind = match saved.command.as_str() {
            "bench" => Kind::Bench,
            "frag" => Kind::Frag,
            "age" | "replay" | "merge" => Kind::Age,
            command => refuse!("{name} is a {command} result: only those of bench, frag and age can be compared"),
        };
        let result = saved.decode::<Value>()?;
        let tests = if kind == Kind::Bench { saved.decode::<BenchBody>()?.body.tests } else { Vec::new() };
        let input = Self {
            figures: figures::read(kind, &result),
            options: result.body["options"].clone(),
            digest: result.body["digest"].as_str().map(str::to_owned),
            label: result.label,
            env: result.env,
            warnings: result.warnings,
            tests,
            ..Self::new(name, "fsage", kind)
        };
        input.checked()
    }

    pub(super) fn checked(self) -> Result<Self> {
        let name = &self.name;
        if self.tests.is_empty() && (self.kind == Kind::Bench || self.figures.is_empty()) {
            refuse!("{name} holds no measurements");
        }
        for test in &self.tests {
            if test.mib_per_s.is_empty() || test.mib_per_s.iter().any(|&rate| rate < 0.0) {
                refuse!("{name} is damaged: the rates of {} are missing or below zero", test.title());
            }
        }
        Ok(self)
    }
}
