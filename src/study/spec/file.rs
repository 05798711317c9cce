//! A study's TOML, as values that remember their lines.

use std::path::{Path, PathBuf};

use anyhow::Result;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::base::keys::{Keys, Value};
use crate::base::text::{encode_path, read_file, show};
use crate::base::units::MIB;

macro_rules! embed {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../../profiles/studies/", $name, ".toml")))),*]
    };
}

/// Each name with its TOML.
pub const BUILT_IN: &[(&str, &str)] =
    embed!["countermeasures", "fullness", "utilisation", "defrag-passes", "streams", "compression"];

pub struct Source {
    pub name: String,
    pub text: String,
    /// `None` for a built-in study.
    pub path: Option<PathBuf>,
}

impl Source {
    pub fn find(given: &Path) -> Result<Self> {
        let wanted = given.to_string_lossy().to_lowercase().replace('_', "-").replace("ization", "isation");
        if let Some(&(name, text)) = BUILT_IN.iter().find(|(name, _)| *name == wanted) {
            return Ok(Self { name: name.to_owned(), text: text.to_owned(), path: None });
        }
        if !given.exists() {
            let names: Vec<&str> = BUILT_IN.iter().map(|&(name, _)| name).collect();
            refuse!("{} is no file or built-in study. Built in: {}", show(given), names.join(", "));
        }
        let name = encode_path(given.file_stem().unwrap_or_default());
        Ok(Self { name, text: read_file(given, MIB)?, path: Some(given.to_owned()) })
    }

    pub fn description(&self) -> Result<String> {
        Document::parse(self)?.top.get("description").map_or(Ok(String::new()), text_of)
    }
}

/// Keys with their values, in the order written.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub origin: String,
    pub entries: Vec<(String, Value)>,
}

impl Table {
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.entries.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn set(&mut self, key: &str, value: Value) {
        match self.entries.iter_mut().find(|(name, _)| name == key) {
            Some(entry) => entry.1 = value,
            None => self.entries.push((key.to_owned(), value)),
        }
    }

    pub fn keys(&self) -> Keys {
        let mut keys = Keys::new(&self.origin);
        for (name, value) in &self.entries {
            keys.set(name, value.clone());
        }
        keys
    }

    pub fn refuse_all_but(&self, known: &[&str]) -> Result<()> {
        match self.entries.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, value)) => {
                Err(value.fault(&format!("unknown key {name}. The keys here are {}", known.join(", "))))
            }
            None => Ok(()),
        }
    }
}

/// Case does not matter in a key, nor `-` against `_`.
pub fn plain_key(key: &str) -> String {
    match key.trim().to_lowercase().replace('-', "_") {
        key if key == "fs" => "filesystem".to_owned(),
        key => key,
    }
}

pub fn text_of(value: &Value) -> Result<String> {
    value.parse(|text| Ok(text.to_owned()))
}

/// A list's items, or else the one value.
pub fn items_of(value: &Value) -> &[Value] {
    value.items().unwrap_or(std::slice::from_ref(value))
}

#[derive(Default)]
pub struct Document {
    pub top: Table,
    pub matrix: Table,
    pub cases: Vec<Table>,
    pub steps: Vec<Table>,
}

impl Document {
    pub fn parse(source: &Source) -> Result<Self> {
        let name = source.path.as_ref().map_or(source.name.clone(), show);
        let lines = Lines { name: &name, ends: source.text.match_indices('\n').map(|(at, _)| at).collect() };
        let root = DeTable::parse(&source.text).map_err(|error| {
            bad_input!("{}: {}", lines.at(error.span().map_or(0, |span| span.start)), error.message())
        })?;
        let mut document = Self::default();
        document.top.origin.clone_from(&name);
        for (key, value) in root.get_ref() {
            match plain_key(key.get_ref()).as_str() {
                "matrix" => document.matrix = lines.table(value)?,
                "case" | "cases" => document.cases.extend(lines.tables(value)?),
                "step" | "steps" => document.steps.extend(lines.tables(value)?),
                key => document.top.set(key, lines.value(value)?),
            }
        }
        Ok(document)
    }
}

struct Lines<'a> {
    name: &'a str,
    ends: Vec<usize>,
}

impl Lines<'_> {
    fn at(&self, offset: usize) -> String {
        format!("{} line {}", self.name, self.ends.partition_point(|&end| end < offset) + 1)
    }

    fn tables(&self, value: &Spanned<DeValue<'_>>) -> Result<Vec<Table>> {
        match value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| self.table(item)).collect(),
            _ => Ok(vec![self.table(value)?]),
        }
    }

    fn table(&self, value: &Spanned<DeValue<'_>>) -> Result<Table> {
        let mut table = Table { origin: self.at(value.span().start), entries: Vec::new() };
        let DeValue::Table(members) = value.get_ref() else {
            refuse!("{}: write this as a table: [matrix], [[case]] or [[step]]", table.origin);
        };
        let mut members: Vec<_> = members.iter().collect();
        members.sort_by_key(|(key, _)| key.span().start);
        for (key, member) in members {
            let (key, member) = (plain_key(key.get_ref()), self.value(member)?);
            if table.get(&key).is_some() {
                return Err(member.fault(&format!("{key} is set twice")));
            }
            table.entries.push((key, member));
        }
        Ok(table)
    }

    fn value(&self, value: &Spanned<DeValue<'_>>) -> Result<Value> {
        let origin = self.at(value.span().start);
        Ok(match value.get_ref() {
            DeValue::String(text) => Value::text(text, &origin),
            DeValue::Integer(whole) => Value::text(&whole.to_string(), &origin),
            DeValue::Float(number) => Value::text(number.as_str(), &origin),
            DeValue::Boolean(switch) => Value::text(&switch.to_string(), &origin),
            DeValue::Array(items) => {
                Value::list(items.iter().map(|item| self.value(item)).collect::<Result<_>>()?, &origin)
            }
            DeValue::Datetime(moment) => Value::text(&moment.to_string(), &origin),
            DeValue::Table(_) => refuse!("{origin}: unknown table. A study has [matrix], [[case]] and [[step]]"),
        })
    }
}
