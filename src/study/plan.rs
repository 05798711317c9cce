//! A study as the steps of each case, checked before anything is formatted.

use std::path::{Path, PathBuf};

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::disk_spec::DiskSpec;
use super::file::{Document, Source, items_of};
use super::matrix::{self, Settings};
use super::step::{self, Action, Step};
use super::summary::Column;
use crate::profile::{self, Churn, Profile, parse_fill, whole};
use crate::text::{hex, printable};
use crate::units::parse_nonzero_size;

const FORMAT_VERSION: u64 = 1;
const MOST_STEPS: usize = 100_000;
/// The study gives these itself.
const RESERVED_FLAGS: [&str; 12] = [
    "--shard",
    "--image",
    "--fs",
    "--image-size",
    "--mkfs-options",
    "--mount-options",
    "--out",
    "--label",
    "--capacity",
    "--yes",
    "--quiet",
    "--resume",
];
/// These reach outside the study's disks and folder, so the user sees them first.
const FAR_REACHING_FLAGS: [&str; 7] =
    ["--on-sample", "--trace", "--per-file", "--map", "--latency-log", "--sample-maps", "--drop-caches"];

/// Parses a command line of fsage, and fails with the parser's complaint.
pub type Parser<'a> = &'a dyn Fn(&[String]) -> Result<(), String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Capacity {
    /// The least that any case of the same image size has.
    Auto,
    /// The least that any case has.
    Smallest,
    /// What each filesystem has, so that the fill is what `df` shows.
    Own,
    Bytes(u64),
}

pub struct Case {
    pub name: String,
    pub against: Option<String>,
    pub disk: DiskSpec,
    pub capacity: Capacity,
    pub steps: Vec<Step>,
    /// For the environment of the user's commands.
    pub variables: Vec<(String, String)>,
}

impl Case {
    pub fn folder_name(&self) -> String {
        slug(&self.name)
    }

    pub fn label(&self, state: &str) -> String {
        format!("{} / {state}", self.name)
    }
}

pub fn slug(name: &str) -> String {
    let lower = name.to_lowercase();
    let words: Vec<&str> = lower.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let slug = words.join("-");
    if (1..=100).contains(&slug.len()) { slug } else { hex(&Sha256::digest(name)[..8]) }
}

pub struct Plan {
    pub source: Source,
    pub assignments: Vec<String>,
    pub description: String,
    pub columns: Vec<Column>,
    /// Whether a state is set against the same state of another case, in place of its own case's last.
    pub compares_cases: bool,
    pub cases: Vec<Case>,
}

impl Plan {
    pub fn new(source: Source, assignments: &[String], parser: Parser<'_>) -> Result<Self> {
        let document = Document::parse(&source)?;
        let mut top = document.top.keys();
        if top.optional("format_version", whole(1..=u64::MAX))?.is_some_and(|version| version > FORMAT_VERSION) {
            return Err(
                top.fault("format_version", &format!("this fsage reads up to {FORMAT_VERSION}: use a newer one"))
            );
        }
        document.top.refuse_all_but(&["format_version", "description", "compare", "columns"])?;
        if document.steps.is_empty() {
            refuse!("{}: a study needs at least one [[step]]", document.top.origin);
        }
        let compares_cases = top.optional("compare", |text| match text.to_lowercase().as_str() {
            word @ ("cases" | "states") => Ok(word == "cases"),
            _ => Err(format!("'{text}' is neither states nor cases")),
        })?;
        let columns = match top.find("columns") {
            Some(list) => items_of(&list).iter().map(|item| item.parse(Column::named)).collect::<Result<_>>()?,
            None => Column::usual(),
        };
        let mut cases: Vec<Case> = Vec::new();
        for settings in matrix::expand(&document, assignments)? {
            let case = read_case(&settings, &document, &source, parser)?;
            if cases.iter().any(|other| other.folder_name() == case.folder_name()) {
                refuse!("{}: two cases are called '{}': give each its own name", settings.table.origin, case.name);
            }
            cases.push(case);
            if cases.iter().map(|case| case.steps.len()).sum::<usize>() > MOST_STEPS {
                refuse!("{}: the study has more than {MOST_STEPS} steps in all", document.top.origin);
            }
        }
        Ok(Self {
            description: source.description()?,
            compares_cases: compares_cases.unwrap_or(false),
            assignments: assignments.to_vec(),
            source,
            columns,
            cases,
        })
    }

    /// Every case and its steps.
    pub fn outline(&self) -> String {
        let mut text = String::new();
        for case in &self.cases {
            text += &format!("{}: {}\n", printable(&case.name), printable(&case.disk.describe()));
            for step in &case.steps {
                text += &format!("  {}: {}\n", printable(&step.state), printable(&step.describe()));
            }
        }
        text
    }

