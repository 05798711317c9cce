//! One side of a comparison, from whichever program wrote it.

use std::path::Path;

use anyhow::Result;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{fraggy, ior};
use crate::base::text::show;
use crate::bench::{BenchBody, TestResult};
use crate::result::{Env, Saved, Values, Warnings, figures};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Bench,
    Frag,
    /// Also `replay` and `merge`.
    Age,
}

impl Kind {
    pub fn of(saved: &Saved) -> Option<Self> {
        match saved.command.as_str() {
            "bench" => Some(Self::Bench),
            "frag" => Some(Self::Frag),
            "age" | "replay" | "merge" => Some(Self::Age),
            _ => None,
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
    /// How many files the layout is of, if that is not all.
    pub files_sampled: Option<u64>,
}

/// A result of fsage, or another program's in the same form.
pub fn read(path: &Path) -> Result<Saved> {
    Saved::read_with(path, |text, name| match ior::find_summary(text) {
        Some(json) => ior::read(name, json),
        None if text.trim_start().starts_with(['{', '[']) => Saved::parse(text, name),
        None => fraggy::read(name, text),
    })
}

impl Input {
    /// Names each by its label, or by its path where the label does not tell it from the others.
    pub fn read_all(paths: &[&Path]) -> Result<Vec<Self>> {
        let mut inputs =
            paths.iter().map(|path| Self::from_saved(&show(path), &read(path)?)).collect::<Result<Vec<_>>>()?;
        let labels: Vec<Option<String>> = inputs.iter().map(|input| input.label.clone()).collect();
        for input in &mut inputs {
            let is_unique = labels.iter().filter(|label| **label == input.label).count() == 1;
            if let Some(label) = input.label.as_ref().filter(|label| is_unique && !label.trim().is_empty()) {
                input.name.clone_from(label);
            }
        }
        Ok(inputs)
    }

    pub fn from_saved(name: &str, saved: &Saved) -> Result<Self> {
        let Some(kind) = Kind::of(saved) else {
            refuse!("{name} is a {} result: only those of bench, frag and age can be compared", saved.command)
        };
        let (result, json) = (saved.decode::<IgnoredAny>()?, &saved.json);
        let (mut values, tests) = match kind {
            Kind::Bench => (Values::new(), tests_of(saved)?),
            Kind::Frag => (figures::of_scan(json), Vec::new()),
            Kind::Age => (figures::of_run(json), Vec::new()),
        };
        values.extend(figures::of_latencies(&result.latency));
        if tests.is_empty() && (kind == Kind::Bench || values.is_empty()) {
            refuse!("{name} holds no measurements");
        }
        for test in &tests {
            if test.mib_per_s.is_empty() || test.mib_per_s.iter().any(|&rate| rate < 0.0) {
                refuse!("{name} is damaged: the rates of {} are missing or below zero", test.title());
            }
        }
        Ok(Self {
            name: name.to_owned(),
            label: result.label,
            program: saved.program,
            kind,
            env: result.env,
            options: json.get(ior::PARAMETERS).unwrap_or(&json["options"]).clone(),
            digest: json["digest"].as_str().map(str::to_owned),
            warnings: result.warnings,
            tests,
            figures: values,
            files_sampled: figures::files_sampled(
                &figures::final_layout(json)["files"],
                json["live_files"].as_u64().unwrap_or(0),
            ),
        })
    }
}

/// A warning that taints a rate, and that no test claims as its own, concerns them all.
pub fn tests_of(saved: &Saved) -> Result<Vec<TestResult>> {
    let result = saved.decode::<BenchBody>()?;
    let mut tests = result.body.tests;
    for code in result.warnings.codes().filter(|code| code.taints_rate()) {
        if !tests.iter().any(|test| test.warnings.contains(code)) {
            tests.iter_mut().for_each(|test| test.warnings.push(code.clone()));
        }
    }
    Ok(tests)
}