    /// What the study would run or touch beyond its own disks and folder, each once.
    pub fn commands(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for case in &self.cases {
            let steps = case.steps.iter().filter(|step| match step.action.command() {
                Some((_, words)) => words.iter().any(|word| is_one_of(word, &FAR_REACHING_FLAGS)),
                None => step.kind == "command",
            });
            let own: Vec<String> = case.disk.commands().into_iter().chain(steps.map(Step::describe)).collect();
            let is_used = |name: &str| own.iter().any(|line| line.contains(name));
            let variables = case.variables.iter().filter(|(name, _)| is_used(name));
            let variables: Vec<String> = variables.map(|(name, value)| format!("with {name}={value}")).collect();
            for line in own.iter().chain(&variables).map(|line| printable(line)) {
                if !lines.contains(&line) {
                    lines.push(line);
                }
            }
        }
        lines
    }
}

fn is_one_of(word: &str, flags: &[&str]) -> bool {
    flags.contains(&word.split('=').next().unwrap_or_default())
}

fn read_case(settings: &Settings, document: &Document, source: &Source, parser: Parser<'_>) -> Result<Case> {
    let mut keys = settings.table.keys();
    let mut steps = step::read_all(&document.steps, settings, &age_args(settings, source)?)?;
    let disk = DiskSpec::read(settings, &steps)?;
    for step in &mut steps {
        step.profile_digest = check(step, parser).map_err(|error| bad_input!("{}: {error:#}", step.origin))?;
    }
    let capacity = keys.optional("capacity", |text| match text.to_lowercase().as_str() {
        "auto" => Ok(Capacity::Auto),
        "smallest" => Ok(Capacity::Smallest),
        "own" => Ok(Capacity::Own),
        _ => {
            parse_nonzero_size(text).map(Capacity::Bytes).map_err(|cause| format!("{cause}, or auto, smallest or own"))
        }
    })?;
    let variable = |key: &String| Some((format!("FSAGE_{}", key.to_uppercase()), settings.text(key)?));
    Ok(Case {
        name: settings.name()?,
        against: keys.optional("against", |text| settings.fill_in(text))?,
        disk,
        capacity: capacity.unwrap_or(Capacity::Auto),
        steps,
        variables: settings.table.entries.iter().filter_map(|(key, _)| variable(key)).collect(),
    })
}

/// The flags of `age` that the case's settings stand for.
fn age_args(settings: &Settings, source: &Source) -> Result<Vec<String>> {
    let mut keys = settings.table.keys();
    keys.optional("fill", parse_fill)?;
    keys.optional("churn", Churn::parse)?;
    let profile = keys.optional("profile", |text| {
        let beside = source.path.as_ref().map(|study| study.with_file_name(text));
        let path = beside.filter(|path| profile::built_in(text.as_ref()).is_none() && path.exists());
        let path = path.unwrap_or_else(|| PathBuf::from(text));
        Profile::load(&path, &[]).map_err(|error| format!("{error:#}"))?;
        Ok(format!("--profile={}", path.display()))
    })?;
    let flags = ["fill", "churn", "seed"].map(|key| Some(format!("--{key}={}", settings.text(key)?)));
    let flags = std::iter::once(profile).chain(flags).flatten();
    Ok(flags.chain(settings.words(settings.table.get("age_args"))?).collect())
}

/// Checks a step's arguments as its command would. Returns a digest of the profile that it ages by, if any.
fn check(step: &Step, parser: Parser<'_>) -> Result<Option<String>> {
    let Some((command, words)) = step.action.command() else { return Ok(None) };
    if let Some(word) =
        words.iter().find(|word| is_one_of(word, &RESERVED_FLAGS) || matches!(word.as_str(), "-q" | "-y"))
    {
        refuse!("{word} cannot be given here: the study chooses each step's target, capacity and output");
    }
    // With a target in place, the parser refuses a second one.
    let target = if command == "frag" { "--image=disk.img" } else { "." };
    parser(&[&[command.to_owned(), target.to_owned()], words].concat()).map_err(anyhow::Error::msg)?;
    if !matches!(step.action, Action::Age(_) | Action::Simulate(_)) {
        return Ok(None);
    }
    let name = values_of("--profile", words).pop().unwrap_or_else(|| profile::DEFAULT.to_owned());
    let keys = Profile::load(Path::new(&name), &values_of("--set", words))?.keys;
    Ok(Some(hex(&Sha256::digest(serde_json::to_string(&keys)?)[..8])))
}

fn values_of(flag: &str, words: &[String]) -> Vec<String> {
    let value_at = |(index, word): (usize, &String)| match word.strip_prefix(flag)? {
        "" => words.get(index + 1).cloned(),
        attached => attached.strip_prefix('=').map(str::to_owned),
    };
    words.iter().enumerate().filter_map(value_at).collect()
}
